"""Fixed features of a set of images, computed once and then kept in memory and on disk."""

import hashlib
import warnings
from pathlib import Path
from typing import Protocol

import numpy as np
import pooch
import torch
from boltons.fileutils import atomic_save
from cachetools import LRUCache, cached
from filelock import FileLock
from torch import Tensor
from tqdm import tqdm

_MEMORY_BYTES = 4 * 2**30
_BATCH = 256


class Extractor(Protocol):
    count: int

    def __call__(self, images: Tensor) -> Tensor:
        """Features [n, count] of images from 0 to 1."""

    def fingerprint(self) -> str:
        """Changes whenever the features would."""


def cached_features(images: Tensor, extractor: Extractor, device: torch.device) -> Tensor:
    """Features [n, count] of uint8 images, on the CPU. Callers share them: don't write to them."""
    digest = hashlib.sha256(f"{extractor.fingerprint()} {device.type} {images.shape}".encode())
    digest.update(images.contiguous().numpy().data)
    path = Path(pooch.os_cache("fediod"), "features", f"{digest.hexdigest()}.npy")
    return _load_or_compute(path, images, extractor, device)


@cached(LRUCache(_MEMORY_BYTES, getsizeof=lambda kept: kept.nbytes), key=lambda path, *_: path)
def _load_or_compute(
    path: Path, images: Tensor, extractor: Extractor, device: torch.device
) -> Tensor:
    features = None
    try:
        path.parent.mkdir(0o700, parents=True, exist_ok=True)  # as private as the images
        with FileLock(path.with_suffix(".lock")):  # parallel jobs wait for the first
            if (features := _read(path)) is None:
                features = _compute(images, extractor, device)
                with atomic_save(str(path), overwrite_part=True) as file:
                    np.save(file, features.numpy())
    except OSError as error:
        warnings.warn(f"Features can't be kept in {path.parent}: {error}", stacklevel=1)
    return _compute(images, extractor, device) if features is None else features


def _read(path: Path) -> Tensor | None:
    try:
        return torch.from_numpy(np.load(path))
    except (FileNotFoundError, EOFError, ValueError):
        return None


def _compute(images: Tensor, extractor: Extractor, device: torch.device) -> Tensor:
    features = torch.empty(len(images), extractor.count)
    for start in tqdm(
        range(0, len(images), _BATCH), "Features", leave=False, delay=2, disable=None
    ):
        rows = slice(start, start + _BATCH)
        features[rows] = extractor(images[rows].to(device) / 255)
    return features
