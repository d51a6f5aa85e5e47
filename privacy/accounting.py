"""Epsilon from releases and noise from epsilon, by composing privacy loss distributions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, reduce

from cachetools import LRUCache, cached
from dp_accounting.pld.privacy_loss_distribution import PrivacyLossDistribution
from scipy.optimize import brentq

from fediod.privacy.mechanism import Mechanism
from fediod.privacy.registry import look_up

_NOISE_RANGE = (0.01, 1e6)
_TOLERANCE = 1e-3  # relative, on the noise multiplier


@dataclass(frozen=True)
class Release:
    """`count` noised sums, of which a contribution joins each with chance `sampling_rate`."""

    distribution: str
    noise_multiplier: float  # noise scale / sensitivity
    sampling_rate: float
    count: int


class Accountant:
    """Accounts for one budget. The budget also sets how fine the (pessimistic) grid is."""

    def __init__(self, mechanism: Mechanism, budget: float, delta: float) -> None:
        self._mechanism, self._budget, self._delta = mechanism, budget, delta
        self._single_loss = lru_cache(8)(self._build_single_loss)
        self._loss = lru_cache(8)(self._build_loss)
        self._epsilons: dict[tuple[Release, ...], float] = {}
        self._latest: tuple[Release, PrivacyLossDistribution] | None = None

    def epsilon(self, releases: Sequence[Release]) -> float:
        if (key := tuple(release for release in releases if release.count)) not in self._epsilons:
            self._epsilons[key] = self._epsilon_of([self._loss(release) for release in key])
        return self._epsilons[key]

    def running_epsilon(self, earlier: Sequence[Release], own: Release) -> float:
        """The same, but quicker when `own` has only grown in count since the last call."""
        before, loss = self._latest or (own, None)
        if loss and own.count > before.count and replace(before, count=own.count) == own:
            loss = loss.compose(self._loss(replace(own, count=own.count - before.count)))
        else:
            loss = self._loss(own)
        self._latest = own, loss
        return self._epsilon_of([*(self._loss(r) for r in earlier if r.count), loss])

    def _epsilon_of(self, losses: Sequence[PrivacyLossDistribution]) -> float:
        if not losses:
            return 0.0
        composed = reduce(PrivacyLossDistribution.compose, losses)
        return float(composed.get_epsilon_for_delta(self._delta))

    def calibrate(self, sampling_rate: float, count: int, earlier: Sequence[Release]) -> float:
        """The least noise multiplier at which `earlier` and `count` new releases fit the budget."""

        def overspend(noise: float) -> float:
            planned = Release(self._mechanism.name, noise, sampling_rate, count)
            return min(self.epsilon([*earlier, planned]) / self._budget, 10.0) - 1

        # Come down from much noise: too little makes the distribution wide and slow to compose.
        least, most = _NOISE_RANGE
        enough = min(16 * max(sampling_rate * math.sqrt(count) / self._budget, 1 / 8), most)
        while overspend(enough) > 0:
            if enough >= most:
                raise ValueError(
                    f"No noise fits {count} releases into epsilon {self._budget:g} at delta "
                    f"{self._delta:g}. Raise privacy.epsilon or privacy.delta."
                )
            enough *= 2
        while overspend(enough / 2) <= 0:
            enough /= 2
            if enough < least:
                return enough
        noise = float(brentq(overspend, enough / 2, enough, rtol=_TOLERANCE))
        while overspend(noise) > 0:
            noise *= 1 + _TOLERANCE
        return noise

    def share(self, release: Release) -> float:
        """The least s for which it has s times the budget at s times delta; inf if above 1."""
        # Far too little noise would take any amount of memory to compose.
        if release.noise_multiplier < 0.99 * self.calibrate(
            release.sampling_rate, release.count, ()
        ):
            return math.inf
        if not self.epsilon([release]) <= self._budget:
            return math.inf
        loss, short, enough = self._loss(release), 0.0, 1.0
        while enough - short > _TOLERANCE / 10:
            share = (short + enough) / 2
            if loss.get_delta_for_epsilon(share * self._budget) <= share * self._delta:
                enough = share
            else:
                short = share
        return enough

    def _build_loss(self, release: Release) -> PrivacyLossDistribution:
        return self._single_loss(replace(release, count=1)).self_compose(release.count)

    def _build_single_loss(self, release: Release) -> PrivacyLossDistribution:
        own = release.distribution == self._mechanism.name
        mechanism = self._mechanism if own else look_up(release.distribution).method
        if not isinstance(mechanism, Mechanism):
            raise ValueError(f"Releases of {release.distribution!r} have no privacy analysis.")
        resolution = self._budget * 3e-4
        return mechanism.privacy_loss(release.noise_multiplier, release.sampling_rate, resolution)


def accountant_for(mechanism: Mechanism, budget: float, delta: float) -> Accountant:
    """Jobs of a sweep share one, and so its calibration, unless the mechanism has settings."""
    if vars(mechanism):
        return Accountant(mechanism, budget, delta)
    return _shared_accountant(mechanism, budget, delta)


@cached(LRUCache(8), key=lambda mechanism, *rest: (type(mechanism), *rest))
def _shared_accountant(mechanism: Mechanism, budget: float, delta: float) -> Accountant:
    return Accountant(mechanism, budget, delta)
