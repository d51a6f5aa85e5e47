"""What every built-in data set offers."""

from collections.abc import Callable
from typing import Any

from lightning import LightningDataModule
from torch.utils.data import DataLoader, Dataset

SPLITS = ("train", "val", "test")


class SplitDataModule(LightningDataModule):
    """Three splits: `train` goes to the clients; `val` and `test` are the server's, and public."""

    class_names: tuple[str, ...]
    collate: Callable[[list[Any]], Any] | None = None
    evaluation_batch_size = 16

    def __init__(self, batch_size: int) -> None:
        super().__init__()
        if batch_size < 1:
            raise ValueError(f"batch_size must be at least 1, not {batch_size}.")
        self.batch_size = batch_size
        self.splits: dict[str, Dataset] = {}

    def load(self, split: str) -> Dataset:
        raise NotImplementedError

    def setup(self, stage: str) -> None:
        self.splits = self.splits or {split: self.load(split) for split in SPLITS}

    def train_dataloader(self) -> DataLoader:
        return DataLoader(self.splits["train"], self.batch_size, True, collate_fn=self.collate)

    def val_dataloader(self) -> DataLoader:
        return DataLoader(self.splits["val"], self.evaluation_batch_size, collate_fn=self.collate)

    def test_dataloader(self) -> DataLoader:
        return DataLoader(self.splits["test"], self.evaluation_batch_size, collate_fn=self.collate)
