"""Boxes to corners and back, and boxes under a change of image coordinates."""

import torch
from torch import Tensor

_CORNER_SIGNS = ((-1.0, -1.0), (1.0, -1.0), (1.0, 1.0), (-1.0, 1.0))


def wrap_angle(degrees: Tensor) -> Tensor:
    """The same line's angle within (-90, 90]."""
    return 90 - (90 - degrees) % 180


def axes(boxes: Tensor) -> Tensor:
    """[..., 5] -> [..., 2, 2]: unit vectors along the long side (row 0) and the short (row 1)."""
    radians = boxes[..., 4].deg2rad()
    cos, sin = radians.cos(), radians.sin()
    return torch.stack([cos, -sin, sin, cos], dim=-1).unflatten(-1, (2, 2))


def to_corners(boxes: Tensor) -> Tensor:
    """[..., 5] -> [..., 4, 2], clockwise on screen."""
    offsets = boxes.new_tensor(_CORNER_SIGNS) * boxes[..., None, 2:4] / 2
    return boxes[..., None, :2] + offsets @ axes(boxes)


def from_corners(corners: Tensor) -> Tensor:
    """[..., 4, 2] -> [..., 5], from any first corner and in either direction.

    Opposite sides are averaged, so corners that were rounded still give their rectangle.
    """
    a, b, c, d = corners.unbind(-2)
    first, second = (b - a + c - d) / 2, (d - a + c - b) / 2
    sizes = torch.stack([first.norm(dim=-1), second.norm(dim=-1)], dim=-1)
    long_side = torch.where(sizes[..., :1] >= sizes[..., 1:], first, second)
    angle = wrap_angle(torch.atan2(-long_side[..., 1:], long_side[..., :1]).rad2deg())
    return torch.cat([corners.mean(-2), sizes.sort(descending=True).values, angle], dim=-1)


def upright(boxes: Tensor) -> Tensor:
    """The level rectangles around boxes. Their first side is the horizontal one, even if short."""
    sides = (boxes[..., 2:4, None] * axes(boxes).abs()).sum(-2)
    return torch.cat([boxes[..., :2], sides, torch.zeros_like(boxes[..., 4:])], dim=-1)


def transform(boxes: Tensor, matrix: Tensor) -> Tensor:
    """Move boxes by a [2, 3] matrix that rotates, mirrors, scales evenly and shifts."""
    matrix = matrix.to(boxes)
    return from_corners(to_corners(boxes) @ matrix[:, :2].T + matrix[:, 2])


def crop(boxes: Tensor, width: float, height: float) -> tuple[Tensor, Tensor]:
    """Shorten each box to the part of its centre line that lies inside the image.

    Returns the boxes and the fraction of each one's length that is left. A box with only a corner
    outside stays whole.
    """
    centre, length, along = boxes[:, :2], boxes[:, 2:3], axes(boxes)[:, 0]
    step = along.where(along.abs() > 1e-9, 1e-9)
    near, far = -centre / step, (boxes.new_tensor([width, height]) - centre) / step
    start = torch.minimum(near, far).amax(1, keepdim=True).clamp(-length / 2, length / 2)
    stop = torch.maximum(near, far).amin(1, keepdim=True).clamp(start, length / 2)
    cropped = torch.cat([centre + along * (start + stop) / 2, stop - start, boxes[:, 3:]], dim=1)
    return from_corners(to_corners(cropped)), ((stop - start) / length)[:, 0]
