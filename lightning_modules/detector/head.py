"""The prediction head: anchors, 180 angle classes, and how outputs become boxes."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fediod.lightning_modules.detector.network import STRIDES
from fediod.rotated_boxes.convert import wrap_angle

# (length, width) in pixels, for each stride. Fixed: anchors fitted to the data would leak it.
ANCHORS = (
    ((20, 13), (45, 7), (85, 8)),
    ((40, 26), (100, 11), (160, 17)),
    ((110, 70), (200, 20), (320, 32)),
)
ANCHORS_PER_CELL = 3
ANGLE_CLASSES = 180  # class k stands for k - 89 degrees
_ANGLE_WINDOW = 6  # classes either side of the best one that refine it
_OBJECT_PRIOR_LOGIT = -6.0


@dataclass(frozen=True)
class Predictions:
    """Raw outputs for the cells of all three maps, finest map first and row by row."""

    geometry: Tensor  # [batch, cells, anchors, 4]
    objectness: Tensor  # [batch, cells, anchors]
    classes: Tensor  # [batch, cells, anchors, classes]
    angles: Tensor | None  # [batch, cells, 180], shared by a cell's anchors; None for level boxes
    centres: Tensor  # [cells, 2] in pixels
    strides: Tensor  # [cells, 1]
    anchors: Tensor  # [cells, anchors, 2]

    def boxes(self, image: Tensor, cell: Tensor, anchor: Tensor) -> Tensor:
        """The boxes [n, 5] that n chosen anchors predict."""
        shift, growth = (2 * self.geometry[image, cell, anchor].float().sigmoid()).split(2, dim=1)
        centre = self.centres[cell] + (shift - 1) * self.strides[cell]
        size = growth.square() * self.anchors[cell, anchor]
        if self.angles is None:
            angle = torch.zeros_like(size[:, 0])
        else:
            angle = decode_angle(self.angles.detach()[image, cell].float())
        return torch.cat([centre, size, angle[:, None]], dim=1)


class Head(nn.Module):
    def __init__(self, channels: list[int], classes: int, angles: bool) -> None:
        super().__init__()
        self.geometry = _pointwise(channels, ANCHORS_PER_CELL * 4)
        self.objectness = _pointwise(channels, ANCHORS_PER_CELL, bias=_OBJECT_PRIOR_LOGIT)
        self.classes = _pointwise(channels, ANCHORS_PER_CELL * classes)
        self.angles = _pointwise(channels, ANGLE_CLASSES, bias=-3.0) if angles else None

    def forward(self, maps: list[Tensor]) -> Predictions:
        def by_cell(convs: nn.ModuleList) -> Tensor:
            outputs = (conv(features) for conv, features in zip(convs, maps, strict=True))
            return torch.cat([output.permute(0, 2, 3, 1).flatten(1, 2) for output in outputs], 1)

        return Predictions(
            by_cell(self.geometry).unflatten(2, (ANCHORS_PER_CELL, -1)),
            by_cell(self.objectness),
            by_cell(self.classes).unflatten(2, (ANCHORS_PER_CELL, -1)),
            by_cell(self.angles) if self.angles else None,
            *_cells(maps),
        )


def encode_angle(degrees: Tensor, smoothing: float) -> Tensor:
    """Targets [n, 180]: one-hot, or a Gaussian of `smoothing` degrees that wraps around.

    The second is the circular smooth label of Yang and Yan, ECCV 2020.
    """
    classes = torch.arange(ANGLE_CLASSES, device=degrees.device) - 89.0
    if smoothing == 0:
        return (classes == wrap_angle(degrees.round())[:, None]).float()
    return torch.exp(-0.5 * (wrap_angle(classes - degrees[:, None]) / smoothing).square())


def decode_angle(logits: Tensor) -> Tensor:
    """Degrees [n]: the best class, moved to the mean of the probabilities around it."""
    offsets = torch.arange(-_ANGLE_WINDOW, _ANGLE_WINDOW + 1, device=logits.device)
    window = logits.argmax(1, keepdim=True) + offsets
    weights = nn.functional.logsigmoid(logits.gather(1, window % ANGLE_CLASSES)).softmax(1)
    return wrap_angle((weights * window).sum(1) - 89)


def _pointwise(channels: list[int], outputs: int, bias: float = 0.0) -> nn.ModuleList:
    convs = [nn.Conv2d(inputs, outputs, 1) for inputs in channels]
    for conv in convs:
        assert conv.bias is not None
        nn.init.normal_(conv.weight, std=0.002)
        nn.init.constant_(conv.bias, bias)
    return nn.ModuleList(convs)


def _cells(maps: list[Tensor]) -> tuple[Tensor, Tensor, Tensor]:
    """The centre, stride and anchors of every cell."""
    device = maps[0].device
    grids = [torch.ones(features.shape[2:], device=device).nonzero().flip(1) for features in maps]
    level = torch.cat([torch.full_like(grid[:, 0], index) for index, grid in enumerate(grids)])
    strides = torch.tensor(STRIDES, device=device)[level, None]
    return (torch.cat(grids) + 0.5) * strides, strides, torch.tensor(ANCHORS, device=device)[level]
