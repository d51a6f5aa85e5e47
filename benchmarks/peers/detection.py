"""How either detector is put through the test sets, and timed."""

import json
import statistics
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import product
from pathlib import Path

TURNS = (0, 45, 90)
MIN_SCORE = 0.01  # what both validate with
_BATCH_SIZES = (1, 2, 4, 8, 16)
_TIMED_PASSES = 3

# By each file's stem: a class, a score and four corners (x, y) in the file's pixels.
Found = dict[str, list[list[float]]]
# From a folder of images, a factor on the model's input size, and a batch size.
Predict = Callable[[Path, float, int], Found]


@dataclass(frozen=True)
class TestSet:
    photos: Path
    degrees: int

    @property
    def images(self) -> Path:
        return self.photos / f"test{self.degrees}" / "images"

    @property
    def labels(self) -> Path:
        return self.images.with_name("labels.pt")

    @property
    def growth(self) -> Path:
        """Holds the factor by which turning lengthened the long side."""
        return self.images.with_name("growth.txt")


def examine(by_streams: Mapping[int, Predict], photos: Path, run: Path) -> None:
    """Write `found.json` in `run`, from the fastest number of streams and batch size."""
    upright = TestSet(photos, 0).images

    def milliseconds(streams: int, batch_size: int) -> float:
        started = time.perf_counter()
        images = len(by_streams[streams](upright, 1, batch_size))
        return (time.perf_counter() - started) * 1000 / images

    def warm_milliseconds(setting: tuple[int, int]) -> float:
        return min(milliseconds(*setting), milliseconds(*setting))

    streams, batch_size = min(product(by_streams, _BATCH_SIZES), key=warm_milliseconds)
    median = statistics.median(milliseconds(streams, batch_size) for _ in range(_TIMED_PASSES))
    found = {}
    for test_set in (TestSet(photos, degrees) for degrees in TURNS):
        growth = float(test_set.growth.read_text())
        found[test_set.degrees] = by_streams[streams](test_set.images, growth, batch_size)
    answer = {"milliseconds": median, "streams": streams, "batch_size": batch_size, "found": found}
    (run / "found.json").write_text(json.dumps(answer))
