"""The four-part loss: box, confidence, class and angle.

Each image is normalised by its own matches, never by the batch's, so that one image affects one
gradient. Per-record privacy depends on this.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from fediod.lightning_modules.detector.head import Predictions, encode_angle
from fediod.rotated_boxes.convert import axes
from fediod.rotated_boxes.overlap import iou

WEIGHTS = {"box": 4.0, "confidence": 1.0, "class": 0.5, "angle": 0.15}
_MAX_ANCHOR_RATIO = 2.5
_MIN_MATCHES = 6  # keeps an empty image's confidence loss on the scale of the others


def detection_loss(
    predictions: Predictions, labels: Tensor, angle_smoothing: float
) -> dict[str, Tensor]:
    """Each weighted part's mean over the images. `labels` is [batch, objects, 6], padded."""
    image, cell, anchor, matched = match(predictions, labels)
    classes, truth = matched[:, 0].long(), matched[:, 1:]
    boxes = predictions.boxes(image, cell, anchor)
    matches = image.bincount(minlength=len(labels)).clamp_min(_MIN_MATCHES)

    # An anchor's confidence should be the polygon IoU that its box reaches.
    _, cells, anchors = predictions.objectness.shape
    flat_index = (image * cells + cell) * anchors + anchor
    quality = truth.new_zeros(predictions.objectness.numel())
    quality.scatter_reduce_(0, flat_index, iou(boxes.detach(), truth), "amax")

    class_logits = predictions.classes[image, cell, anchor]
    per_match = {
        "box": 1 - _aligned_distance_iou(boxes, truth),
        "class": _cross_entropy(class_logits, F.one_hot(classes, class_logits.shape[1])),
    }
    if predictions.angles is not None:
        wanted = encode_angle(truth[:, 4], angle_smoothing)
        per_match["angle"] = _cross_entropy(predictions.angles[image, cell], wanted)
    parts = {name: (losses / matches[image]).sum() for name, losses in per_match.items()}
    confidence = _cross_entropy(predictions.objectness.flatten(1), quality.view(len(labels), -1))
    parts["confidence"] = (confidence / matches).sum()
    return {name: WEIGHTS[name] * part / len(labels) for name, part in parts.items()}


def match(predictions: Predictions, labels: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Image, cell and anchor indices of the anchors that must find an object, and its label.

    As in YOLOv5, they are the anchors of a like size in the object's cell and its two nearest
    neighbours. An object that is like no anchor goes to the closest one.
    """
    image, slot = (labels[..., 0] >= 0).nonzero(as_tuple=True)
    objects = labels[image, slot]
    offset = ((objects[:, None, 1:3] - predictions.centres) / predictions.strides).abs()
    near = (offset.amax(2) < 1) & (offset.amin(2) <= 0.5)  # [objects, cells]
    ratio = objects[:, None, None, 3:5] / predictions.anchors
    mismatch = torch.maximum(ratio, 1 / ratio).amax(3)  # [objects, cells, anchors]
    alike = mismatch <= mismatch.amin((1, 2), keepdim=True).clamp_min(_MAX_ANCHOR_RATIO)
    index, cell, anchor = (near[..., None] & alike).nonzero(as_tuple=True)
    return image[index], cell, anchor, objects[index]


def _aligned_distance_iou(boxes: Tensor, truth: Tensor) -> Tensor:
    """Distance IoU (Zheng et al., AAAI 2020) as if the angle, which has its own loss, were right.

    It is measured along and across the true box: across a thin one, a small shift costs much.
    """
    offset = (axes(truth) * (boxes[:, None, :2] - truth[:, None, :2])).sum(2)
    half, true_half = boxes[:, 2:4] / 2, truth[:, 2:4] / 2
    low, high = offset - half, offset + half
    shared = (high.minimum(true_half) - low.maximum(-true_half)).clamp_min(0).prod(1)
    union = boxes[:, 2:4].prod(1) + truth[:, 2:4].prod(1) - shared
    enclosing = high.maximum(true_half) - low.minimum(-true_half)
    return shared / union - (offset / enclosing).square().mean(1)


def _cross_entropy(logits: Tensor, targets: Tensor) -> Tensor:
    losses = F.binary_cross_entropy_with_logits(logits.float(), targets.float(), reduction="none")
    return losses.sum(1)
