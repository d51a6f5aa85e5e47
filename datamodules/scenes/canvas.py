"""An image to draw on, with the random choices that every part of a scene makes."""

from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray

from fediod.datamodules.scenes.styles import Colour

_SUBPIXEL_BITS = 4
_TEXTURE_SIDE = 512


class Canvas:
    def __init__(self, width: int, height: int, rng: np.random.Generator, channels: int = 3):
        self.pixels: NDArray = np.zeros((height, width, channels), np.uint8)
        self.size = np.array([width, height])
        self.rng = rng

    def point(self, margin: float = 0.0) -> NDArray:
        return self.rng.uniform(margin, 1 - margin, 2) * self.size

    def direction(self) -> NDArray:
        angle = self.rng.uniform(0, 2 * np.pi)
        return np.array([np.cos(angle), np.sin(angle)])

    def log_uniform(self, low: float, high: float) -> float:
        return float(low * (high / low) ** self.rng.random())

    def colour(self, palette: Sequence[Colour], spread: float = 7.0) -> NDArray:
        base = np.array(palette)[self.rng.integers(len(palette))]
        return base * self.rng.uniform(0.8, 1.2) + self.rng.normal(0, spread, 3)

    def grey(self, low: float, high: float) -> NDArray:
        return self.rng.uniform(low, high) + self.rng.normal(0, 3, 3) + np.array([-2, 0, 4])

    def lines(self, paths: ArrayLike, colour: NDArray, thickness: float = 1) -> None:
        """`paths` is [paths, points, 2]."""
        width = max(round(thickness), 1)
        points = list(_fixed_point(paths))
        cv2.polylines(self.pixels, points, False, _ink(colour), width, cv2.LINE_AA, _SUBPIXEL_BITS)

    def polygon(self, points: ArrayLike, colour: NDArray) -> None:
        cv2.fillPoly(self.pixels, [_fixed_point(points)], _ink(colour), cv2.LINE_AA, _SUBPIXEL_BITS)

    def ellipse(self, x: float, y: float, half_x: float, half_y: float, colour: NDArray) -> None:
        cv2.ellipse(self.pixels, ((x, y), (2 * half_x, 2 * half_y), 0), _ink(colour), -1)

    def texture(self, grain: float) -> NDArray:
        """Noise [height, width] of about unit variance, whose finest blobs are `grain` pixels."""
        along = self.direction() / grain
        across = perpendicular(along) / self.log_uniform(1, 3)
        matrix = np.column_stack([[along, across], self.rng.uniform(0, _TEXTURE_SIDE, 2)])
        return cv2.warpAffine(
            _noise_tile(int(self.rng.integers(4))),
            matrix,
            self.size.tolist(),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_WRAP,
        )

    def blend(self, colour: NDArray, amount: NDArray) -> None:
        """Move each pixel towards `colour` by `amount` [height, width], from 0 to 1."""
        weight = amount.clip(0, 1).astype(np.float32)
        wash = cv2.repeat(colour.clip(0, 255).astype(np.uint8)[None, None], *weight.shape)
        self.pixels = cv2.blendLinear(wash, self.pixels, weight, 1 - weight)

    def roughen(self, grain: float, strength: float) -> None:
        noise = cv2.cvtColor(self.texture(grain) * np.float32(strength), cv2.COLOR_GRAY2RGB)
        self.pixels = cv2.add(self.pixels, noise, dtype=cv2.CV_8U)


def perpendicular(vector: NDArray) -> NDArray:
    return np.array([-vector[1], vector[0]])


def _fixed_point(points: ArrayLike) -> NDArray:
    return (np.asarray(points) * 2**_SUBPIXEL_BITS).astype(np.int32)


def _ink(colour: NDArray) -> list[float]:
    return colour.tolist()


@cache
def _noise_tile(roughness: int) -> NDArray:
    """Seamless noise whose spectrum falls as a power of the frequency, as nature's does."""
    frequencies = np.fft.fftfreq(_TEXTURE_SIDE)
    radius = np.hypot(*np.meshgrid(frequencies, frequencies)).clip(min=0.01)
    white = np.random.default_rng(roughness).normal(size=radius.shape)
    tile = np.fft.ifft2(np.fft.fft2(white) * radius ** (-1.5 + 0.3 * roughness)).real
    return ((tile - tile.mean()) / tile.std()).astype(np.float32)
