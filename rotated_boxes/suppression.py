"""From many guesses at each object to one box."""

import torch
from torch import Tensor

from fediod.rotated_boxes.convert import from_corners, to_corners, wrap_angle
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
    return order[kept], _mean_near(boxes[kept], boxes, votes[kept].to(boxes))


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


def _mean_near(leaders: Tensor, boxes: Tensor, weights: Tensor) -> Tensor:
    """A weighted mean of `boxes` for each leader, whose direction they are first put in terms of.

    So -89 and 89 degrees lie close together, and so do a near square and itself turned by 90.
    """
    turn = wrap_angle(boxes[:, 4] - leaders[:, 4:])  # [leaders, boxes]
    across = (turn.abs() > 45).to(boxes)
    turn = wrap_angle(turn - 90 * across)
    weights = weights / weights.sum(1, keepdim=True)
    sides = (weights * (1 - across)) @ boxes[:, 2:4] + (weights * across) @ boxes[:, [3, 2]]
    angle = leaders[:, 4:] + (weights * turn).sum(1, keepdim=True)
    return from_corners(to_corners(torch.cat([weights @ boxes[:, :2], sides, angle], dim=1)))
