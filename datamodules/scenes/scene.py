"""A whole scene, from the ground up to the weather and the camera."""

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from fediod.datamodules.augmentation import Example, keep_visible
from fediod.datamodules.scenes.canvas import Canvas
from fediod.datamodules.scenes.ground import draw_ground
from fediod.datamodules.scenes.insulator import Outline, draw_insulator
from fediod.datamodules.scenes.steelwork import draw_tower, draw_wires
from fediod.datamodules.scenes.styles import Style
from fediod.rotated_boxes.convert import from_corners
from fediod.rotated_boxes.overlap import iou

_PLACEMENT_TRIES = 8


def draw_scene(style: Style, rng: np.random.Generator) -> Example:
    canvas = Canvas(*style.size, rng)
    draw_ground(canvas, style)
    for _ in range(rng.poisson(0.5)):
        draw_tower(canvas, distant=True)
    _blur(canvas, rng.uniform(0.3, 0.9))
    _haze(canvas, rng.uniform(*style.haze))
    for _ in range(rng.poisson(0.9)):
        draw_tower(canvas, distant=False)
    for _ in range(rng.poisson(1.0)):
        draw_wires(canvas, canvas.point(), canvas.direction(), canvas.log_uniform(2, 15))

    outlines: list[Outline] = []
    for centre, along, length in reversed(_places(canvas, style)):
        outlines += draw_insulator(canvas, style, centre, along, length)
    if rng.random() < 0.3:
        draw_wires(canvas, canvas.point(), canvas.direction(), canvas.log_uniform(2, 15))
    _weather(canvas, style)
    _camera(canvas)

    classes = torch.tensor([[kind] for kind, _ in outlines])
    boxes = from_corners(torch.from_numpy(np.stack([corners for _, corners in outlines])))
    return canvas.pixels, keep_visible(torch.cat([classes, boxes], dim=1).float(), *style.size)


def _places(canvas: Canvas, style: Style) -> list[tuple[NDArray, NDArray, float]]:
    """Centre, direction and length of near insulators, then of distant ones. None cross."""
    rng = canvas.rng
    places = [(canvas.point(margin=0.28), canvas.direction(), rng.uniform(*style.length))]
    others = [rng.uniform(*style.length)] if rng.random() < style.second else []
    distant = rng.choice(len(style.distant), p=style.distant)
    for length in others + [canvas.log_uniform(55, 200) for _ in range(distant)]:
        tries = [(canvas.point(0.02), canvas.direction(), length) for _ in range(_PLACEMENT_TRIES)]
        overlaps = iou(_footprints(tries)[:, None], _footprints(places)).any(1)
        places += [place for place, taken in zip(tries, overlaps, strict=True) if not taken][:1]
    return places


def _footprints(places: list[tuple[NDArray, NDArray, float]]) -> torch.Tensor:
    return torch.tensor(
        [[*at, length, length / 7, np.degrees(np.arctan2(-y, x))] for at, (x, y), length in places]
    )


def _weather(canvas: Canvas, style: Style) -> None:
    rng = canvas.rng
    if rng.random() < style.rain:
        drops = rng.random((rng.integers(80, 300), 2)) * canvas.size
        fall = np.array([rng.normal(0, 0.3), 1]) * canvas.log_uniform(1, 14)
        canvas.lines(np.stack([drops, drops + fall], axis=1), canvas.grey(190, 250))
    _haze(canvas, rng.uniform(*style.haze) * 0.7)
    light = np.array(style.light[rng.integers(len(style.light))]) / 255
    canvas.pixels = cv2.transform(canvas.pixels, np.diag(light))


def _camera(canvas: Canvas) -> None:
    _blur(canvas, canvas.rng.uniform(0.2, 0.7))
    canvas.roughen(grain=0.7, strength=canvas.rng.uniform(0, 7))
    quality = [cv2.IMWRITE_JPEG_QUALITY, int(canvas.rng.integers(65, 98))]
    canvas.pixels[:] = cv2.imdecode(cv2.imencode(".jpg", canvas.pixels, quality)[1], 1)


def _haze(canvas: Canvas, amount: float) -> None:
    mix = np.column_stack([np.eye(3) * (1 - amount), canvas.grey(140, 225) * amount])
    canvas.pixels = cv2.transform(canvas.pixels, mix)


def _blur(canvas: Canvas, sigma: float) -> None:
    canvas.pixels = cv2.GaussianBlur(canvas.pixels, (5, 5), sigma)
