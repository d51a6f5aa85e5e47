"""Labelled images in the Parquet files of the Hugging Face hub."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import pooch
import pyarrow
import pyarrow.parquet
import torch
from numpy.typing import NDArray
from torch import Tensor

from fediod.datamodules.classification import ClassificationData
from fediod.datamodules.download import download

HUB = "https://huggingface.co/"
FILES = {file: f"{file}-00000-of-00001.parquet" for file in ("train", "test")}


class ParquetData(ClassificationData):
    """A subclass says where on the hub its files lie, and what they hold.

    Args:
        root: The folder of the two `.parquet` files; without it, they are downloaded.
    """

    repository: str
    revision: str
    folder: str
    columns: tuple[str, str]  # of the images and of the labels
    side: int
    files = tuple(FILES.values())
    checksum: str | None = None  # of a data set's only file

    def __init__(
        self, *, root: str | None = None, batch_size: int = 32, train_images: int | None = None
    ) -> None:
        super().__init__(batch_size, train_images)
        self._download = root is None
        self.root = Path(root or pooch.os_cache("fediod") / self.repository).expanduser()

    def prepare_data(self) -> None:
        for name in self.files:
            if (self.root / name).is_file():
                continue
            if not self._download:
                raise FileNotFoundError(
                    f"{self.root} lacks {name} of {self.repository}. Check data.root."
                )
            self._fetch(name)

    def read(self, file: str) -> tuple[Tensor, Tensor]:
        path = (self.root / FILES[file]).resolve()
        images, labels = _read_parquet(path, path.stat().st_mtime_ns, self.columns, self.side)
        self.check_labels(labels, path)
        return images, labels

    def check_labels(self, labels: Tensor, path: Path) -> None:
        if labels.min() < 0 or labels.max() >= len(self.class_names):
            raise ValueError(f"{path} has labels outside 0 to {len(self.class_names) - 1}.")

    def _fetch(self, name: str) -> None:
        # The revision pins the content. Parquet's index comes last, so a cut file doesn't open.
        url = f"{HUB}datasets/{self.repository}/resolve/{self.revision}/{self.folder}/{name}"
        download(url, self.checksum, path := self.root / name)
        try:
            pyarrow.parquet.read_metadata(path)
        except (pyarrow.ArrowException, OSError) as error:
            path.unlink()
            raise ValueError(f"The download from {url} is damaged ({error}).") from error


@lru_cache(maxsize=len(FILES))
def _read_parquet(
    path: Path, modified: int, columns: tuple[str, str], side: int
) -> tuple[Tensor, Tensor]:
    """Cached for the jobs of a sweep, until the file is modified."""
    return read_images(path, columns, side, channels=3)


def read_images(
    path: Path, columns: tuple[str, str], side: int, channels: int, wanted: NDArray | None = None
) -> tuple[Tensor, Tensor]:
    """The uint8 images and the labels of all rows, or of those that the mask `wanted` picks."""
    mode = cv2.IMREAD_GRAYSCALE if channels == 1 else cv2.IMREAD_COLOR_RGB
    with unreadable_as_error(path), pyarrow.parquet.ParquetFile(path) as file:
        if not file.metadata.num_rows:
            raise ValueError("it has no rows")
        wanted = np.ones(file.metadata.num_rows, bool) if wanted is None else wanted
        numbers = np.flatnonzero(wanted)
        images, start = np.empty((len(numbers), side, side, channels), np.uint8), 0
        labels: list[int] = []
        for batch in file.iter_batches(4096, columns=columns):  # never the whole file at once
            kept, start = batch.filter(wanted[start : start + len(batch)]), start + len(batch)
            for at, cell in enumerate(kept[columns[0]].to_pylist(), len(labels)):
                image = cv2.imdecode(np.frombuffer(cell["bytes"], np.uint8), mode)
                if image is None or image.shape[:2] != (side, side):
                    raise ValueError(f"row {numbers[at]} holds no image of {side} x {side} pixels")
                images[at] = image.reshape(side, side, channels)
            labels += kept[columns[1]].to_pylist()
        return torch.from_numpy(images).permute(0, 3, 1, 2), torch.tensor(labels)


@contextmanager
def unreadable_as_error(path: Path) -> Iterator[None]:
    try:
        yield
    except (pyarrow.ArrowException, cv2.error, OSError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a Parquet file of labelled images: {error}") from error
