"""A small convolutional classifier."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor, nn

from fediod.lightning_modules.optimization import Optimization


class Classifier(LightningModule):
    """Classifies square images [channels, side, side] with values from 0 to 1.

    It has no BatchNorm, and its activations are bounded: both suit training with noise.
    """

    independent_records = True

    def __init__(
        self,
        class_names: Sequence[str],
        *,
        channels: int = 1,
        side: int = 28,
        optimization: Optimization | None = None,
    ) -> None:
        super().__init__()
        class_names = list(class_names)
        self.save_hyperparameters(ignore=["optimization"], logger=False)
        self.class_names = class_names
        self.optimization = optimization or Optimization()
        self.features = nn.Sequential(
            nn.Conv2d(channels, 16, 5, stride=2, padding=2),
            nn.Tanh(),
            nn.Conv2d(16, 32, 3, padding=1),
            nn.MaxPool2d(2),
            nn.Tanh(),
            nn.Flatten(),
        )
        self.head = nn.Linear(32 * ((side + 1) // 4) ** 2, len(class_names))
        self.to(memory_format=torch.channels_last)  # pooling is several times faster in it

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features(4 * images - 0.5))

    def training_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        images, labels = batch
        loss = F.cross_entropy(self(images), labels)
        self.log("train/loss", loss)
        return loss

    def validation_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> None:
        self._score("val", *batch)

    def test_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> None:
        self._score("test", *batch)

    def configure_optimizers(self) -> OptimizerLRSchedulerConfig:
        return self.optimization.configure(self)

    def _score(self, stage: str, images: Tensor, labels: Tensor) -> None:
        accuracy = (self(images).argmax(1) == labels).float().mean()
        self.log(f"{stage}/accuracy", accuracy, batch_size=len(labels))
