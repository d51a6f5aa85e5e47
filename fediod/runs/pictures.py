"""Pictures of detections, and of a run's learning curves."""

import unicodedata
from collections.abc import Sequence
from pathlib import Path

import cv2
import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray
from torch import Tensor
from torchvision.utils import make_grid

from fediod.lightning_modules.detector.module import Detector
from fediod.rotated_boxes.convert import to_corners
from fediod.runs.files import Rows, png, write

_CLASS_COLOURS = ((255, 221, 0), (255, 48, 48), (0, 200, 255), (80, 255, 120), (255, 120, 255))
_SHEET_COLUMNS, _SHEET_ROWS = 4, 3


def draw_detections(pixels: NDArray, detections: Tensor, class_names: Sequence[str]) -> NDArray:
    """A copy of an RGB image with detections [n, 7] or labels [n, 6] outlined and named."""
    picture, zoom = pixels.copy(), max(max(pixels.shape) / 640, 0.8)
    for detection, corners in zip(detections, to_corners(detections[:, 1:6]), strict=True):
        kind, points = int(detection[0]), corners.round().int().numpy()
        colour = _CLASS_COLOURS[kind % len(_CLASS_COLOURS)]
        cv2.polylines(picture, [points], True, colour, round(1.4 * zoom), cv2.LINE_AA)
        name = class_names[kind] if _is_drawable(class_names[kind]) else f"class {kind}"
        text = " ".join([name, *(f"{score:.2f}" for score in detection[6:])])
        (width, height), _ = cv2.getTextSize(text, cv2.FONT_HERSHEY_SIMPLEX, 0.45 * zoom, 1)
        top = points[points[:, 1].argmin()] - (0, 4)
        x, y = np.clip(top, (0, height), (picture.shape[1] - width, picture.shape[0])).tolist()
        cv2.rectangle(picture, (x, y - height), (x + width, y + 2), (0, 0, 0), cv2.FILLED)
        cv2.putText(picture, text, (x, y), cv2.FONT_HERSHEY_SIMPLEX, 0.45 * zoom, colour, 1)
    return picture


def _is_drawable(text: str) -> bool:
    """OpenCV's font has no Chinese, for one, and would draw question marks."""
    scripts = ("LATIN", "CYRILLIC")
    return all(c.isascii() or unicodedata.name(c, "").startswith(scripts) for c in text)


def write_image(path: Path, pixels: NDArray) -> None:
    write(path, cv2.imencode(path.suffix, cv2.cvtColor(pixels, cv2.COLOR_RGB2BGR))[1].tobytes())


def write_prediction_sheet(path: Path, detector: Detector, images: Tensor) -> None:
    """A grid of the first of `images`, with what the detector finds at its own thresholds."""
    images = images[: _SHEET_COLUMNS * _SHEET_ROWS]
    guesses = detector.eval().detect(images.to(detector.device))
    found = [each[each[:, 6] >= detector.score_thresholds[each[:, 0].long()]] for each in guesses]
    tiles = [
        torch.from_numpy(draw_detections(pixels, detections.cpu(), detector.class_names))
        for pixels, detections in zip(images.permute(0, 2, 3, 1).numpy(), found, strict=True)
    ]
    sheet = make_grid(torch.stack(tiles).permute(0, 3, 1, 2), _SHEET_COLUMNS)
    write_image(path, sheet.permute(1, 2, 0).numpy())


def write_curves(path: Path, rows: Rows, names: Sequence[str]) -> None:
    """One panel for each of `names` that the run logged."""
    curves = {n: {at: row[n] for at, row in sorted(rows.items()) if n in row} for n in names}
    curves = {name: curve for name, curve in curves.items() if curve}
    figure = Figure(figsize=(4 * len(curves), 3.2), layout="constrained")
    for axes, (name, curve) in zip(
        figure.subplots(1, len(curves), squeeze=False)[0], curves.items(), strict=True
    ):
        axes.plot(list(curve), list(curve.values()), marker=".")
        axes.set_xlabel("round")
        axes.set_title(name, parse_math=False)
        axes.grid(alpha=0.3)
    write(path, png(figure))
