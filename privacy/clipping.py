"""Bounding what one record or client can contribute."""

import torch
from torch import Tensor


def clipped_sum(contributions: Tensor, bound: float, norm: float) -> Tensor:
    """The float64 sum of the rows of [n, size], each shrunk to an Lp norm of at most `bound`.

    A row that isn't finite counts as zero.
    """
    rows = contributions.double()
    lengths = torch.linalg.vector_norm(rows, norm, dim=1)
    shrink = (bound / lengths.clamp_min(bound)).nan_to_num(0.0)
    return shrink @ rows.nan_to_num(0.0, 0.0, 0.0)
