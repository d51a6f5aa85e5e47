"""Train both detectors from scratch, once, and judge them with one scorer."""

import json
import shutil
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.comparison import table
from benchmarks.contenders import Fediod
from benchmarks.process import Usage, run_isolated

_PEER, _PEER_MODULE = "YOLO11n-OBB", "benchmarks.peers.yolo"
_ROWS = {
    "seconds": ("Training, start to end, s", ".0f"),
    "0/map50": ("mAP@0.5", ".3f"),
    "0/ap50/insulator": ("AP@0.5, insulator", ".3f"),
    "0/ap50/defect": ("AP@0.5, defect", ".3f"),
    "0/map50_95": ("mAP@0.5:0.95", ".3f"),
    "45/map50": ("mAP@0.5, turned by 45 degrees", ".3f"),
    "90/map50": ("mAP@0.5, turned by 90 degrees", ".3f"),
    "milliseconds": ("Prediction, ms an image", ".1f"),
    "streams": ("Streams of images", "d"),
    "batch_size": ("Batch size", "d"),
}


@dataclass(frozen=True)
class Duel:
    ours: Fediod
    peers_python: Path
    peers_epochs: int
    cplid: Path | None
    folder: Path

    def run(self, repeats: int) -> str:
        """It takes an hour, so it is never repeated."""
        with tempfile.TemporaryDirectory() as scratch:
            photos = Path(scratch)
            _run_ours("photos", photos, *filter(None, [self.cplid]))
            peer = [self.peers_python, "-m", _PEER_MODULE]

            def train_peer(out: Path) -> Usage:
                return run_isolated([*peer, "train", photos, out, self.peers_epochs])

            their_run, our_run = self.folder / "ultralytics", self.folder / "fediod"
            their_seconds = _train(their_run, train_peer)
            our_seconds = _train(our_run, self.ours.train)
            run_isolated([*peer, "predict", photos, their_run])
            columns = {_PEER: {"seconds": their_seconds} | _score(photos, their_run)}
            for dtype in ("float32", "bfloat16"):
                _run_ours("predict", photos, our_run, dtype)
                columns[f"fediod, predicting in {dtype}"] = {"seconds": our_seconds} | _score(
                    photos, our_run
                )
        rows = [
            [name, *(format(figures[key], style) for figures in columns.values())]
            for key, (name, style) in _ROWS.items()
        ]
        headings = ["", *columns]
        return f"\n### yolo: from scratch on CPLID\n\n{table(headings, rows)}\n"


def _train(out: Path, train: Callable[[Path], Usage]) -> float:
    """The seconds that it took, now or when a kept model was trained."""
    record = out / "training_seconds.json"
    print(f"  {'reusing' if record.exists() else 'training'} {out}", file=sys.stderr)
    if not record.exists():
        shutil.rmtree(out, ignore_errors=True)  # the remains of an interrupted run
        out.mkdir(parents=True)
        record.write_text(json.dumps(train(out).seconds))
    return json.loads(record.read_text())


def _score(photos: Path, run: Path) -> dict[str, float]:
    _run_ours("score", photos, run)
    return json.loads((run / "figures.json").read_text())


def _run_ours(program: str, *arguments: Path | str) -> None:
    run_isolated([sys.executable, "-m", f"benchmarks.detection.{program}", *arguments])
