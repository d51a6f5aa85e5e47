"""A user's own photos and labels."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch.utils.data import DataLoader

from fediod.datamodules.augmentation import Augmentation, Example
from fediod.datamodules.detection import DetectionDataModule, DetectionDataset, scale_labels
from fediod.datamodules.images import read_reduced
from fediod.datamodules.layout import Layout
from fediod.datamodules.survey import Record, Survey


@dataclass(frozen=True)
class LabelledPhoto:
    path: Path
    fingerprint: str  # so that a changed file isn't served from the cache
    labels: tuple[tuple[float, ...], ...]  # a class, then a box in the photo's own pixels
    size: int  # the long side that is needed

    @classmethod
    def of(cls, record: Record, class_names: Sequence[str], size: int) -> "LabelledPhoto":
        labels = tuple((class_names.index(str(each.name)), *each.box) for each in record.boxes)
        return cls(record.entry.image.resolve(), record.fingerprint, labels, size)

    def read(self) -> Example:
        pixels, scale = read_reduced(self.path, self.size)
        return pixels, scale_labels(torch.tensor(self.labels).reshape(-1, 6), scale)


class FolderData(DetectionDataModule):
    """Photos labelled in roLabelImg XML, VOC XML, DOTA or YOLO-OBB. Every file is checked at once.

    Args:
        root: Their folder. Those within it are splits (`train`, `val`, `test`) or sites.
        class_names: The classes and their order; by default, those that the files name.
        labels: A pattern for the paths of the label files, if a photo has several.
        val_share: The share of the photos that validate, if there is no `val` or `test` folder.
        test_share: The same for testing. Both kinds count as public.
    """

    def __init__(
        self,
        root: str | None = None,
        *,
        class_names: Sequence[str] | None = None,
        labels: str = "*",
        val_share: float = 0.1,
        test_share: float = 0.2,
        batch_size: int = 8,
        image_size: int = 512,
        augmentation: Augmentation | None = None,
    ) -> None:
        super().__init__(batch_size, image_size, augmentation)
        self._survey = Survey(Layout(root, labels, val_share, test_share), class_names)
        self._survey.check()
        for note in self._survey.notes():
            warnings.warn(note, stacklevel=2)
        self.class_names, self.sites = self._survey.class_names, self._survey.layout.sites

    def sources(self, split: str) -> list[LabelledPhoto]:
        records = self._survey.split(split)
        return [LabelledPhoto.of(record, self.class_names, self.image_size) for record in records]

    def load(self, split: str) -> DetectionDataset:
        dataset = replace(super().load(split), square=True)
        if split != "train" or not self.sites:
            return dataset
        sites = (self._survey.layout.site_of(record.entry) for record in self._survey.split(split))
        return replace(dataset, owners=[self.sites.index(site) for site in sites])

    def train_dataloader(self) -> DataLoader:
        if not self._survey.split("train"):
            raise ValueError(
                f"{self._survey.layout.root} has no image to train on: all of them validate or "
                "test. Add others, or lower data.val_share and data.test_share."
            )
        return super().train_dataloader()
