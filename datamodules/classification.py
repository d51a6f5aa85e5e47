"""Images with one label each, from a training file and a test file."""

from torch import Tensor
from torch.utils.data import DataLoader, TensorDataset

from fediod.datamodules.base import SplitDataModule


class ClassificationData(SplitDataModule):
    """Images [channels, side, side] from 0 to 1. The end of the training file is for validation.

    Args:
        train_images: Train on this many images, from the start of the training file. Those that
            would have validated no longer do, so the whole file leaves no validation split.
    """

    evaluation_batch_size = 500
    validation_share: float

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
        return TensorDataset(images[part] / 255, labels[part].long())

    def val_dataloader(self) -> DataLoader | list[DataLoader]:  # type: ignore[override]
        loader = super().val_dataloader()
        return loader if len(loader) else []

    def _parts(self, count: int) -> dict[str, slice]:
        cut = count - round(count * self.validation_share)
        end = self.train_images or cut
        if end > count:
            raise ValueError(f"train_images is {end}, but the training file holds {count} images.")
        return {"train": slice(end), "val": slice(max(cut, end), None)}
