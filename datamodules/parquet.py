"""Labelled images in the Parquet files of the Hugging Face hub."""

from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
import pooch
import pyarrow
import pyarrow.parquet
import torch
from torch import Tensor

from fediod.datamodules.classification import ClassificationData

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

    def __init__(
        self, *, root: str | None = None, batch_size: int = 32, train_images: int | None = None
    ) -> None:
        super().__init__(batch_size, train_images)
        self._download = root is None
        self.root = Path(root or pooch.os_cache("fediod") / self.repository).expanduser()

    def prepare_data(self) -> None:
        for name in FILES.values():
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
        if labels.min() < 0 or labels.max() >= len(self.class_names):
            raise ValueError(f"{path} has labels outside 0 to {len(self.class_names) - 1}.")
        return images, labels

    def _fetch(self, name: str) -> None:
        # The revision pins the content. Parquet's index comes last, so a cut file doesn't open.
        url = f"{HUB}datasets/{self.repository}/resolve/{self.revision}/{self.folder}/{name}"
        path = Path(pooch.retrieve(url, None, name, self.root, progressbar=True))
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
    try:
        table = pyarrow.parquet.read_table(path)
        cells, labels = (table[column].to_pylist() for column in columns)
        encoded = (np.frombuffer(cell["bytes"], np.uint8) for cell in cells)
        images = [cv2.imdecode(content, cv2.IMREAD_COLOR_RGB) for content in encoded]
        for row, image in enumerate(images):
            if image is None or image.shape[:2] != (side, side):
                raise ValueError(f"row {row} holds no image of {side} x {side} pixels")
        return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2), torch.tensor(labels)  # type: ignore[arg-type]
    except (pyarrow.ArrowException, cv2.error, OSError, KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is not a Parquet file of labelled images: {error}") from error
