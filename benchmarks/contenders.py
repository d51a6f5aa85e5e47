"""What can be timed: a `fediod train` command, or another program that repeats its work."""

import json
import statistics
import sys
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any, Self

from benchmarks import ROOT
from benchmarks.process import Usage, run_isolated

Setting = Mapping[str, Any]


@dataclass(frozen=True)
class Run:
    first_round_end: float  # seconds since the epoch
    seconds_per_round: float
    score: float


@dataclass(frozen=True)
class Measurement:
    seconds_per_round: float
    start_up: float
    seconds: float
    peak_mb: float
    score: float

    @classmethod
    def of(cls, usage: Usage, runs: Sequence[Run]) -> Self:
        """A sweep has several runs, and any other command one."""
        a_round = statistics.median(run.seconds_per_round for run in runs)
        # Workers start and warm up during the first round, so its excess is start-up too.
        start_up = min(run.first_round_end for run in runs) - usage.launched - a_round
        score = statistics.mean(run.score for run in runs)
        return cls(a_round, start_up, usage.seconds, usage.peak_mb, score)


@dataclass(frozen=True)
class Fediod:
    name: str
    arguments: Sequence[str]
    cwd: Path = ROOT

    def but(self, name: str, *arguments: str) -> Self:
        return replace(self, name=name, arguments=[*self.arguments, *arguments])

    def train(self, out: Path) -> Usage:
        command = [Path(sys.executable).with_name("fediod"), "train", *self.arguments, f"out={out}"]
        return run_isolated(command, self.cwd)

    def measure(self) -> Measurement:
        with tempfile.TemporaryDirectory() as out:
            usage = self.train(Path(out))
            return Measurement.of(usage, [_read_run(folder) for folder in run_folders(Path(out))])


@dataclass(frozen=True)
class Peer:
    """`module` repeats the runs below `reference`, by the protocol in `peers/protocol.py`."""

    name: str
    python: Path
    module: str
    reference: Path
    setting: Setting

    def but(self, **changes: Any) -> Self:
        return replace(self, setting={**self.setting, **changes})

    def measure(self) -> Measurement:
        with tempfile.TemporaryDirectory() as out:
            result = Path(out, "result.json")
            arguments = [self.reference, result, json.dumps(self.setting)]
            usage = run_isolated([self.python, *self._launcher(), "-m", self.module, *arguments])
            runs = [_timed_run(**run) for run in json.loads(result.read_text())]
        return Measurement.of(usage, runs)

    def _launcher(self) -> list[str]:
        ranks = self.setting.get("ranks", 1)
        torchrun = ["-m", "torch.distributed.run", f"--nproc-per-node={ranks}"]
        return [*torchrun, "--master-addr=127.0.0.1"] if ranks > 1 else []


def in_words(setting: Setting) -> str:
    return " ".join(f"{key}={value}" for key, value in setting.items())


def run_folders(out: Path) -> list[Path]:
    return sorted(summary.parent for summary in out.rglob("summary.json"))


def _read_run(folder: Path) -> Run:
    summary = json.loads((folder / "summary.json").read_text())
    last_round_end = (folder / "checkpoints" / "last.ckpt").stat().st_mtime
    first_round_end = last_round_end - (summary["rounds"] - 1) * summary["seconds_per_round"]
    test = summary["test"]
    score = test["accuracy"] if "accuracy" in test else test["map50"]
    return Run(first_round_end, summary["seconds_per_round"], score)


def _timed_run(round_ends: list[float], score: float) -> Run:
    seconds = statistics.median(end - start for start, end in pairwise(round_ends))
    return Run(round_ends[0], seconds, score)
