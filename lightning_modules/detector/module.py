"""The detector as a LightningModule."""

import copy
from collections.abc import Sequence

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from torch import Tensor

from fediod.lightning_modules.detector.attention import ATTENTION
from fediod.lightning_modules.detector.head import Head, Predictions
from fediod.lightning_modules.detector.loss import detection_loss
from fediod.lightning_modules.detector.metrics import USUAL_SCORE_THRESHOLD, DetectionScores
from fediod.lightning_modules.detector.network import (
    STEM_CHANNELS,
    Conv,
    CspBackbone,
    Neck,
    TimmBackbone,
)
from fediod.lightning_modules.optimization import Optimization
from fediod.rotated_boxes.convert import upright
from fediod.rotated_boxes.suppression import nms

_MAX_CANDIDATES = 300
_MIN_VOTE = 0.01  # so that a box is the same at any higher min_score
_NMS_IOU = 0.3  # low, because two guesses at one thin box overlap little


class Detector(LightningModule):
    """YOLOv5 with attention and an angle head.

    A batch is uint8 RGB images [batch, 3, height, width] and labels [batch, objects, 6] of
    (class, box), padded with class -1.

    Args:
        class_names: One name for each class index.
        size: `n` or `s`.
        attention: `cbam`, `se`, `eca` or `none`.
        backbone: A timm model's name, in place of YOLOv5's backbone.
        image_size: The long side, in pixels, that images are scaled to for this model.
        angles: Whether there is an angle head. Without it, the detector learns and is scored on
            the level box around each object, as plain YOLOv5 is.
        angle_smoothing: Spread of the angle labels in degrees; 0 gives the paper's hard labels.
        pretrained: Whether to download the timm backbone's public weights.
    """

    independent_records = True
    score_thresholds: Tensor  # one for each class; every validation sets them

    def __init__(
        self,
        class_names: Sequence[str],
        *,
        size: str = "n",
        attention: str = "cbam",
        backbone: str | None = None,
        image_size: int = 384,
        angles: bool = True,
        angle_smoothing: float = 4.0,
        pretrained: bool = True,
        optimization: Optimization | None = None,
    ) -> None:
        super().__init__()
        if size not in STEM_CHANNELS:
            raise ValueError(f"Unknown size {size!r}: choose {' or '.join(STEM_CHANNELS)}.")
        if attention not in ATTENTION:
            raise ValueError(f"Unknown attention {attention!r}: choose {', '.join(ATTENTION)}.")
        class_names = list(class_names)
        self.save_hyperparameters(ignore=["pretrained", "optimization"], logger=False)
        self.class_names, self.image_size = class_names, image_size
        self.angle_smoothing = angle_smoothing
        self.optimization = optimization or Optimization()

        stem = STEM_CHANNELS[size]
        self.backbone = TimmBackbone(backbone, pretrained) if backbone else CspBackbone(stem)
        self.neck = Neck(self.backbone.channels, stem, attention)
        self.head = Head(self.neck.channels, len(class_names), angles)
        self.to(memory_format=torch.channels_last)
        self.register_buffer(
            "score_thresholds", torch.full([len(class_names)], USUAL_SCORE_THRESHOLD)
        )
        self._scores = DetectionScores(class_names)

    def forward(self, images: Tensor) -> Predictions:
        pixels = images.to(self.dtype, memory_format=torch.channels_last) / 255
        return self.head(self.neck(self.backbone(pixels)))

    @torch.no_grad()
    def detect(self, images: Tensor, min_score: float = 0.01) -> list[Tensor]:
        """For each image, its detections [n, 7] of (class, box, score), best first."""
        predictions = self(images)
        with torch.autocast(images.device.type, enabled=False):
            return [_select(predictions, image, min_score) for image in range(len(images))]

    def folded(self, dtype: torch.dtype = torch.float32) -> "Detector":
        """A faster copy that can only detect: its norm layers are part of its convolutions."""
        folded = copy.deepcopy(self).eval()
        for layer in [layer for layer in folded.modules() if isinstance(layer, Conv)]:
            layer.fold_norm()
        return folded.to(dtype=dtype, memory_format=torch.channels_last)

    def training_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> Tensor:
        images, labels = batch
        predictions = self(images)
        with torch.autocast(images.device.type, enabled=False):
            parts = detection_loss(predictions, self._wanted(labels), self.angle_smoothing)
        loss = torch.stack(list(parts.values())).sum()
        self.log_dict({"train/loss": loss} | {f"train/{k}_loss": v for k, v in parts.items()})
        return loss

    def validation_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> None:
        images, labels = batch
        for detections, padded in zip(self.detect(images), self._wanted(labels), strict=True):
            self._scores.add(detections, padded[padded[:, 0] >= 0])

    def on_validation_epoch_end(self) -> None:
        self.score_thresholds.copy_(torch.tensor(self._scores.best_thresholds()))
        self._log_scores("val")

    def test_step(self, batch: tuple[Tensor, Tensor], batch_idx: int) -> None:
        self.validation_step(batch, batch_idx)

    def on_test_epoch_end(self) -> None:
        self._log_scores("test")

    def configure_optimizers(self) -> OptimizerLRScheduler:
        return self.optimization.configure(self)

    def _wanted(self, labels: Tensor) -> Tensor:
        if self.head.angles:
            return labels
        return torch.cat([labels[..., :1], upright(labels[..., 1:])], dim=2)

    def _log_scores(self, stage: str) -> None:
        scores = self._scores.compute(self.score_thresholds.tolist())
        self.log_dict({f"{stage}/{name}": value for name, value in scores.items()})
        self._scores = DetectionScores(self.class_names)


def _select(predictions: Predictions, image: int, min_score: float) -> Tensor:
    class_scores, classes = predictions.classes[image].float().sigmoid().max(2)
    scores = class_scores * predictions.objectness[image].float().sigmoid()  # [cells, anchors]
    best, index = scores.flatten().topk(min(_MAX_CANDIDATES, scores.numel()))
    cell, anchor = torch.unravel_index(index[best >= min(min_score, _MIN_VOTE)], scores.shape)
    scores, classes = scores[cell, anchor], classes[cell, anchor]
    boxes = predictions.boxes(torch.full_like(cell, image), cell, anchor)
    kept, boxes = nms(boxes, scores, classes, _NMS_IOU)
    detections = torch.cat([classes[kept, None], boxes, scores[kept, None]], dim=1)
    return detections[scores[kept] >= min_score]
