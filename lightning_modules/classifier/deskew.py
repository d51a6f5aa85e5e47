"""Takes the slant, place and size out of handwriting, by each image's own moments."""

import torch
import torch.nn.functional as F
from torch import Tensor

# Standard deviations of the ink, where the image spans -1 to 1. An upright stroke that fills
# three quarters of the height has 0.42.
_HEIGHT, _WIDTH = 0.42, 0.3
_TINY = 1e-4


def deskew(images: Tensor) -> Tensor:
    """Square images [n, channels, side, side] of bright strokes on black: centred and upright."""
    side = images.shape[-1]
    axis = (2 * torch.arange(side, device=images.device) + 1) / side - 1
    ink = F.normalize(images.sum(1), p=1, dim=(1, 2))  # type: ignore[arg-type]

    def mean(values: Tensor) -> Tensor:
        return (ink * values).sum((1, 2), keepdim=True)

    centre_x, centre_y = mean(axis), mean(axis[:, None])
    x, y = axis - centre_x, axis[:, None] - centre_y
    slant = mean(x * y) / (mean(y**2) + _TINY)
    height = mean(y**2).sqrt() / _HEIGHT
    width = (mean((x - slant * y) ** 2).sqrt() / _WIDTH).sqrt()  # half way: a 1 stays narrow
    rows = [width, slant * height, centre_x, torch.zeros_like(slant), height, centre_y]
    grid = F.affine_grid(torch.cat(rows, 1).view(-1, 2, 3), list(images.shape), align_corners=False)
    return F.grid_sample(images, grid, "bicubic", align_corners=False)
