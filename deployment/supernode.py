"""Flower's SuperNode, as a child process that carries messages and runs nothing.

With `--isolation process` it installs no bundle and starts no app: it leaves its tasks for another
process to take. That is the site's own, which answers with the fediod that is installed there.
"""

import os
import secrets
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
from flwr.app import Context, Message, RecordDict
from flwr.common.constant import SubStatus
from flwr.common.serde import message_from_proto
from flwr.proto import runtime_pb2 as runtime
from flwr.proto.message_pb2 import ConfirmMessageReceivedRequest, PullObjectRequest
from flwr.supercore.address import parse_address
from flwr.supercore.constant import TaskType
from flwr.supercore.heartbeat import HeartbeatSender
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor, SuperExecAuthHttpInterceptor
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode.runtime.run_clientapp import push_message, push_task_output

from fediod.deployment import envelope, wire
from fediod.deployment.keys import Keys, require
from fediod.deployment.site import say

_POLL_SECONDS = 0.25
_RESTART_SECONDS = 3
_TURNED_AWAY = "Failed to activate SuperNode"
# `flower-supernode`, but it ends with the site, and no server can redirect it to another address.
_PROGRAM = """
import functools, httpx
httpx.Client.__init__ = functools.partialmethod(httpx.Client.__init__, max_redirects=0)
from flwr.supercore.app_utils import start_parent_process_monitor
from flwr.supernode.cli import flower_supernode
start_parent_process_monitor({parent})
flower_supernode()
"""


@dataclass(frozen=True)
class SuperNode:
    """`patience` is how long to keep trying a server that turns the site away."""

    server: str
    keys: Keys
    name: str
    patience: float

    def __post_init__(self) -> None:
        if parse_address(self.server) is None:
            raise ValueError(f"server must be HOST:PORT, not {self.server!r}.")
        require(self.keys.certificate, "Ask the server's operator for it")
        require(self.keys.site_key(self.name), f"Make it with `fediod keys site={self.name}`")

    def serve(self, answer: Callable[[bytes], bytes]) -> None:
        """Until interrupted. A SuperNode ends with its server, so another waits for the next."""
        # The SuperNode's own API is on loopback, and is not to be reached through a proxy.
        bypass = os.environ.get("no_proxy") or os.environ.get("NO_PROXY")
        os.environ["no_proxy"] = ",".join(filter(None, (bypass, "127.0.0.1")))
        first_refusal = None
        while True:
            output = self._run_once(answer)
            if "CERTIFICATE_VERIFY_FAILED" in output:
                raise ConnectionError(
                    f"{self.keys.certificate} doesn't vouch for {self.server}. It is another "
                    "server's, has expired, or was made for another host name."
                )
            if _TURNED_AWAY not in output:
                first_refusal = None
                say(f"The connection has ended. Waiting for {self.server}.")
            elif first_refusal is None:
                first_refusal = time.monotonic()
                say("Turned away. After a crash, that lasts for up to a minute.")
            if first_refusal is not None and time.monotonic() - first_refusal >= self.patience:
                raise PermissionError(
                    f"The server turns this site away. It doesn't have {self.name}.pub, or another "
                    "process is connected with the same key."
                )
            time.sleep(_RESTART_SECONDS)

    def _run_once(self, answer: Callable[[bytes], bytes]) -> str:
        """Serve for as long as one SuperNode lives, and return its output."""
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        address, secret = f"http://127.0.0.1:{port}", secrets.token_bytes(32)
        signer = SuperExecAuthHttpInterceptor(
            master_secret=secret, protected_methods={"/flwr.proto.Runtime/AcquireTask"}
        )
        wanted = runtime.AcquireTaskRequest(
            supported_task_types=[TaskType.CLIENT_APP, TaskType.AGENT_APP]
        )
        with TemporaryDirectory() as home, RuntimeHttpClient(address, interceptors=[signer]) as api:
            with self._process(Path(home), port, secret) as process:
                while process.poll() is None:
                    try:
                        taken = api.AcquireTask(wanted)
                        if taken.token:
                            _do_task(address, taken, answer)
                    except httpx.TransportError:
                        pass  # it is starting or ending
                    except Exception as error:  # a server can confuse it in many ways
                        say(f"Flower's SuperNode failed: {error!r}")
                        break
                    time.sleep(_POLL_SECONDS)
            return Path(home, "output").read_text(errors="replace")

    @contextmanager
    def _process(self, home: Path, port: int, secret: bytes) -> Iterator[subprocess.Popen[bytes]]:
        (home / "secret").write_bytes(secret)
        command = [
            *(sys.executable, "-P", "-c", _PROGRAM.format(parent=os.getpid())),
            f"--superlink={self.server}",
            f"--root-certificates={self.keys.certificate}",
            f"--auth-supernode-private-key={self.keys.site_key(self.name)}",
            "--isolation=process",
            "--host=127.0.0.1",
            f"--port={port}",
            f"--superexec-auth-secret-file={home / 'secret'}",
        ]
        environment = os.environ | {"FLWR_HOME": str(home)}
        with (home / "output").open("wb") as output:
            process = subprocess.Popen(command, env=environment, stdout=output, stderr=output)
        try:
            yield process
        finally:
            process.terminate()
            try:
                process.wait(10)
            except subprocess.TimeoutExpired:
                process.kill()


def _do_task(
    address: str, taken: runtime.AcquireTaskResponse, answer: Callable[[bytes], bytes]
) -> None:
    with RuntimeHttpClient(address, interceptors=[RuntimeTokenHttpInterceptor(taken.token)]) as api:
        task = api.PullTaskInput(runtime.PullTaskInputRequest())
        with _heartbeat(api):
            request, content = _receive(api)
            if task.fab.content == envelope.bundle().content:
                content = answer(content)
            else:
                reason = "The server's app bundle isn't that of the site's version of fediod."
                say(f"Refused: {reason}")
                content = wire.refuse(reason)
        context = Context(task.run.run_id, task.context.node_id, {}, RecordDict(), {})
        push_message(api, Message(envelope.seal(content), reply_to=request), context)
        push_task_output(api, None, SubStatus.COMPLETED, "")


def _receive(api: RuntimeHttpClient) -> tuple[Message, bytes]:
    def fetch(name: str) -> bytes:
        found = api.PullObject(PullObjectRequest(object_id=name))
        if not found.object_found:
            raise LookupError("A message was withdrawn.")
        return found.object_content

    while not (pulled := api.PullMessages(runtime.PullAppMessagesRequest())).messages_list:
        time.sleep(_POLL_SECONDS)  # the SuperNode announces a task before it stores the message
    (tree,) = pulled.message_object_trees
    while (content := envelope.unseal(tree, fetch)) is None:
        time.sleep(_POLL_SECONDS)
    api.ConfirmMessageReceived(ConfirmMessageReceivedRequest(message_object_id=tree.object_id))
    return message_from_proto(pulled.messages_list[0]), content


@contextmanager
def _heartbeat(api: RuntimeHttpClient) -> Iterator[None]:
    """Without it, the SuperNode gives a task up after a minute."""

    def beat() -> bool:
        try:
            return api.SendTaskHeartbeat(runtime.SendTaskHeartbeatRequest()).success
        except httpx.HTTPError:
            return False

    (sender := HeartbeatSender(beat)).start()
    try:
        yield
    finally:
        sender.stop()
