"""Bounding what one record or client can contribute."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import vector_norm

_RUN = 256  # summed in one run, millions of float32 values come out too small by percents


class Outer(NamedTuple):
    """Rows that are outer products, as a linear layer's gradients are. They are never formed."""

    left: Tensor  # [n, outputs]
    right: Tensor  # [n, inputs]


# n contributions, in parts that lie side by side. A plain part is [n, size].
Block = Sequence[Tensor | Outer]


def clipped_sum(block: Block, bound: float, norm: float) -> tuple[Tensor, Tensor]:
    """The flat sum of the contributions, each shrunk to an Lp norm of at most `bound`.

    Also their norms [n] before that. One that is too large to shrink, or NaN, counts as zero.
    """
    lengths = vector_norm(torch.stack([_lengths(part, norm) for part in block]), norm, dim=0)
    shrink = (bound / lengths.clamp_min(bound)).nan_to_num(0.0)
    shrink *= shrink >= torch.finfo(shrink.dtype).tiny  # a subnormal can round up to its double
    if not (lengths.is_cpu and lengths.isfinite().all()):  # asking would stall a GPU
        block = [_finite(part) for part in block]
    sums = [_weighted_sum(part, shrink) for part in block]
    return sums[0] if len(sums) == 1 else torch.cat(sums), lengths


def _lengths(part: Tensor | Outer, norm: float) -> Tensor:
    if isinstance(part, Outer):
        return _lengths(part.left, norm) * _lengths(part.right, norm)
    if (whole := part.shape[1] // _RUN * _RUN) > _RUN:
        runs = vector_norm(part[:, :whole].unflatten(1, (-1, _RUN)), norm, dim=2)
        return _lengths(torch.cat([runs, part[:, whole:]], dim=1), norm)
    lengths: Tensor = vector_norm(part, norm, dim=1)
    return lengths


def _finite(part: Tensor | Outer) -> Tensor | Outer:
    if isinstance(part, Outer):
        return Outer(*(factor.nan_to_num(0.0, 0.0, 0.0) for factor in part))
    return part.nan_to_num(0.0, 0.0, 0.0)


def _weighted_sum(part: Tensor | Outer, weights: Tensor) -> Tensor:
    if isinstance(part, Outer):
        return ((part.left.T * weights) @ part.right).flatten()
    return part[0] * weights if len(part) == 1 else weights @ part
