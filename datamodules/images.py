"""Reading photos, and scaling them to a model's size."""

from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
PADDING = (114, 114, 114)
_COARSEST_STRIDE = 32


def read_image(path: Path) -> NDArray:
    """8-bit RGB pixels [height, width, 3], turned upright as the EXIF data asks."""
    try:
        pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR_RGB)
    except cv2.error as error:
        raise ValueError(f"{path} is empty, or has more than 2^30 pixels.") from error
    if pixels is None:
        raise ValueError(f"{path} is not a readable image.")
    return pixels


def fit_image(pixels: NDArray, size: int) -> tuple[NDArray, float]:
    """Scale the long side to `size`, and pad right and below to whole cells. Also the scale."""
    scale = size / max(pixels.shape[:2])
    height, width = (max(round(side * scale), 1) for side in pixels.shape[:2])
    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    pixels = cv2.resize(pixels, (width, height), interpolation=method)
    below, right = -height % _COARSEST_STRIDE, -width % _COARSEST_STRIDE
    return cv2.copyMakeBorder(pixels, 0, below, 0, right, cv2.BORDER_CONSTANT, value=PADDING), scale
