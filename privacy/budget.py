"""A run's budget: the noise that it buys, and the guarantee that its releases leave."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import cast

from fediod.privacy import renyi
from fediod.privacy.accounting import Release, accountant_for
from fediod.privacy.guarantee import Guarantee
from fediod.privacy.mechanism import Mechanism
from fediod.privacy.settings import TRUST_MODELS, Privacy


@dataclass(frozen=True, kw_only=True)
class Exposure:
    """How a run will touch the data. All of it is fixed beforehand, and public."""

    accounts: int  # one for each client, or one for all if nobody may know who takes part
    partition: str  # a digest of how the records were dealt
    turns: int  # rounds that the busiest account takes part in
    releases_per_turn: int
    sampling_rate: float


class Budget:
    """`inherited` is the spend of the starting weights, or None if they are public."""

    def __init__(self, privacy: Privacy, exposure: Exposure, inherited: Guarantee | None) -> None:
        assert isinstance(privacy.method, Mechanism)
        self.privacy, self.exposure, self.inherited = privacy, exposure, inherited
        self.earlier = inherited.releases if inherited else ()
        self._composed = self.earlier  # those that the accountant doesn't carry already
        self._accountant = accountant_for(privacy.method, privacy.epsilon, privacy.delta)
        if inherited and inherited.renyi_order:
            assert inherited.epsilon is not None
            assert inherited.delta is not None
            carried = renyi.allowance(inherited.epsilon, inherited.delta, inherited.renyi_order)
            self._composed = ()
            self._use_renyi(inherited.renyi_order, carried)
        if inherited and inherited.epsilon is not None:
            self._check_inheritance(inherited)
        if privacy.adapts_noise and self.renyi_order is None:
            planned = self._release(self._calibrate(), exposure.turns)
            self._use_renyi(renyi.best_order(privacy.epsilon, privacy.delta, planned, self.earlier))

    @cached_property
    def even_multiplier(self) -> float:
        """The constant noise multiplier at which the planned turns spend the budget."""
        return self._calibrate()

    @property
    def renyi_order(self) -> int | None:
        return getattr(self._accountant, "order", None)

    def price(self, multiplier: float) -> float:
        """What a turn at this noise costs, where the budget pays for `exposure.turns`."""
        if multiplier == self.even_multiplier:
            return 1.0
        if not (self.privacy.adapts_noise and self.renyi_order):
            return math.inf
        asked, even = (self._release(noise, 1) for noise in (multiplier, self.even_multiplier))
        return renyi.cost(asked, self.renyi_order) / renyi.cost(even, self.renyi_order)

    def guarantee(self, turns: Mapping[float, int]) -> Guarantee:
        """What holds after so many turns at each noise multiplier."""
        privacy, inherited = self.privacy, self.inherited
        if inherited and inherited.epsilon is None:
            return Guarantee(mechanism=privacy.name)
        own = [self._release(multiplier, count) for multiplier, count in turns.items()]
        spent = Guarantee(
            mechanism=privacy.name,
            epsilon=self._epsilon(own),
            delta=privacy.delta,
            unit=privacy.unit,
            trust=privacy.trust,
            colluders=privacy.colluders if privacy.is_distributed else None,
            releases=(*self.earlier, *own),
            repeatable_noise=privacy.noise_seed is not None,
            partition=self.exposure.partition if privacy.per_client else None,
            renyi_order=self.renyi_order,
        )
        if inherited is None:
            return spent
        tolerated = {spent.colluders, inherited.colluders} - {None}
        return replace(
            spent,
            trust=max(privacy.trust, inherited.trust or privacy.trust, key=TRUST_MODELS.index),
            colluders=min(cast(set[int], tolerated), default=None),
            repeatable_noise=spent.repeatable_noise or inherited.repeatable_noise,
        )

    def _epsilon(self, own: list[Release]) -> float:
        if self.privacy.adapts_noise:
            return self.privacy.epsilon  # a filter's bound: what happened to be spent is none
        planned = self._release(self.even_multiplier, self.exposure.turns)
        if own and own != [planned] and self.renyi_order is None:
            return self._accountant.running_epsilon(self._composed, *own)
        return self._accountant.epsilon([*self._composed, *own])

    def _calibrate(self) -> float:
        count = self.exposure.turns * self.exposure.releases_per_turn
        return self._accountant.calibrate(self.exposure.sampling_rate, count, self._composed)

    def _release(self, multiplier: float, turns: int) -> Release:
        count = turns * self.exposure.releases_per_turn
        return Release(self.privacy.method.name, multiplier, self.exposure.sampling_rate, count)

    def _use_renyi(self, order: int, carried: float = 0.0) -> None:
        renyi.cost(self._release(1.0, 1), order)  # refuses any noise but Gaussian
        privacy = self.privacy
        self._accountant = renyi.RenyiAccountant(privacy.epsilon, privacy.delta, order, carried)

    def _check_inheritance(self, inherited: Guarantee) -> None:
        privacy = self.privacy
        if inherited.unit != privacy.unit:
            raise ValueError(
                f"The starting weights were protected per {inherited.unit}, which doesn't add "
                f"up with a budget per {privacy.unit}. Set privacy.unit={inherited.unit}."
            )
        if privacy.per_client and inherited.partition != self.exposure.partition:
            raise ValueError(
                "The starting weights were protected per client, but for other clients. Keep "
                "the data, clients, partition and seed of the run that trained them."
            )
        if (spent := self._accountant.epsilon(self._composed)) > 0.99 * privacy.epsilon:
            raise ValueError(
                f"The starting weights have already spent epsilon {spent:.3g}, and the budget "
                f"of {privacy.epsilon:g} includes that. Raise privacy.epsilon."
            )
