"""Cap-and-pin discs, as solids of revolution around the horizontal axis."""

from dataclasses import dataclass
from typing import Self

import cv2
import numpy as np
from numpy.typing import NDArray

from fediod.datamodules.scenes.canvas import Canvas
from fediod.datamodules.scenes.styles import Style

PITCH = 14  # sprite pixels from one disc to the next
_SLICES = 5


@dataclass(frozen=True, kw_only=True)
class DiscLook:
    """The shape, colours, viewing angle and lighting that a string's discs share."""

    glaze: NDArray
    metal: NDArray
    cap_radius: float
    cone_height: float
    tilt: float  # the sine of the angle between the discs' plane and the line of sight
    from_below: bool
    light: float  # from -1 to 1, across the string
    contrast: float

    @classmethod
    def choose(cls, canvas: Canvas, style: Style) -> Self:
        rng, glaze = canvas.rng, canvas.colour(style.discs, spread=4)
        return cls(
            glaze=glaze,
            metal=glaze * rng.uniform(0.3, 1.05) if rng.random() < 0.7 else canvas.grey(35, 170),
            cap_radius=PITCH * rng.uniform(0.2, 0.42),
            cone_height=PITCH * rng.uniform(0.05, 0.45),
            tilt=canvas.log_uniform(0.1, 0.65),
            from_below=rng.random() < 0.4,
            light=rng.uniform(-1, 1),
            contrast=rng.uniform(0.15, 0.7),
        )

    def tile(self, rng: np.random.Generator, radius: float, whole: bool) -> NDArray:
        """An RGBA picture of one unit, centred on its shed. A broken one has only cap and pin."""
        tile = Canvas(4 * PITCH, 2 * int(radius + 2), rng, channels=4)
        x, y = tile.size / 2
        rim, steps = self.cone_height / 2, np.linspace(0, 1, _SLICES)
        slices = [(-rim - 0.4 * PITCH * (1 - at), self.cap_radius, self.metal) for at in steps]
        if whole:
            for at in steps:
                size = self.cap_radius + (radius - self.cap_radius) * at**0.7
                slices.append((rim * (2 * at - 1), size, self.glaze * (1.1 - 0.2 * at)))
            shade = self.glaze * (1 - self.contrast)
            slices += [(rim + 1, radius * 0.95, shade), (rim + 1, radius * 0.6, shade * 1.25)]
        slices += [(rim + 0.6 * PITCH * at, self.cap_radius / 2, self.metal * 0.8) for at in steps]
        for offset, size, colour in slices if self.from_below else reversed(slices):
            depth = max(size * self.tilt, 1.2)
            tile.ellipse(x + offset, y, depth, size, _opaque(colour * (1 - self.contrast / 2)))
            lit = _opaque(colour * (1 + self.contrast / 3))
            tile.ellipse(x + offset, y + self.light * size / 4, depth * 0.8, size * 0.72, lit)
        return tile.pixels


def stamp(sprite: Canvas, tile: NDArray, x: float, y: float, brightness: float) -> None:
    height, width = tile.shape[:2]
    left, top = round(x - width / 2), round(y - height / 2)
    lit = cv2.multiply(tile, (brightness, brightness, brightness, 1.0))
    np.copyto(sprite.pixels[top : top + height, left : left + width], lit, where=tile[..., 3:] > 0)


def _opaque(colour: NDArray) -> NDArray:
    return np.append(colour, 255)
