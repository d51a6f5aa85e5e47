"""`train PHOTOS RUN EPOCHS`, or `predict PHOTOS RUN`."""

import sys
import tempfile
from collections import ChainMap
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import cv2
import torch
from ultralytics import YOLO
from ultralytics.data import loaders
from ultralytics.utils import torch_utils

from benchmarks.environment import CORES
from benchmarks.peers.detection import MIN_SCORE, Found, examine

_IMAGE_SIZE, _STRIDE = 448, 32


def main() -> None:
    _use_threads(CORES)
    action, photos, run, *epochs = sys.argv[1:]
    if action == "train":
        _train(Path(photos), Path(run), int(epochs[0]))
    else:
        _predict(Path(photos), Path(run))


def _use_threads(count: int) -> None:
    """Left alone, it keeps one core idle and gives OpenCV no threads."""
    torch_utils.NUM_THREADS = loaders.NUM_THREADS = count
    torch.set_num_threads(count)
    cv2.setNumThreads(count)


def _check_threads() -> None:
    if torch.get_num_threads() != torch_utils.NUM_THREADS:
        sys.exit(
            f"Ultralytics uses {torch.get_num_threads()} of {torch_utils.NUM_THREADS} threads."
        )


def _train(photos: Path, run: Path, epochs: int) -> None:
    def check_start(trainer: object) -> None:
        _check_threads()
        used, given = len(trainer.train_loader.dataset), len(list(photos.glob("train/images/*")))
        if used != given:
            sys.exit(f"Ultralytics accepted only {used} of {given} training photos.")

    model = YOLO("yolo11n-obb.yaml")
    model.add_callback("on_train_start", check_start)
    model.train(
        data=photos / "data.yaml",
        epochs=epochs,
        imgsz=_IMAGE_SIZE,
        pretrained=False,
        device="cpu",
        project=run.parent,
        name=run.name,
        exist_ok=True,
        # These only save time. It still validates and saves after the last epoch.
        cache="ram",
        deterministic=False,
        plots=False,
        save=False,
        val=False,
    )


def _predict(photos: Path, run: Path) -> None:
    """As one stream on all cores, which is its default, or as fediod does: a stream a core."""
    models = [YOLO(run / "weights" / "last.pt") for _ in range(CORES)]  # none is thread-safe

    def stream(model: YOLO, paths: list[Path], size: int, batch_size: int) -> Found:
        options = {"imgsz": size, "batch": batch_size, "conf": MIN_SCORE, "device": "cpu"}
        # It streams the files that a text file names, but would take a list as one batch.
        with tempfile.NamedTemporaryFile("w", suffix=".txt") as listing:
            print(*paths, sep="\n", file=listing, flush=True)
            found = {
                Path(result.path).stem: torch.column_stack(
                    [result.obb.cls, result.obb.conf, result.obb.xyxyxyxy.flatten(1)]
                ).tolist()
                for result in model.predict(listing.name, stream=True, verbose=False, **options)
            }
        _check_threads()
        return found

    def predict(streams: int, images: Path, growth: float, batch_size: int) -> Found:
        size, paths = round(_IMAGE_SIZE * growth / _STRIDE) * _STRIDE, sorted(images.iterdir())
        _use_threads(CORES // streams)
        with ThreadPoolExecutor(streams) as threads:
            parts = threads.map(
                lambda at: stream(models[at], paths[at::streams], size, batch_size), range(streams)
            )
            return dict(ChainMap(*parts))

    examine({streams: partial(predict, streams) for streams in (1, CORES)}, photos, run)


if __name__ == "__main__":
    main()
