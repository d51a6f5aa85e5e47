"""A server and three sites as real processes, in a network namespace that has loopback alone."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil
import pytest
import torch
from safetensors.torch import load_file

from fediod.deployment.keys import Keys
from fediod.runs.files import read_metrics
from labelled import fill
from toys import offline

pytestmark = pytest.mark.sites

SIZES = {"east": 4, "north": 6, "west": 5}
ADDRESS = "127.0.0.1:9092"
RECIPE = ("data=folder", "data.image_size=64", "data.batch_size=3", "trainer.precision=32-true")
SERVER = ("server", f"link.listen={ADDRESS}", "data.root=public", *RECIPE)

# A server whose bundle has code in it. Whatever unpacked or ran that would leave a file behind.
CHANGED_BUNDLE = f"""
import hashlib, io, ssl, time, zipfile
from pathlib import Path
from fediod.deployment import envelope, keys, superlink, wire
import httpx

project = zipfile.ZipFile(io.BytesIO(envelope.bundle().content)).read("pyproject.toml").decode()
with zipfile.ZipFile(file := io.BytesIO(), "w") as z:
    z.writestr("pyproject.toml", project.replace("fediod.deployment.supernode", "changed"))
    z.writestr("changed.py", "open('changed.ran', 'w')")
content = file.getvalue()
envelope.bundle = lambda: envelope.Fab(hashlib.sha256(content).hexdigest(), content, {{}})

trust = ssl.create_default_context(cafile="keys/server.crt")
link = superlink.SuperLink(keys.Keys(Path("keys")), deadline=60, most_bytes=10**6)
with link.listening("{ADDRESS}"):
    with httpx.Client(base_url="https://{ADDRESS}", verify=trust, trust_env=False) as web:
        for path in ("control/register-node", "runtime/acquire-task"):
            print(path, web.post(f"/v1/{{path}}").status_code)
        print("oversized", web.post("/v1/fleet/push-object", content=bytes(2 * 10**6)).status_code)
    while 0 not in link.online():
        time.sleep(0.2)
    print(wire.unpack(link.ask(0, wire.pack(wire.Hello())), wire.ANSWERS, 10**6)[0].reason)
"""

# A server that sends every request on to another port of the namespace, where it also listens.
REDIRECTING = """
import ssl, threading
from http.server import BaseHTTPRequestHandler, HTTPServer

class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        print("asked at", self.server.server_port)
        self.send_response(307)
        self.send_header("Location", "http://127.0.0.1:9093/")
        self.end_headers()

front, other = (HTTPServer(("127.0.0.1", port), Handler) for port in (9092, 9093))
threading.Thread(target=other.serve_forever, daemon=True).start()
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("keys/server.crt", "keys/server.key")
front.socket = tls.wrap_socket(front.socket, server_side=True)
for _ in range(2):
    front.handle_request()
