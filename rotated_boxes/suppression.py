"""From many guesses at each object to one box."""

import torch
from torch import Tensor

from fediod.rotated_boxes.convert import wrap_angle
from fediod.rotated_boxes.overlap import iou

_EXPORTED_PASSES = 32


def nms(boxes: Tensor, scores: Tensor, classes: Tensor, max_iou: float) -> tuple[Tensor, Tensor]:
    """Non-maximum suppression, with box voting (Gidaris and Komodakis, ICCV 2015).

    Returns the indices, best first, of the boxes that no better kept box of their class overlaps.
    With them comes the mean of each one and the worse boxes that it overlaps, by squared score.
    """
    order = scores.argsort(descending=True, stable=True)
    boxes, scores, classes = boxes[order], scores[order], classes[order]
    reach = boxes[:, 2:4].norm(dim=1) / 2
    close = (boxes[:, None, :2] - boxes[:, :2]).square().sum(2) < (reach[:, None] + reach).square()
    rank = torch.arange(order.shape[0], device=order.device)
    rivals = close & (classes[:, None] == classes) & (rank[:, None] < rank)
    better, worse = rivals.nonzero(as_tuple=True)
    rivals[better, worse] = iou(boxes[better], boxes[worse]) > max_iou
    kept = _survivors(rivals.float())
    votes = (rivals | (rank[:, None] == rank)) * (scores.square() + 1e-12)
    return order[kept], _mean(boxes, votes.to(boxes))[kept]


def _survivors(suppresses: Tensor) -> Tensor:
    """Greedy suppression, as the fixed point of Cluster-NMS (Zheng et al., 2021).

    Each pass settles one more link of every chain of overlaps. An exported graph can't stop early,
    so it makes a fixed number.
    """
    exporting = torch.onnx.is_in_onnx_export()
    kept = suppresses.new_ones(suppresses.shape[0])
    for _ in range(_EXPORTED_PASSES if exporting else len(suppresses)):
        before, kept = kept, (kept @ suppresses == 0).float()
        if not exporting and kept.equal(before):
            break
    return kept.bool()


def _mean(boxes: Tensor, weights: Tensor) -> Tensor:
    """A box for each row of weights. Angles are doubled, so that -89 and 89 lie close together."""
    doubled = 2 * boxes[:, 4:].deg2rad()
    terms = torch.cat([boxes[:, :4], doubled.cos(), doubled.sin()], dim=1)
    mean = weights @ terms / weights.sum(1, keepdim=True)
    angle = wrap_angle(torch.atan2(mean[:, 5:], mean[:, 4:5]).rad2deg() / 2)
    return torch.cat([mean[:, :4], angle], dim=1)
