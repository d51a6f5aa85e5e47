"""The classifier as a LightningModule."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRSchedulerConfig
from torch import Tensor

from fediod.lightning_modules.classifier.networks import NETWORKS
from fediod.lightning_modules.optimization import Optimization


class Classifier(LightningModule):
    """Classifies square images [channels, side, side] with values from 0 to 1.

    Args:
        class_names: One name for each class index.
        network: `tanh_cnn`, `linear`, `mlp`, `pfl_cnn` or `opacus_cnn`.
    """

    independent_records = True

    def __init__(
        self,
        class_names: Sequence[str],
        *,
        channels: int = 1,
        side: int = 28,
        network: str = "tanh_cnn",
        optimization: Optimization | None = None,
    ) -> None:
        super().__init__()
        if network not in NETWORKS:
            raise ValueError(f"Unknown network {network!r}: choose {', '.join(NETWORKS)}.")
        class_names = list(class_names)
        self.save_hyperparameters(ignore=["optimization"], logger=False)
        self.class_names = class_names
        self.optimization = optimization or Optimization()
        self.network = NETWORKS[network]((channels, side, side), len(class_names))
        self._typical_pixel = 0.125 if channels == 1 else 0.5  # strokes on black, or photos
        self.to(memory_format=torch.channels_last)  # pooling is several times faster in it

    def forward(self, images: Tensor) -> Tensor:
        return self.network(4 * (images - self._typical_pixel))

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