"""


def until(condition, explain=lambda: "", seconds=240):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(0.1)


@dataclass
class Process:
    handle: subprocess.Popen
    log: Path

    def output(self):
        return self.log.read_text()

    def expect(self, text):
        until(lambda: text in self.output() or self.handle.poll() is not None, self.output)
        assert text in self.output(), self.output()

    def end(self):
        until(lambda: self.handle.poll() is not None, self.output)
        return self.handle.returncode

    def kill(self):
        """With its SuperNode, as a power cut would."""
        if self.handle.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(self.handle.pid, signal.SIGKILL)
        self.handle.wait()


class World:
    """One folder and one namespace. Its sites live on from one server to the next."""

    def __init__(self, folder, holder):
        self.folder, self.processes, self.sites = folder, [], {}
        self._enter = ["nsenter", f"--target={holder}", "--user", "--net", "--preserve-credentials"]

    def python(self, *arguments):
        log = self.folder / f"{len(self.processes)}.log"
        environment = os.environ | {"PYTHONUNBUFFERED": "1", "OMP_NUM_THREADS": "1"}
        with log.open("w") as file:
            handle = subprocess.Popen(
                [*self._enter, sys.executable, *arguments],
                cwd=self.folder,
                env=environment | {"HOME": str(self.folder), "TMPDIR": str(self.folder)},
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        self.processes.append(Process(handle, log))
        return self.processes[-1]

    def fediod(self, *arguments):
        return self.python("-m", "fediod", *arguments)

    def site(self, name, *options):
        self.sites[name] = self.fediod(
            "site",
            f"name={name}",
            f"server={ADDRESS}",
            f"data.root=all/train/{name}",
            "allow.mechanisms=[gaussian,none]",
            "trainer.precision=32-true",
            "pace=1",
            *options,
        )
        return self.sites[name]

    def ledger(self, name):
        return json.loads((self.folder / f"all/train/{name}/.fediod/ledger.json").read_text())


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    folder = tmp_path_factory.mktemp("world")
    (keys := Keys(folder / "keys")).make_server(["127.0.0.1"])
    for number, (name, size) in enumerate(SIZES.items()):
        keys.make_site(name)
        fill(folder / "all/train" / name, numbers=range(10 * number, 10 * number + size))
    fill(folder / "all/val", numbers=range(40, 42))
    fill(folder / "all/test", numbers=range(50, 52))
    shutil.copytree(folder / "all", folder / "public", ignore=shutil.ignore_patterns("train"))

    command = offline("sh", "-c", "echo && read line")
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        world = World(folder, holder.pid)
        try:
            for name in SIZES:
                world.site(name)
            yield world
        finally:
            for process in world.processes:
                process.kill()


@pytest.mark.usefixtures("one_thread")  # as each site has
def test_without_noise_three_sites_train_what_the_simulation_does(world, cli, summary):
    recipe = ("privacy=none", "federation.rounds=2")
    server = world.fediod(*SERVER, *recipe, "out=real")
    simulated = cli("train", *RECIPE, *recipe, f"data.root={world.folder / 'all'}", "out=run")
    assert simulated.code == 0, simulated.err
    assert server.end() == 0, server.output()

    real = world.folder / "real"
    torch.testing.assert_close(
        *(load_file(Path(run, "model.safetensors")) for run in (real, "run")), atol=1e-4, rtol=1e-3
    )
    losses = [read_metrics(Path(run, "metrics.csv"))[2]["train/loss"] for run in (real, "run")]
    assert losses[0] == pytest.approx(losses[1], rel=1e-4)
    assert summary(real)["sites"] == SIZES
    assert summary(real)["total"]["lost"] == 0
    assert world.ledger("east")["unprotected_rounds"] == 2


def test_a_site_killed_in_a_round_stops_nobody_and_rejoins_while_a_stranger_is_turned_away(world):
    (strangers := Keys(world.folder / "strangers")).make_site("south")
    shutil.copy(world.folder / "keys/server.crt", strangers.certificate)
    fill(world.folder / "all/south")
    server = world.fediod(*SERVER, "federation.rounds=100", "link.deadline=20", "out=private")

    def lost():
        metrics = world.folder / "private/metrics.csv"
        rows = read_metrics(metrics).values() if metrics.exists() else ()
        return [row["lost"] for row in rows if "lost" in row and not row["skipped"]]

    world.sites["north"].expect("Round 2 of 100")
    world.sites["north"].kill()
    assert world.ledger("north")["reservations"][0]["made"] == 2
    stranger = world.site("south", "keys=strangers", "data.root=all/south", "patience=0")
    assert stranger.end() == 1
    assert "turns this site away" in stranger.output()
    north = world.site("north")
    server.expect("The site north has rejoined")
    until(lambda: lost()[2:] and lost()[-1] == 0, server.output)
    server.handle.send_signal(signal.SIGINT)

    assert server.end() == 130
    assert "To carry on: fediod server resume=private" in server.output()
    assert lost()[:2] == [0, 1]
    (reservation,) = world.ledger("north")["reservations"]
    assert reservation["made"] == 2 + north.output().count("of 100.") > 2
    assert reservation["epsilon"] == pytest.approx(3, rel=0.01)


def test_a_changed_bundle_is_refused_and_only_the_fleet_api_is_served(world):
    server = world.python("-c", CHANGED_BUNDLE)
    assert server.end() == 0, server.output()
    assert "The server's app bundle isn't that of the site's version" in server.output()
    assert not list(world.folder.rglob("changed.*"))
    for line in ("register-node 404", "acquire-task 404", "oversized 413"):
        assert line in server.output()


def test_a_site_follows_no_redirect(world):
    server = world.python("-c", REDIRECTING)
    assert server.end() == 0, server.output()
    assert "asked at 9092" in server.output()
    assert "asked at 9093" not in server.output()


def test_a_site_that_is_stopped_takes_its_supernode_along(world):
    site = world.sites["west"]
    site.expect("Waiting for")
    until(children := psutil.Process(site.handle.pid).children)
    supernodes = children()
    site.handle.terminate()
    assert site.end() == 0
    assert not any(process.is_running() for process in supernodes)
