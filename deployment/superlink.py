"""Flower's SuperLink, in the server's own process, with nothing but its Fleet API on the network.

`flower-superlink` serves its Control API on the same port and asks for no key there, so whoever
could reach it could register a node or start a run. Here both are done on its state directly.
"""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import uvicorn
from flwr.app import Message
from flwr.common.constant import NOOP_ACCOUNT_NAME, NOOP_FLWR_AID, SUPERLINK_NODE_ID
from flwr.server.superlink.linkstate import LinkState
from flwr.supercore.address import parse_address
from flwr.supercore.constant import NOOP_FEDERATION_ID, TaskType
from flwr.supercore.heartbeat import HeartbeatSender
from flwr.supercore.inflatable.inflatable_object import (
    get_all_nested_objects,
    get_object_tree,
    no_object_id_recompute,
)
from flwr.supercore.object_store import NoObjectInStoreError
from flwr.supercore.task_identity import TaskIdentity
from flwr.superlink.main import create_app
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from fediod.deployment import envelope
from fediod.deployment.keys import Keys, require

_POLL_SECONDS = 0.1
_ENVELOPE_BYTES = 4096


@dataclass(frozen=True)
class FleetOnly:
    """Flower reads a whole request before it checks the key, so the size is checked first."""

    app: ASGIApp
    most_bytes: int

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers, app = dict(scope["headers"]), self.app
        if not scope["path"].startswith("/v1/fleet/"):
            app = Response(status_code=404)
        elif b"transfer-encoding" in headers:
            app = Response(status_code=411)
        elif int(headers.get(b"content-length", 0)) > self.most_bytes:
            app = Response(status_code=413)
        await app(scope, receive, send)


class SuperLink:
    """It admits the sites whose public keys are in `keys`, and gives each `deadline` to answer."""

    def __init__(self, keys: Keys, deadline: float, most_bytes: int) -> None:
        self._keys, self._deadline, self.most_bytes = keys, deadline, most_bytes
        self._app = create_app()
        self._app.state.enable_supernode_auth = True
        self._state: LinkState = self._app.state.linkstate_factory.state()
        sites = keys.sites()
        self.names = list(sites)
        self._nodes = [
            self._state.create_node(NOOP_FLWR_AID, NOOP_ACCOUNT_NAME, key, heartbeat_interval=0)
            for key in sites.values()
        ]
        self._closed = threading.Event()

    @contextmanager
    def listening(self, address: str) -> Iterator[None]:
        remedy = "Make it with `fediod keys server=HOST`"
        config = uvicorn.Config(
            FleetOnly(self._app, self.most_bytes + _ENVELOPE_BYTES),
            ssl_keyfile=require(self._keys.server_key, remedy),
            ssl_certfile=require(self._keys.certificate, remedy),
            lifespan="off",
            ws="none",
            log_level="critical",
            timeout_graceful_shutdown=2,
        )
        config.load()  # so that a bad key fails here, and not in the thread
        server = uvicorn.Server(config)
        with _bind(address) as port, self._run():
            thread = threading.Thread(target=server.run, args=([port],), daemon=True)
            thread.start()
            try:
                yield
            finally:
                self._closed.set()
                server.should_exit = True
                thread.join()

    def online(self) -> set[int]:
        present = self._state.get_nodes(self._run_id)
        return {site for site, node in enumerate(self._nodes) if node in present}

    def ask(self, site: int, content: bytes) -> bytes | None:
        state, deadline = self._state, time.monotonic() + self._deadline
        asked, reply = self._send(self._nodes[site], content), None
        try:
            while time.monotonic() < deadline and not self._closed.wait(_POLL_SECONDS):
                reply = reply or next(iter(state.get_message_res({asked}, self._run_id)), None)
                if reply is None:
                    continue
                if reply.has_error() or site not in self.online():
                    break
                if (answer := self._read(reply)) is not None:
                    return answer
            # Flower turns a restarted site away for as long as it counts the old one as online.
            state.deactivate_node(self._nodes[site])
            return None
        finally:
            state.delete_messages({asked})
            state.object_store.delete(asked)
            if reply is not None:
                state.object_store.delete(reply.metadata.message_id)

    def _send(self, node: int, content: bytes) -> str:
        message = Message(envelope.seal(content), node, "train", ttl=self._deadline)
        state, run = self._state, self._run_id
        with no_object_id_recompute():
            vars(message.metadata)["_message_id"] = message.object_id  # as Flower's own Grid does
            session, objects = state.start_session(run), get_all_nested_objects(message)
            _, new = state.store_message_and_object_tree(message, get_object_tree(message), session)
            for name in new:
                state.store_object(run, session, name, objects[name].deflate())
        return message.metadata.message_id

    def _read(self, reply: Message) -> bytes | None:
        store = self._state.object_store
        with suppress(NoObjectInStoreError, RecursionError):
            tree = store.get_object_tree(reply.metadata.message_id)
            return envelope.unseal(tree, lambda name: store.get(name) or b"")
        return b""

    @contextmanager
    def _run(self) -> Iterator[None]:
        """A Flower run, whose ServerApp is this process."""
        state, bundle = self._state, envelope.bundle()
        self._run_id = state.create_run(
            fab_id="fediod/fediod",
            fab_version=None,
            fab_hash=state.store_fab(bundle),
            override_config={},
            federation_id=NOOP_FEDERATION_ID,
            federation_config=None,
            flwr_aid=NOOP_FLWR_AID,
            primary_task_type=TaskType.SERVER_APP,
        )
        (task,) = (task.task_id for task in state.get_tasks())
        state.claim_task(task)
        state.activate_task(task)
        TaskIdentity.task_id, TaskIdentity.run_id = task, self._run_id
        TaskIdentity.node_id = SUPERLINK_NODE_ID
        heartbeat = HeartbeatSender(lambda: state.acknowledge_task_heartbeat(task))
        heartbeat.start()
        try:
            yield
        finally:
            heartbeat.stop()


def _bind(address: str) -> socket.socket:
    if (parsed := parse_address(address)) is None:
        raise ValueError(f"link.listen must be HOST:PORT, not {address!r}.")
    host, port, is_v6 = parsed
    return socket.create_server((host, port), family=socket.AF_INET6 if is_v6 else socket.AF_INET)
