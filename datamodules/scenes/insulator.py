"""A string of discs, drawn level and then laid into the scene."""

import cv2
import numpy as np
from numpy.typing import NDArray

from fediod.datamodules.scenes.canvas import Canvas, perpendicular
from fediod.datamodules.scenes.steelwork import draw_fitting
from fediod.datamodules.scenes.styles import Style

INSULATOR, DEFECT = 0, 1
_PITCH = 14  # sprite pixels from one disc to the next
_MIN_VISIBLE_PITCH = 3.5  # scene pixels; a gap in a finer string can't be seen
_DEFECT_CHANCE = 0.6

Outline = tuple[int, NDArray]  # a class and its corners [4, 2]


def draw_insulator(
    canvas: Canvas, style: Style, centre: NDArray, along: NDArray, length: float
) -> list[Outline]:
    """Draw one insulator with its fittings; return its outline and those of its defects."""
    rng = canvas.rng
    discs = int(rng.uniform(*style.disc_count))
    scale = length / (discs * _PITCH)
    broken = scale * _PITCH >= _MIN_VISIBLE_PITCH and rng.random() < _DEFECT_CHANCE
    sprite, outlines = _sprite(rng, style, discs, gaps=int(rng.integers(1, 3)) if broken else 0)

    frame = np.array([along, perpendicular(along) * rng.choice([-1, 1])])
    origin = centre - sprite.size / 2 * scale @ frame
    width = np.ptp(outlines[0][1][:, 1]) * scale
    for outward in (along, -along):
        if rng.random() < 0.85:
            draw_fitting(canvas, centre + outward * length / 2, outward, width)
    _paste(canvas, sprite, scale, frame, origin, opacity=rng.uniform(*style.disc_opacity))
    return [(kind, origin + corners * scale @ frame) for kind, corners in outlines]


def _sprite(
    rng: np.random.Generator, style: Style, discs: int, gaps: int
) -> tuple[Canvas, list[Outline]]:
    """An RGBA picture of one or two level strings, and outlines in its own pixels."""
    radius = rng.uniform(*style.disc_radius) * _PITCH
    twin = rng.random() < style.twin
    rows = np.array([-1, 1]) * radius * rng.uniform(0.35, 1.3) if twin else np.zeros(1)
    sag = radius * rng.uniform(0, 0.8) * (np.linspace(-1, 1, discs) ** 2 - 0.5)
    half_height = rows[-1] + radius + sag.max() * 0.6
    sprite = Canvas((discs + 2) * _PITCH, int(2 * (half_height + radius)), rng, channels=4)
    middle = sprite.size / 2
    outlines = [(INSULATOR, _rectangle(middle[0], middle[1], discs * _PITCH / 2, half_height))]

    smaller = 0.7 if rng.random() < style.alternating else 1.0
    radii = radius * np.where(np.arange(discs) % 2, smaller, 1.0)
    missing = rng.choice(np.arange(1, discs - 2, 4), gaps, replace=False) + rng.integers(2)
    broken_row = len(rows) - 1 if np.ptp(rows) < 1.7 * radius else rng.integers(len(rows))
    look = _DiscLook(sprite, style)
    for row, offset in enumerate(rows):
        xs = (np.arange(discs) + 1.5 + rng.uniform(-0.4, 0.4) * twin) * _PITCH
        ys = middle[1] + offset + sag
        gone = missing if row == broken_row else missing[:0]
        for disc in range(discs):
            look.draw(xs[disc], ys[disc], radii[disc], whole=disc not in gone)
        outlines += [(DEFECT, _rectangle(xs[d], ys[d], 1.55 * _PITCH, radius)) for d in gone]
    return sprite, outlines


class _DiscLook:
    """The colours, viewing angle and lighting that a string's discs share."""

    def __init__(self, sprite: Canvas, style: Style) -> None:
        rng = sprite.rng
        self.sprite = sprite
        glaze = sprite.colour(style.discs, spread=4)
        self.glaze = _opaque(glaze)
        self.shadow = _opaque(glaze * rng.uniform(0.3, 0.8))
        self.shine = _opaque(glaze * rng.uniform(1, 1.35) + rng.uniform(0, 35))
        self.cap = _opaque(
            glaze * rng.uniform(0.4, 1) if rng.random() < 0.7 else sprite.grey(40, 170)
        )
        self.half_depth = _PITCH * sprite.log_uniform(0.2, 0.75)
        self.cap_radius = _PITCH * rng.uniform(0.2, 0.42)
        self.shadow_shift = _PITCH * rng.uniform(0.08, 0.25) * rng.choice([-1, 1])
        self.light = rng.uniform(-0.5, 0.5)

    def draw(self, x: float, y: float, radius: float, whole: bool) -> None:
        ellipse, depth = self.sprite.ellipse, self.half_depth
        ellipse(x, y, _PITCH * 0.75, self.cap_radius * 0.55, self.cap)
        ellipse(x - _PITCH * 0.3, y, _PITCH * 0.35, self.cap_radius, self.cap)
        if whole:
            ellipse(x + self.shadow_shift, y, depth, radius, self.shadow)
            ellipse(x, y, depth * 0.9, radius * 0.95, self.glaze)
            ellipse(x, y + self.light * radius, depth * 0.5, radius * 0.45, self.shine)


def _paste(
    canvas: Canvas, sprite: Canvas, scale: float, frame: NDArray, origin: NDArray, opacity: float
) -> None:
    small = cv2.resize(sprite.pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    # OpenCV counts from the first pixel's centre, and labels from its corner.
    matrix = np.column_stack([frame.T, origin + frame.sum(0) / 2 - 0.5])
    layer = cv2.warpAffine(small, matrix, canvas.size.tolist(), flags=cv2.INTER_CUBIC)
    covered = layer[..., 3] > 0
    ink = layer[covered] * opacity  # already multiplied by its alpha
    mixed = ink[:, :3] + canvas.pixels[covered] * (1 - ink[:, 3:] / 255)
    canvas.pixels[covered] = mixed.clip(0, 255)


def _rectangle(x: float, y: float, half_x: float, half_y: float) -> NDArray:
    return np.array([x, y]) + np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * (half_x, half_y)


def _opaque(colour: NDArray) -> NDArray:
    return np.append(colour, 255)
