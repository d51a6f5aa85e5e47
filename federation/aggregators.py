"""Rules that read every update, in place of FedAvg's running sum."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor


class Aggregator(ABC):
    def fewest(self, cohort_size: int) -> int:
        """The fewest updates that the rule holds for."""
        return 1

    @abstractmethod
    def __call__(
        self, updates: Tensor, sizes: Tensor, cohort_size: int, rng: np.random.Generator
    ) -> Tensor:
        """One update from [n, size]. `sizes` [n] are the senders' public numbers of records."""


@dataclass(frozen=True)
class AdaptiveWeighted(Aggregator):
    """Favours larger and more uniform clients, as Chen et al. ask without giving a formula.

    A label histogram is private. So uniformity is read from the update, as its cosine with the
    mean: the weight is `size * (1 + cosine) / 2`. It is no defence against faulty clients.
    """

    def __call__(
        self, updates: Tensor, sizes: Tensor, cohort_size: int, rng: np.random.Generator
    ) -> Tensor:
        weights = sizes * (1 + F.cosine_similarity(updates, (sizes @ updates)[None])) / 2
        return weights / weights.sum() @ updates


@dataclass(frozen=True, kw_only=True)
class Robust(Aggregator):
    """Withstands some faulty updates. Every client has one vote, whatever its size.

    Args:
        tolerance: The share of a round's clients that may be faulty.
        mixing: What evens out non-IID updates first. `nearest` replaces each by the mean of its
            n - f nearest (Allouah et al., AISTATS 2023). `bucketing` averages random pairs
            (Karimireddy et al., ICLR 2022).
    """

    tolerance: float = 0.2
    mixing: str = "nearest"

    def __post_init__(self) -> None:
        if not 0 <= self.tolerance < 0.5:
            raise ValueError(f"tolerance must be from 0 to below 0.5, not {self.tolerance}.")
        if self.mixing not in ("none", "nearest", "bucketing"):
            raise ValueError(f"mixing is none, nearest or bucketing, not {self.mixing!r}.")
        if self.mixing == "bucketing" and self.tolerance >= 0.25:
            raise ValueError("Pairs double the faulty share, so bucketing tolerates below 0.25.")

    def faulty(self, cohort_size: int) -> int:
        return math.ceil(round(self.tolerance * cohort_size, 6))

    def fewest(self, cohort_size: int) -> int:
        needed = self.needed(self.faulty(cohort_size))
        return 2 * needed - 1 if self.mixing == "bucketing" else needed

    def needed(self, faulty: int) -> int:
        return 2 * faulty + 1

    def __call__(
        self, updates: Tensor, sizes: Tensor, cohort_size: int, rng: np.random.Generator
    ) -> Tensor:
        faulty = self.faulty(cohort_size)
        if self.mixing == "nearest":
            nearest = _distances(updates).topk(len(updates) - faulty, largest=False).indices
            chosen = updates.new_zeros(len(updates), len(updates)).scatter_(1, nearest, 1)
            updates = chosen / nearest.shape[1] @ updates
        elif self.mixing == "bucketing":
            pairs = updates[rng.permutation(len(updates))].split(2)
            updates = torch.stack([pair.mean(0) for pair in pairs])
        return self.rule(updates, faulty)

    @abstractmethod
    def rule(self, updates: Tensor, faulty: int) -> Tensor: ...


@dataclass(frozen=True, kw_only=True)
class Median(Robust):
    """Of each coordinate (Yin et al., ICML 2018)."""

    def rule(self, updates: Tensor, faulty: int) -> Tensor:
        return median(updates)


@dataclass(frozen=True, kw_only=True)
class TrimmedMean(Robust):
    """Of each coordinate, without its f highest and f lowest values (Yin et al., ICML 2018)."""

    def rule(self, updates: Tensor, faulty: int) -> Tensor:
        return _trimmed_mean(updates, faulty)


@dataclass(frozen=True, kw_only=True)
class Krum(Robust):
    """The update that is closest to its neighbours.

    Args:
        score: `original` sums squared distances to n - f - 2 neighbours (Blanchard et al., NeurIPS
            2017). `paper` sums plain ones to 2f + 1 (Chen et al., Equation 10).
    """

    score: str = "original"

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.score not in ("original", "paper"):
            raise ValueError(f"Krum's score is original or paper, not {self.score!r}.")

    def needed(self, faulty: int) -> int:
        return 2 * faulty + 3

    def rule(self, updates: Tensor, faulty: int) -> Tensor:
        return updates[self.scores(updates, faulty).argmin()]

    def scores(self, updates: Tensor, faulty: int) -> Tensor:
        to_others = _distances(updates).sort().values[:, 1:]
        if self.score == "paper":
            return to_others[:, : 2 * faulty + 1].sum(1)
        return to_others[:, : len(updates) - faulty - 2].square().sum(1)


@dataclass(frozen=True, kw_only=True)
class MultiKrum(Krum):
    """The mean of the n - f updates with the best Krum scores."""

    def rule(self, updates: Tensor, faulty: int) -> Tensor:
        return updates[self.scores(updates, faulty).argsort()[: len(updates) - faulty]].mean(0)


def median(updates: Tensor) -> Tensor:
    return _trimmed_mean(updates, (len(updates) - 1) // 2)


def _trimmed_mean(updates: Tensor, cut: int) -> Tensor:
    columns = updates.T.contiguous()
    # NumPy sorts short rows with vector instructions, many times faster than torch does.
    ordered = (
        torch.from_numpy(np.sort(columns.numpy())) if columns.is_cpu else columns.sort().values
    )
    return ordered[:, cut : len(updates) - cut].mean(1)


def _distances(updates: Tensor) -> Tensor:
    """[n, n]. In float64, since they come from differences of large products."""
    exact = updates.double()
    return torch.cdist(exact, exact, compute_mode="use_mm_for_euclid_dist").fill_diagonal_(0)
