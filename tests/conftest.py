import json
import sys
import threading
from dataclasses import dataclass
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from fediod.cli import main
from toys import EXAMPLES, REPOSITORY

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=100, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def _isolate(tmp_path, monkeypatch):
    torch.manual_seed(0)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def one_thread():
    """For runs that must round alike: the order of a sum follows the threads and the workers."""
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@dataclass
class Outcome:
    code: int
    out: str
    err: str


@pytest.fixture
def cli(capsys, monkeypatch):
    """Run the command in this process."""
    monkeypatch.syspath_prepend(EXAMPLES / "own_project")
    monkeypatch.syspath_prepend(EXAMPLES / "logistic_noise")

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["fediod", *map(str, arguments)])
        code, message = 0, ""
        try:
            main()
        except SystemExit as stop:
            code, message = (1, stop.code) if isinstance(stop.code, str) else (stop.code or 0, "")
        captured = capsys.readouterr()
        return Outcome(code, captured.out, captured.err + message)

    return run


@pytest.fixture
def summary():
    return lambda folder: json.loads(Path(folder, "summary.json").read_text())


@pytest.fixture
def shared_data():
    def locate(name):
        folder = REPOSITORY.parent / "shared" / "data" / name
        if not folder.is_dir():
            pytest.skip(f"needs a copy of {name} at {folder}")
        return folder

    return locate


@pytest.fixture
def served(tmp_path):
    """A folder, and the loopback address at which it is served."""
    folder = tmp_path / "served"
    folder.mkdir()
    handler = partial(SimpleHTTPRequestHandler, directory=folder)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield folder, f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()
