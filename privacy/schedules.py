"""Rules that change the clip or the noise between rounds, from what was already released."""

import math
from dataclasses import dataclass, replace

CLIP_RANGE = (1e-9, 1e9)


@dataclass(frozen=True)
class NoiseLevel:
    clip: float
    multiplier: float  # noise scale / clip; for an upload transform, over its nominal scale


@dataclass(frozen=True, kw_only=True)
class AdaptiveClip:
    """Tracks a quantile of the contributions' norms (Andrew et al., NeurIPS 2021).

    Args:
        quantile: The share of the contributions that should fit unclipped.
        rate: The step in the clip's logarithm, for each unit by which that share is off.
        share: The part of each release that goes to the noised count of those that fitted.
    """

    quantile: float = 0.5
    rate: float = 0.6
    share: float = 0.05

    def __post_init__(self) -> None:
        if not (0 < self.quantile < 1 and 0 < self.share < 1 and 0 < self.rate < math.inf):
            raise ValueError(f"quantile and share lie between 0 and 1, and rate above 0: {self}.")

    def next(self, level: NoiseLevel, unclipped: float) -> NoiseLevel:
        """`unclipped` is noised, so it can lie anywhere."""
        step = min(max(self.rate * (self.quantile - unclipped), -1), 1)
        low, high = CLIP_RANGE
        return replace(level, clip=min(max(level.clip * math.exp(step), low), high))


@dataclass(frozen=True, kw_only=True)
class AdaptiveSigma:
    """Lowers the noise when the clients agree: Equations 6 to 9 of Chen et al.

    Args:
        factor: The paper's alpha.
        threshold: The variance between the clients' updates at or below which the noise falls.
            Under a guarantee it is in units of the squared clip, and without the noise's part.
        start: Under a guarantee, the first noise over the constant one that spends the budget.
    """

    factor: float = 0.95
    threshold: float = 0.1
    start: float = 1.2

    def __post_init__(self) -> None:
        if not (0 < self.factor < 1 and 1 <= self.start < math.inf and self.threshold >= 0):
            raise ValueError(
                f"factor lies between 0 and 1, start from 1 and threshold from 0: {self}."
            )

    def next(self, level: NoiseLevel, variance: float) -> NoiseLevel:
        if variance <= self.threshold:
            return replace(level, multiplier=self.factor * level.multiplier)
        return level


Schedule = AdaptiveClip | AdaptiveSigma
