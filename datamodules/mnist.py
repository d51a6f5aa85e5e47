"""MNIST (LeCun and Cortes)."""

import gzip
import zlib
from functools import lru_cache
from pathlib import Path

import numpy as np
import pooch
import torch
from torch import Tensor

from fediod.datamodules.classification import ClassificationData
from fediod.datamodules.download import download

MIRROR = "https://ossci-datasets.s3.amazonaws.com/mnist/"
CHECKSUMS = {
    "train-images-idx3-ubyte.gz": "md5:f68b3c2dcbeaaa9fbdd348bbdeb94873",
    "train-labels-idx1-ubyte.gz": "md5:d53e105ee54ea40749a09fcbcd1e9432",
    "t10k-images-idx3-ubyte.gz": "md5:9fb629c4189551a2d022fa330f9573f3",
    "t10k-labels-idx1-ubyte.gz": "md5:ec29112dd5afa0611ce80d1b7f02629c",
}


class MnistData(ClassificationData):
    """Images [1, 28, 28] from 0 to 1. The last twelfth of the training file is for validation.

    Args:
        root: The folder of the four `.gz` files; without it, they are downloaded.
    """

    class_names = tuple("0123456789")
    validation_share = 1 / 12

    def __init__(
        self, *, root: str | None = None, batch_size: int = 32, train_images: int | None = None
    ) -> None:
        super().__init__(batch_size, train_images)
        self._download = root is None
        self.root = Path(root or pooch.os_cache("fediod") / "mnist").expanduser()

    def prepare_data(self) -> None:
        for name, checksum in CHECKSUMS.items():
            if self._download:
                download(MIRROR + name, checksum, self.root / name)
            elif not (self.root / name).is_file():
                raise FileNotFoundError(f"{self.root} lacks MNIST's {name}. Check data.root.")

    def read(self, file: str) -> tuple[Tensor, Tensor]:
        prefix = "t10k" if file == "test" else "train"
        paths = (self.root / f"{prefix}-{kind}-ubyte.gz" for kind in ("images-idx3", "labels-idx1"))
        images, labels = (_read_idx(path.resolve(), path.stat().st_mtime_ns) for path in paths)
        return images[:, None], labels


@lru_cache(maxsize=len(CHECKSUMS))
def _read_idx(path: Path, modified: int) -> Tensor:
    """Cached for the jobs of a sweep, until the file is modified."""
    try:
        content = gzip.decompress(path.read_bytes())
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        return torch.tensor(
            np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape)
        )
    except (OSError, EOFError, IndexError, ValueError, zlib.error) as error:
        raise ValueError(f"{path} is not a gzipped IDX file: {error}") from error
