"""The classifier as a LightningModule."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from fediod.lightning_modules.classifier.backbone import Backbone
from fediod.lightning_modules.classifier.features import FixedFeatures
from fediod.lightning_modules.classifier.networks import FLAT_NETWORKS, NETWORKS
from fediod.lightning_modules.classifier.scattering import Scattering
from fediod.lightning_modules.optimization import Optimization


class Classifier(LightningModule):
    """Classifies square images [batch, channels, side, side] with values from 0 to 1.

    With `features`, it also takes them ready-made, as [batch, count], in place of the images.

    Args:
        class_names: One name for each class index.
        network: What trains: `tanh_cnn`, `linear`, `mlp`, `pfl_cnn` or `opacus_cnn`. By default
            `tanh_cnn` on pixels, and `linear` on features.
        features: What the network sees in place of pixels: `scattering`, or a timm model as `NAME`
            or `NAME@SIDE`. Several, joined by `+`, are laid side by side.
        deskew: Before scattering, stand the strokes upright. For bright writing on black.
        pretrained: Whether to download the timm model's public weights.
    """

    independent_records = True

    def __init__(
        self,
        class_names: Sequence[str],
        *,
        channels: int = 1,
        side: int = 28,
        network: str | None = None,
        features: str | None = None,
        deskew: bool = False,
        pretrained: bool = True,
        optimization: Optimization | None = None,
    ) -> None:
        super().__init__()
        network = network or ("linear" if features else "tanh_cnn")
        if network not in NETWORKS:
            raise ValueError(f"Unknown network {network!r}: choose {', '.join(NETWORKS)}.")
        if features and network not in FLAT_NETWORKS:
            raise ValueError(f"{network} needs pixels: choose {' or '.join(FLAT_NETWORKS)}.")
        choices = features.split("+") if features else []
        if deskew and "scattering" not in choices:
            raise ValueError("deskew needs features=scattering.")
        class_names = list(class_names)
        self.save_hyperparameters(ignore=["pretrained", "optimization"], logger=False)
        self.class_names = class_names
        self.optimization = optimization or Optimization()

        self.features = [
            FixedFeatures(
                Scattering(channels, side, deskew)
                if choice == "scattering"
                else Backbone(choice, pretrained)
            )
            for choice in choices
        ]
        inputs = (sum(part.count for part in self.features),) if choices else (channels, side, side)
        self.network = NETWORKS[network](inputs, len(class_names))
        self._typical_pixel = 0.125 if channels == 1 else 0.5  # strokes on black, or photos
        self.to(memory_format=torch.channels_last)  # pooling is several times faster in it

    def forward(self, inputs: Tensor) -> Tensor:
        if not self.features:
            return self.network(4 * (inputs - self._typical_pixel))
        if inputs.ndim > 2:
            inputs = torch.cat([part(inputs) for part in self.features], dim=1).to(self.dtype)
        return self.network(inputs)

    def training_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        images, labels = batch
        loss = F.cross_entropy(self(images), labels)
        self.log("train/loss", loss)
        return loss

    def validation_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> None:
        self._score("val", *batch)

    def test_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> None:
        self._score("test", *batch)

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return self.optimization.configure(self)

    def _score(self, stage: str, images: Tensor, labels: Tensor) -> None:
        accuracy = (self(images).argmax(1) == labels).float().mean()
        self.log(f"{stage}/accuracy", accuracy, batch_size=len(labels))
