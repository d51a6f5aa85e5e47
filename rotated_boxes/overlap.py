"""Exact intersection over union."""

import torch
from torch import Tensor

from fediod.rotated_boxes.convert import axes, to_corners


def iou(first: Tensor, second: Tensor) -> Tensor:
    """Polygon IoU of boxes [..., 5], broadcast against each other."""
    first64, second64 = first.double(), second.double()
    shared = _intersection_area(first64, second64)
    union = first64[..., 2:4].prod(-1) + second64[..., 2:4].prod(-1) - shared
    return (shared / union.clamp_min(1e-12)).clamp(0, 1).to(first.dtype)


def _intersection_area(first: Tensor, second: Tensor) -> Tensor:
    """Press the outline of `first` into `second`, and measure what it then encloses.

    In the frame of `second`, pressing is a clamp. It is linear between the points where an edge
    crosses a side's line, so clamping those points gives the pressed outline exactly. No case is
    special: parallel, touching and identical boxes take the same path.
    """
    half = second[..., None, 2:4] / 2
    start = (to_corners(first) - second[..., None, :2]) @ axes(second).mT  # [..., 4, 2]
    edge = _following(start) - start
    crossings = torch.cat([(-half - start) / edge, (half - start) / edge], dim=-1)
    crossings = crossings.nan_to_num(posinf=1, neginf=0).clamp(0, 1)
    stops = torch.nn.functional.pad(crossings.sort().values, (1, 0))
    outline = (start[..., None, :] + stops[..., None] * edge[..., None, :]).flatten(-3, -2)
    pressed = outline.clamp(-half, half)  # [..., 20, 2]
    (x, y), (next_x, next_y) = pressed.unbind(-1), _following(pressed).unbind(-1)
    return (x * next_y - y * next_x).sum(-1).abs() / 2


def _following(points: Tensor) -> Tensor:
    """Each point's successor on a closed outline. Torch's `roll` can't be exported here."""
    return torch.cat([points[..., 1:, :], points[..., :1, :]], dim=-2)
