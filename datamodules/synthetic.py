"""Drawn scenes as a data set."""

from dataclasses import dataclass

import numpy as np

from fediod.datamodules.augmentation import Augmentation, Example
from fediod.datamodules.base import SPLITS
from fediod.datamodules.detection import DetectionDataModule
from fediod.datamodules.scenes.scene import draw_scene
from fediod.datamodules.scenes.styles import STYLES


@dataclass(frozen=True)
class Scene:
    style: str
    split: str
    index: int

    def read(self) -> Example:
        rng = np.random.default_rng([self.index, SPLITS.index(self.split), *self.style.encode()])
        return draw_scene(STYLES[self.style], rng)


class SyntheticData(DetectionDataModule):
    """Scenes in the `sites` or `public` style. A scene depends only on style, split and index."""

    class_names = ("insulator", "defect")

    def __init__(
        self,
        *,
        style: str = "sites",
        train_images: int = 10_000,
        val_images: int = 150,
        test_images: int = 400,
        batch_size: int = 8,
        image_size: int = 384,
        augmentation: Augmentation | None = None,
    ) -> None:
        super().__init__(batch_size, image_size, augmentation)
        if style not in STYLES:
            raise ValueError(f"Unknown scene style {style!r}: choose {' or '.join(STYLES)}.")
        self.style = style
        self.counts = dict(zip(SPLITS, (train_images, val_images, test_images), strict=True))
        if min(self.counts.values()) < 1:
            raise ValueError(f"Every split needs at least one image, not {self.counts}.")

    def sources(self, split: str) -> list[Scene]:
        return [Scene(self.style, split, index) for index in range(self.counts[split])]
