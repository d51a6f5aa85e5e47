"""Run a command with no network, and watch its time and memory."""

import os
import re
import shlex
import subprocess
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from benchmarks import ROOT

# Ray, Flower and Ultralytics call outside addresses. Every contender gets the same namespace.
_LOOPBACK_ONLY = ("unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh")
_VARIABLES = {
    "CUDA_VISIBLE_DEVICES": "",
    "FLWR_DISABLE_UPDATE_CHECK": "1",
    "FLWR_TELEMETRY_ENABLED": "0",
    "GLOO_SOCKET_IFNAME": "lo",
    "RAY_USAGE_STATS_ENABLED": "0",
    "YOLO_AUTOINSTALL": "false",
    "YOLO_OFFLINE": "true",
}
_WATCHING_SHARE = 0.02  # of one core: reading PSS walks the page tables
_SHORTEST_PAUSE = 0.1
_SHOWN_LINES = 25


class CommandError(Exception):
    """A contender could not be run."""


@dataclass(frozen=True)
class Usage:
    launched: float  # seconds since the epoch
    seconds: float
    peak_mb: float


def run_isolated(command: Sequence[object], cwd: Path = ROOT) -> Usage:
    words = [*_LOOPBACK_ONLY, *map(str, command)]
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        launched = time.time()
        process = subprocess.Popen(
            words, cwd=cwd, env=os.environ | _VARIABLES, stdout=log, stderr=log
        )
        watcher = _MemoryWatcher(process.pid)
        watcher.start()
        try:
            process.wait()
            seconds = time.time() - launched
        finally:
            process.terminate()
            watcher.stop()
        if process.returncode:
            log.seek(0)
            output = "".join(log.readlines()[-_SHOWN_LINES:])
            raise CommandError(f"{shlex.join(words)} ended with {process.returncode}:\n{output}")
    return Usage(launched, seconds, watcher.peak_mb)


class _MemoryWatcher(threading.Thread):
    def __init__(self, pid: int) -> None:
        super().__init__()
        self._pid, self._done = pid, threading.Event()
        self.peak_mb = 0.0

    def run(self) -> None:
        pause = _SHORTEST_PAUSE
        while not self._done.wait(pause):
            started = time.thread_time()
            self.peak_mb = max(self.peak_mb, sum(map(_pss_mb, _process_tree(self._pid))))
            pause = max((time.thread_time() - started) / _WATCHING_SHARE, _SHORTEST_PAUSE)

    def stop(self) -> None:
        self._done.set()
        self.join()


def _process_tree(root: int) -> list[int]:
    children = defaultdict(list)
    for pid in (int(entry.name) for entry in Path("/proc").glob("[0-9]*")):
        children[_field(pid, "status", "PPid")].append(pid)
    tree = [root]
    for pid in tree:
        tree.extend(children[pid])
    return tree


def _pss_mb(pid: int) -> float:
    return _field(pid, "smaps_rollup", "Pss") * 1024 / 1e6


def _field(pid: int, file: str, name: str) -> int:
    """0 for a process that has just ended."""
    try:
        text = Path(f"/proc/{pid}/{file}").read_text(errors="replace")
    except OSError:
        return 0
    match = re.search(rf"^{name}:\s*(\d+)", text, re.MULTILINE)
    return int(match[1]) if match else 0
