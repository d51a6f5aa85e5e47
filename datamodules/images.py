"""Reading photos, and scaling them to a model's size."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image
from tqdm.contrib.concurrent import thread_map

Item = TypeVar("Item")
Result = TypeVar("Result")

IMAGE_SUFFIXES = frozenset({".bmp", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"})
PADDING = (114, 114, 114)
MAX_MEGAPIXELS = 160
_COARSEST_STRIDE = 32
MAX_THREADS = 8
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")
_UNREAD_MODES = {"F": "floating-point", "I": "signed or 32-bit"}
_DECODE_FLAGS = {
    1: cv2.IMREAD_COLOR,
    2: cv2.IMREAD_REDUCED_COLOR_2,
    4: cv2.IMREAD_REDUCED_COLOR_4,
    8: cv2.IMREAD_REDUCED_COLOR_8,
}

warnings.simplefilter("ignore", Image.DecompressionBombWarning)  # MAX_MEGAPIXELS is the limit


@dataclass(frozen=True)
class Header:
    size: tuple[int, int]  # width and height, once upright
    orientation: int  # EXIF's: 1 is upright as stored, and 5 to 8 swap the sides
    is_jpeg: bool


def read_header(path: Path) -> Header:
    """What a photo says of itself. No pixel is decoded, so an absurd size costs nothing."""
    too_large = f"{path}: it has more than the limit of {MAX_MEGAPIXELS} megapixels."
    try:
        with Image.open(path, formats=_FORMATS) as image:
            (width, height), kind, mode = image.size, image.format, image.mode
            # Only EXIF counts, as in OpenCV. PNG's own reader would decode the whole image first.
            image.info = {key: value for key, value in image.info.items() if key == "exif"}
            orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
    except Image.DecompressionBombError as error:
        raise ValueError(too_large) from error
    except (OSError, SyntaxError, ValueError) as error:
        cause = getattr(error, "strerror", None) or "it is not a readable image"
        raise ValueError(f"{path}: {cause}.") from error
    if width * height > MAX_MEGAPIXELS * 1e6:
        raise ValueError(too_large)
    if mode in _UNREAD_MODES:
        raise ValueError(
            f"{path}: its pixels are {_UNREAD_MODES[mode]}: save it with 8 or 16 bits."
        )
    orientation = orientation if orientation in range(1, 9) else 1
    swapped = orientation > 4 and kind != "TIFF"  # Pillow gives a TIFF's size upright
    return Header(
        (height, width) if swapped else (width, height), orientation, kind in ("JPEG", "MPO")
    )


def read_image(path: Path) -> NDArray:
    """8-bit RGB pixels [height, width, 3], turned upright as the EXIF data asks."""
    read_header(path)
    return _decode(path, 1)


def read_reduced(path: Path, size: int) -> tuple[NDArray, float]:
    """Enough pixels to scale down to a long side of `size`, and their scale against the photo's.

    A JPEG decodes faster at a half, a quarter or an eighth of its size. Twice `size` is kept, so
    that the result hardly differs from that of the full photo.
    """
    header = read_header(path)
    spare = max(min(max(header.size) / (2 * size), min(header.size)), 1)
    reduction = max(factor for factor in _DECODE_FLAGS if factor <= spare)
    scale = 1 / reduction
    if header.is_jpeg:
        return _decode(path, reduction), scale
    # For other formats, OpenCV's own reduction skips pixels where it should average them.
    return cv2.resize(_decode(path, 1), None, None, scale, scale, cv2.INTER_AREA), scale


def _decode(path: Path, reduction: int) -> NDArray:
    try:
        pixels = cv2.imdecode(np.fromfile(path, np.uint8), _DECODE_FLAGS[reduction])
    except cv2.error as error:
        raise ValueError(f"{path}: OpenCV can't decode it ({error.err}).") from error
    if pixels is None:
        raise ValueError(f"{path}: the image is damaged or cut short.")
    return cv2.cvtColor(pixels, cv2.COLOR_BGR2RGB, pixels)


def map_photos(
    work: Callable[[Item], Result], photos: Sequence[Item], title: str, unit: str = "image"
) -> list[Result]:
    """With a progress bar, and a few at a time: decoding and torch release the interpreter."""
    cores = torch.get_num_threads()
    threads = max(min(cores, MAX_THREADS, len(photos)), 1)
    torch.set_num_threads(cores // threads)  # or each thread would start one for every core
    try:
        return thread_map(work, photos, max_workers=threads, desc=title, unit=unit, disable=None)
    finally:
        torch.set_num_threads(cores)


def fit_image(pixels: NDArray, size: int) -> tuple[NDArray, float]:
    """Scale the long side to `size`, and pad right and below to whole cells. Also the scale."""
    scale = size / max(pixels.shape[:2])
    height, width = (max(round(side * scale), 1) for side in pixels.shape[:2])
    method = cv2.INTER_AREA if scale < 1 else cv2.INTER_LINEAR
    pixels = cv2.resize(pixels, (width, height), interpolation=method)
    return pad_to_cells(pixels), scale


def square_side(size: int) -> int:
    """The side of the square that holds any image fitted to `size`."""
    return size + -size % _COARSEST_STRIDE


def pad_to_cells(pixels: NDArray) -> NDArray:
    return _pad(pixels, _COARSEST_STRIDE)


def pad_to_square(pixels: NDArray) -> NDArray:
    return _pad(pixels, max(pixels.shape[:2]))


def _pad(pixels: NDArray, multiple: int) -> NDArray:
    below, right = (-side % multiple for side in pixels.shape[:2])
    return cv2.copyMakeBorder(pixels, 0, below, 0, right, cv2.BORDER_CONSTANT, value=PADDING)
