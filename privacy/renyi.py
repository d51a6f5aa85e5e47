"""Renyi accounting at one order, which stays valid when the noise adapts.

Stopping before the costs at an order fixed beforehand exceed an allowance is a privacy filter
(Feldman and Zrnic, NeurIPS 2021). Composed privacy loss distributions are not known to be one.
"""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np
from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent
from dp_accounting.rdp import RdpAccountant, compute_epsilon

from fediod.privacy.accounting import Accountant, Release
from fediod.privacy.gaussian import Gaussian

_ORDERS = sorted({round(order) for order in np.geomspace(2, 16384, 50)})


class RenyiAccountant(Accountant):
    """`carried` is a cost at `order` that was spent before any release that this is shown."""

    def __init__(self, budget: float, delta: float, order: int, carried: float = 0.0) -> None:
        super().__init__(Gaussian(), budget, delta)
        self.order, self._carried = order, carried

    def epsilon(self, releases: Sequence[Release]) -> float:
        total = self._carried + sum(cost(release, self.order) for release in releases)
        return float(compute_epsilon([self.order], [total], self._delta)[0])


def cost(release: Release, order: int) -> float:
    if release.distribution != Gaussian.name:
        raise ValueError(
            f"Adaptive noise is accounted for Gaussian releases only, so {release.distribution} "
            "can't come before or after it. Start from public weights, or use privacy=gaussian."
        )
    return release.count * _single_cost(release.noise_multiplier, release.sampling_rate, order)


def allowance(epsilon: float, delta: float, order: int) -> float:
    """The cost at `order` that converts to `epsilon`. The conversion adds a constant."""
    constant = float(compute_epsilon([order], [100.0], delta)[0]) - 100
    return max(epsilon - constant, -math.log1p(-(delta**2)))  # so little converts to 0


def best_order(budget: float, delta: float, planned: Release, earlier: Sequence[Release]) -> int:
    """The order at which `earlier` and the `planned` releases leave most of the budget."""
    orders = [order for order in _ORDERS if order <= max(64, 50 / budget)]
    return min(orders, key=lambda o: RenyiAccountant(budget, delta, o).epsilon([*earlier, planned]))


@lru_cache(maxsize=4096)
def _single_cost(noise_multiplier: float, sampling_rate: float, order: int) -> float:
    event = PoissonSampledDpEvent(sampling_rate, GaussianDpEvent(noise_multiplier))
    return float(RdpAccountant([order]).compose(event).rdp[0])
