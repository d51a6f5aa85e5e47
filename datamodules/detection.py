"""Images with rotated boxes, as tensors for the detector."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from cachetools import LRUCache, cached
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import Dataset

from fediod.datamodules.augmentation import Augmentation, Example, turn
from fediod.datamodules.base import SplitDataModule
from fediod.datamodules.images import fit_image, pad_to_cells, pad_to_square

_CACHE_BYTES = 4 * 2**30


class Source(Protocol):
    """Where one example comes from. Sources that compare equal give the same example."""

    def read(self) -> Example: ...


@cached(LRUCache(_CACHE_BYTES, getsizeof=lambda example: example[0].nbytes))
def load_example(source: Source, image_size: int) -> Example:
    """An example at the model's size. The cache serves every epoch, and every job of a sweep."""
    pixels, labels = source.read()
    pixels, scale = fit_image(pixels, image_size)
    return pixels, scale_labels(labels, scale)


def scale_labels(labels: Tensor, scale: float) -> Tensor:
    """Labels [n, 6] or detections [n, 7], on an image that is `scale` times as large."""
    return torch.cat([labels[:, :1], labels[:, 1:5] * scale, labels[:, 5:]], dim=1)


@dataclass(frozen=True)
class DetectionDataset(Dataset[tuple[Tensor, Tensor]]):
    sources: Sequence[Source]
    image_size: int
    augmentation: Augmentation | None = None
    # For images of mixed shapes. Padding to a batch's largest would let one record change the
    # gradients of the others.
    square: bool = False
    owners: Sequence[int] | None = None  # the index of each record's site
    degrees: float = 0.0  # by which every image is turned, at its own scale

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, index: int) -> tuple[Tensor, Tensor]:
        pixels, labels = load_example(self.sources[index], self.image_size)
        example = (pad_to_square(pixels) if self.square else pixels), labels
        if self.augmentation:
            # Torch's generator is the one that Lightning and the federation seed.
            rng = np.random.default_rng(int(torch.randint(2**62, ())))
            example = self.augmentation(example, rng)
        pixels, labels = example
        if self.degrees:
            pixels, labels = turn(example, self.degrees)
            pixels = pad_to_cells(pixels)
        return torch.tensor(pixels).permute(2, 0, 1), labels.clone()

    @property
    def targets(self) -> list[int]:
        """The highest class in each image (-1 for none), for partitions by label."""
        labels = (load_example(source, self.image_size)[1] for source in self.sources)
        return [int(max(objects[:, 0].tolist(), default=-1)) for objects in labels]


def collate_detections(records: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """Images [batch, 3, height, width], and labels [batch, objects, 6] padded with -1."""
    images = torch.stack([image.permute(1, 2, 0) for image, _ in records]).permute(0, 3, 1, 2)
    return images, pad_sequence([labels for _, labels in records], True, padding_value=-1)


collate_detections.independent_records = True  # type: ignore[attr-defined]


class DetectionDataModule(SplitDataModule):
    collate = staticmethod(collate_detections)
    test_turn = 0.0  # degrees, to see how a model does on angles that the data lacks

    def __init__(self, batch_size: int, image_size: int, augmentation: Augmentation | None):
        super().__init__(batch_size)
        if not 64 <= image_size <= 4096:
            raise ValueError(f"image_size must be from 64 to 4096, not {image_size}.")
        self.image_size, self.augmentation = image_size, augmentation

    def sources(self, split: str) -> Sequence[Source]:
        raise NotImplementedError

    def load(self, split: str) -> DetectionDataset:
        augmentation = self.augmentation if split == "train" else None
        degrees = self.test_turn if split == "test" else 0.0
        return DetectionDataset(self.sources(split), self.image_size, augmentation, degrees=degrees)
