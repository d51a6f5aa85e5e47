"""FEMNIST (Caldas et al., 2018, from NIST's Special Database 19): characters, by writer."""

import hashlib
import string
import zlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow.parquet
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import TensorDataset

from fediod.datamodules.parquet import FILES, ParquetData, read_images, unreadable_as_error

_HELD_OUT = 10  # one image in so many tests, and another validates


@dataclass(frozen=True)
class _Handwriting:
    images: Tensor
    labels: Tensor
    owners: NDArray
    rows: dict[str, NDArray]  # of each split


class FemnistData(ParquetData):
    """Images [1, 28, 28] from 0 to 1, bright on black as MNIST's are. A writer is a site.

    A tenth of each writer's images test and a tenth validate, whatever the seed and `writers`.

    Args:
        root: The folder of the `.parquet` file; without it, that is downloaded.
        writers: How many to read. A larger number keeps the writers of a smaller one.
    """

    repository = "flwrlabs/femnist"
    revision = "df739a2b09df2b5cc1ec93107659b9a9a8566487"
    folder = "data"
    files = (FILES["train"],)
    checksum = "sha256:cdb389c8d41d5facab79a4a8d452724c30d9c629a1c1e0b1e9ae9de2c633522b"
    columns = ("image", "character")
    side = 28
    class_names = tuple(string.digits + string.ascii_uppercase + string.ascii_lowercase)

    def __init__(
        self, *, root: str | None = None, batch_size: int = 32, writers: int = 200
    ) -> None:
        super().__init__(root=root, batch_size=batch_size)
        if writers < 1:
            raise ValueError(f"writers must be at least 1, not {writers}.")
        self.writers = writers

    def load(self, split: str) -> TensorDataset:
        path = (self.root / FILES["train"]).resolve()
        writing = _read_writers(path, path.stat().st_mtime_ns, self.writers)
        self.check_labels(writing.labels, path)
        rows = writing.rows[split]
        if not len(rows):
            raise ValueError(f"{self.writers} writers have too few images for a {split} split.")
        dataset = self.as_dataset(writing.images[rows], writing.labels[rows])
        vars(dataset).update(owners=writing.owners[rows], targets=dataset.tensors[1])
        return dataset


@lru_cache(maxsize=1)
def _read_writers(path: Path, modified: int, writers: int) -> _Handwriting:
    """Cached for the jobs of a sweep, until the file is modified."""
    with unreadable_as_error(path):
        ids = pyarrow.parquet.read_table(path, columns=["writer_id"])["writer_id"].to_pylist()
        # The file lists writers of one kind together, and the order of a hash mixes them.
        order = sorted(set(ids), key=lambda name: hashlib.sha256(str(name).encode()).digest())
    if writers > len(order):
        raise ValueError(f"data.writers is {writers}, but {path} holds {len(order)} writers.")
    rank = {name: index for index, name in enumerate(order)}
    owners = np.array([rank[name] for name in ids])
    wanted = owners < writers
    images, labels = read_images(path, FemnistData.columns, FemnistData.side, 1, wanted)
    owners = owners[wanted]
    return _Handwriting(images.bitwise_not_(), labels, owners, _split(images.numpy(), owners))


def _split(images: NDArray, owners: NDArray) -> dict[str, NDArray]:
    """A writer's images take turns in the order of their checksums, which no seed changes."""
    checksums = np.array([zlib.crc32(image.tobytes()) for image in images])
    rows = np.lexsort((checksums, owners))
    turn = (np.arange(len(rows)) - np.searchsorted(owners[rows], owners[rows])) % _HELD_OUT
    val, test = turn == _HELD_OUT - 2, turn == _HELD_OUT - 1
    return {"train": rows[~(val | test)], "val": rows[val], "test": rows[test]}
