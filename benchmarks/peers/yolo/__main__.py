"""`train PHOTOS RUN EPOCHS`, or `predict PHOTOS RUN`."""

import sys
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
    # Left alone, it keeps one core idle and gives OpenCV no threads.
    torch_utils.NUM_THREADS = loaders.NUM_THREADS = CORES
    cv2.setNumThreads(CORES)
    action, photos, run, *epochs = sys.argv[1:]
    if action == "train":
        _train(Path(photos), Path(run), int(epochs[0]))
    else:
        _predict(Path(photos), Path(run))


def _check_cores() -> None:
    if torch.get_num_threads() != CORES:
        sys.exit(f"Ultralytics uses {torch.get_num_threads()} of {CORES} cores.")


def _train(photos: Path, run: Path, epochs: int) -> None:
    def check_start(trainer: object) -> None:
        _check_cores()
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
    model = YOLO(run / "weights" / "last.pt")

    def predict(images: Path, growth: float, batch_size: int) -> Found:
        size = round(_IMAGE_SIZE * growth / _STRIDE) * _STRIDE
        options = {"imgsz": size, "batch": batch_size, "conf": MIN_SCORE, "device": "cpu"}
        return {
            Path(result.path).stem: torch.column_stack(
                [result.obb.cls, result.obb.conf, result.obb.xyxyxyxy.flatten(1)]
            ).tolist()
            for result in model.predict(images, stream=True, verbose=False, **options)
        }

    examine(predict, photos, run)
    _check_cores()


if __name__ == "__main__":
    main()
