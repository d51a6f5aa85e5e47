"""What one more full-size drone photo costs the commands that read it."""

import statistics
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np

from benchmarks import ROOT
from benchmarks.comparison import table
from benchmarks.process import run_isolated

_SIZE = (5472, 3648)
_FEW, _MANY = 8, 72
_COMMANDS = (
    "predict weights=public source={}",
    "predict weights=public source={} drawings=full",
    "predict weights=public source={} drawings=none",
    "inspect data=folder data.root={} pictures=1 federation.clients=1",
)


@dataclass(frozen=True)
class LargePhotos:
    scratch: Path

    def run(self, repeats: int) -> str:
        """Two sizes of folder are timed, so that start-up cancels."""
        few, many = (_fill(self.scratch / f"photos{count}", count) for count in (_FEW, _MANY))
        rows = []
        for command in _COMMANDS:
            extra = [_seconds(command, many) - _seconds(command, few) for _ in range(repeats)]
            each = statistics.median(extra) / (_MANY - _FEW)
            rows.append([command.format("DIR"), f"{each:.3f}"])
        megabytes = (many / "0.jpg").stat().st_size / 1e6
        title = f"photos: JPEGs of 20 megapixels and {megabytes:.0f} MB"
        return f"\n### {title}\n\n{table(['fediod', 'Seconds a photo'], rows)}\n"


def _fill(folder: Path, count: int) -> Path:
    """The README's picture, enlarged and with grain, at another shift each time."""
    picture = cv2.resize(cv2.imread(str(ROOT / "docs/images/predictions.jpg")), _SIZE)
    picture = cv2.add(picture, np.random.default_rng(0).integers(0, 12, picture.shape, np.uint8))
    folder.mkdir()
    for number in range(count):
        cv2.imwrite(str(folder / f"{number}.jpg"), np.roll(picture, 50 * number, axis=1))
        (folder / f"{number}.txt").write_text("900 900 2900 900 2900 1100 900 1100 insulator\n")
    return folder


def _seconds(command: str, photos: Path) -> float:
    for photo in photos.iterdir():
        photo.touch()  # or its fingerprint would be remembered
    words = [word.format(f"'{photos}'") for word in command.split()]
    with tempfile.TemporaryDirectory() as out:
        return run_isolated([sys.executable, "-m", "fediod", *words, f"out='{out}'"]).seconds
