"""A string of discs, drawn level and then laid into the scene."""

import cv2
import numpy as np
from numpy.typing import NDArray

from fediod.datamodules.scenes.canvas import Canvas, perpendicular
from fediod.datamodules.scenes.discs import PITCH, DiscLook, stamp
from fediod.datamodules.scenes.steelwork import draw_fitting, draw_strut
from fediod.datamodules.scenes.styles import Style

INSULATOR, DEFECT = 0, 1
_MIN_VISIBLE_PITCH = 4.5  # scene pixels; a gap in a finer string can't be seen
_DEFECT_CHANCE = 0.6

Outline = tuple[int, NDArray]  # a class and its corners [4, 2]


def draw_insulator(
    canvas: Canvas, style: Style, centre: NDArray, along: NDArray, length: float
) -> list[Outline]:
    """Draw one insulator with its fittings; return its outline and those of its defects."""
    rng = canvas.rng
    discs = int(rng.uniform(*style.disc_count))
    scale = length / (discs * PITCH)
    broken = scale * PITCH >= _MIN_VISIBLE_PITCH and rng.random() < _DEFECT_CHANCE
    sprite, outlines = _sprite(rng, style, discs, gaps=int(rng.integers(1, 4)) if broken else 0)

    frame = np.array([along, perpendicular(along) * rng.choice([-1, 1])])
    origin = centre - sprite.size / 2 * scale @ frame
    width = np.ptp(outlines[0][1][:, 1]) * scale
    for outward in (along, -along):
        if rng.random() < 0.85:
            draw_fitting(canvas, centre + outward * length / 2, outward, width)
    for _ in range(rng.poisson(0.8)):  # steel that shows between the discs is no defect
        draw_strut(canvas, centre + along * length * rng.uniform(-0.5, 0.5), width)
    _paste(canvas, sprite, scale, frame, origin, opacity=rng.uniform(*style.disc_opacity))
    return [(kind, origin + corners * scale @ frame) for kind, corners in outlines]


def _sprite(
    rng: np.random.Generator, style: Style, discs: int, gaps: int
) -> tuple[Canvas, list[Outline]]:
    """An RGBA picture of one or two level strings, and outlines in its own pixels."""
    radius = rng.uniform(*style.disc_radius) * PITCH
    twin = rng.random() < style.twin
    rows = np.array([-1, 1]) * radius * rng.uniform(0.25, 1.3) if twin else np.zeros(1)
    along = np.linspace(-1, 1, discs)
    sag = radius * rng.uniform(0, 0.8) * (along**2 - 0.5)
    half_height = rows[-1] + radius + sag.max() * 0.6
    sprite = Canvas((discs + 8) * PITCH, int(2 * (half_height + radius)), rng, channels=4)
    middle = sprite.size / 2
    outlines = [(INSULATOR, _rectangle(middle[0], middle[1], discs * PITCH / 2, half_height))]

    look = DiscLook.choose(sprite, style)
    smaller = 0.7 if rng.random() < style.alternating else 1.0
    whole = [look.tile(rng, size, whole=True) for size in (radius, radius * smaller)]
    bare = look.tile(rng, radius, whole=False)
    missing = rng.choice(np.arange(1, discs - 2, 5), gaps, replace=False) + rng.integers(2)
    rear_is_hidden = np.ptp(rows) < 1.15 * radius
    broken_rows = rng.integers(len(rows) - 1 if rear_is_hidden else 0, len(rows), gaps)
    shadows = np.interp(along, np.linspace(-1, 1, 8), rng.normal(1, rng.uniform(0, 0.16), 8))
    for row, offset in enumerate(rows):
        # Twin strings drift in and out of step, as they do in perspective.
        drift = twin * (rng.uniform(-0.4, 0.4) + rng.uniform(-0.4, 0.4) * along)
        xs = (np.arange(discs) + 4.5 + drift + rng.normal(0, 0.025, discs)) * PITCH
        ys = middle[1] + offset + sag
        light = shadows * rng.normal(1, 0.07) * rng.normal(1, 0.04, discs)
        gone = missing[broken_rows == row]
        for disc in range(discs) if look.from_below else reversed(range(discs)):
            stamp(
                sprite, bare if disc in gone else whole[disc % 2], xs[disc], ys[disc], light[disc]
            )
        reach = 1.4 * PITCH + 0.4 * look.tilt * radius  # over the two neighbours
        outlines += [(DEFECT, _rectangle(xs[disc], ys[disc], reach, radius)) for disc in gone]
    return sprite, outlines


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
