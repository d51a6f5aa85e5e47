"""From photo files to boxes in their own pixels, in small batches on all cores."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from boltons.iterutils import bucketize, chunked
from numpy.typing import NDArray
from torch import Tensor
from tqdm import tqdm

from fediod.datamodules.detection import scale_labels
from fediod.datamodules.images import fit_image, map_photos, read_header, read_reduced
from fediod.lightning_modules.detector.module import Detector


@dataclass(frozen=True)
class Photo:
    path: Path
    size: tuple[int, int]  # its own width and height
    pixels: NDArray  # as decoded, at `scale` times that size
    scale: float
    fitted: NDArray  # the model's input, at `fitted_scale` times that size
    fitted_scale: float


def detect_in_photos(
    detector: Detector,
    paths: Sequence[Path],
    min_score: float,
    on_found: Callable[[Photo, Tensor], None],
    *,
    batch_size: int = 4,
) -> None:
    """Several threads call `on_found` with a photo and its detections [n, 7].

    A file that can't be read gets a warning, and no call.
    """

    def detect(batch: list[Path]) -> None:
        photos = [photo for path in batch if (photo := _read(path, detector.image_size))]
        for alike in bucketize(photos, lambda photo: photo.fitted.shape).values():
            images = torch.from_numpy(np.stack([photo.fitted for photo in alike]))
            images = images.permute(0, 3, 1, 2).to(detector.device)
            found = detector.detect(images, min_score)
            for photo, detections in zip(alike, found, strict=True):
                on_found(photo, _on_photo(detections.cpu(), photo))

    map_photos(detect, chunked(paths, batch_size), "Predicting", unit="batch")


def _read(path: Path, image_size: int) -> Photo | None:
    try:
        size = read_header(path).size
        pixels, scale = read_reduced(path, image_size)
    except (ValueError, OSError) as error:
        tqdm.write(f"warning: {error}", file=sys.stderr)
        return None
    fitted, shrink = fit_image(pixels, image_size)
    return Photo(path, size, pixels, scale, fitted, scale * shrink)


def _on_photo(detections: Tensor, photo: Photo) -> Tensor:
    """In the photo's own pixels, without any that lie on the padding."""
    detections = scale_labels(detections, 1 / photo.fitted_scale)
    centres = detections[:, 1:3]
    return detections[((centres >= 0) & (centres <= torch.tensor(photo.size))).all(1)]
