"""Images with one label each, from a training file and a test file."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

from fediod.datamodules.base import SplitDataModule
from fediod.datamodules.feature_cache import Extractor, cached_features


class ClassificationData(SplitDataModule):
    """Images [channels, side, side] from 0 to 1. The end of the training file is for validation.

    Set `features` to a classifier's before `setup`, and the splits hold those in place of images.

    Args:
        train_images: Train on this many images, from the start of the training file. Those that
            would have validated no longer do, so the whole file leaves no validation split.
    """

    evaluation_batch_size = 500
    validation_share: float
    features: Sequence[Extractor] = ()

    def __init__(self, batch_size: int, train_images: int | None) -> None:
        super().__init__(batch_size)
        if train_images is not None and train_images < 1:
            raise ValueError(f"train_images must be at least 1, not {train_images}.")
        self.train_images = train_images

    def read(self, file: str) -> tuple[Tensor, Tensor]:
        """The `train` or `test` file's uint8 images [n, channels, side, side] and labels [n]."""
        raise NotImplementedError

    def load(self, split: str) -> TensorDataset:
        images, labels = self.read("test" if split == "test" else "train")
        part = slice(None) if split == "test" else self._parts(len(labels))[split]
        return self.as_dataset(images[part], labels[part].long())

    def as_dataset(self, images: Tensor, labels: Tensor) -> TensorDataset:
        if not self.features:
            return TensorDataset(images.float().div_(255), labels)
        device = self.trainer.strategy.root_device if self.trainer else torch.device("cpu")
        parts = [cached_features(images, extractor, device) for extractor in self.features]
        return TensorDataset(torch.cat(parts, dim=1) if parts[1:] else parts[0], labels)

    def val_dataloader(self) -> DataLoader | list[DataLoader]:  # type: ignore[override]
        loader = super().val_dataloader()
        return loader if len(loader) else []

    def _parts(self, count: int) -> dict[str, slice]:
        cut = count - round(count * self.validation_share)
        end = self.train_images or cut
        if end > count:
            raise ValueError(f"train_images is {end}, but the training file holds {count} images.")
        return {"train": slice(end), "val": slice(max(cut, end), None)}
