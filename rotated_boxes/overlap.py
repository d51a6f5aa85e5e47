"""Exact intersection over union, and non-maximum suppression."""

import torch
from torch import Tensor

from fediod.rotated_boxes.convert import axes, to_corners


def iou(first: Tensor, second: Tensor) -> Tensor:
    """Polygon IoU of boxes [..., 5], broadcast against each other."""
    first64, second64 = first.double(), second.double()
    shared = _intersection_area(first64, second64)
    union = first64[..., 2:4].prod(-1) + second64[..., 2:4].prod(-1) - shared
    return (shared / union.clamp_min(1e-12)).clamp(0, 1).to(first.dtype)


def nms(boxes: Tensor, scores: Tensor, classes: Tensor, max_iou: float) -> Tensor:
    """Indices, best first, of the boxes that no better kept box of their class overlaps."""
    order = scores.argsort(descending=True, stable=True)
    boxes, classes = boxes[order], classes[order]
    reach = boxes[:, 2:4].norm(dim=1) / 2
    close = torch.cdist(boxes[:, :2], boxes[:, :2]) < reach[:, None] + reach
    rivals = (close & (classes[:, None] == classes)).triu(1)
    better, worse = rivals.nonzero(as_tuple=True)
    rivals[better, worse] = iou(boxes[better], boxes[worse]) > max_iou

    suppresses = rivals.cpu().numpy()
    kept = torch.ones(len(boxes), dtype=torch.bool).numpy()
    for index, row in enumerate(suppresses):
        if kept[index]:
            kept[row] = False
    return order[kept]


def _intersection_area(first: Tensor, second: Tensor) -> Tensor:
    """Press the outline of `first` into `second`, and measure what it then encloses.

    In the frame of `second`, pressing is a clamp. It is linear between the points where an edge
    crosses a side's line, so clamping those points gives the pressed outline exactly. No case is
    special: parallel, touching and identical boxes take the same path.
    """
    half = second[..., None, 2:4] / 2
    start = (to_corners(first) - second[..., None, :2]) @ axes(second).mT  # [..., 4, 2]
    edge = start.roll(-1, dims=-2) - start
    crossings = torch.cat([(-half - start) / edge, (half - start) / edge], dim=-1)
    stops = torch.nn.functional.pad(crossings.nan_to_num().clamp(0, 1).sort().values, (1, 0))
    outline = (start[..., None, :] + stops[..., None] * edge[..., None, :]).flatten(-3, -2)
    x, y = outline.clamp(-half, half).unbind(-1)  # [..., 20]
    return (x * y.roll(-1, dims=-1) - y * x.roll(-1, dims=-1)).sum(-1).abs() / 2
