"""Who trains when, for how long and with what weight. It is fixed before training, and public."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from fediod.privacy.budget import Exposure
from fediod.privacy.secure_random import SecureRandom
from fediod.privacy.settings import Privacy


class Stream(IntEnum):
    """The uses of the run's seed. Noise and accounted sampling are never among them."""

    PARTITION = 0
    COHORT = 1
    ORDER = 2
    TRAINING = 3
    SERVER = 4
    FAULTS = 5
    DROPOUT = 6
    LOSS = 7
    MIXING = 8
    ROUNDING = 9


def public_rng(seed: int, stream: Stream, *labels: int) -> np.random.Generator:
    """Derived afresh from its labels, so that a resumed run needs no generator state."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *labels)))


@dataclass(frozen=True, kw_only=True)
class Plan:
    sizes: tuple[int, ...]  # records at each client
    partition: str  # a digest of how the records were dealt
    rounds: int
    cohort_size: int
    local_epochs: float
    local_steps: int | None
    batch_size: int
    drop_last: bool
    privacy: Privacy
    seed: int

    @cached_property
    def has_secret_cohorts(self) -> bool:
        """Only a trusted server can keep to itself who took part, which amplifies privacy."""
        privacy = self.privacy
        return privacy.per_client and privacy.trust == "central" and self._fraction < 1

    def cohort(self, round_index: int, random: SecureRandom) -> list[int]:
        if self.has_secret_cohorts:
            return random.poisson_sample(len(self.sizes), self._fraction)
        return self._public_cohort(round_index)

    @cached_property
    def sampling_rate(self) -> float:
        """One rate for every record: a client of the mean size expects `batch_size` of them."""
        return min(self.batch_size / self._mean_size, 1.0)

    def batches_per_epoch(self, client: int) -> int:
        if self.privacy.per_record:
            return round(1 / self.sampling_rate)
        batches = self.sizes[client] / self.batch_size
        return max(math.floor(batches), 1) if self.drop_last else math.ceil(batches)

    def steps(self, client: int) -> int:
        """Local steps in one turn."""
        return self.local_steps or max(round(self.local_epochs * self.batches_per_epoch(client)), 1)

    def work(self, client: int) -> float:
        """About how many records a turn reads."""
        size = self.sizes[client]
        batch = self.sampling_rate * size if self.privacy.per_record else min(self.batch_size, size)
        return self.steps(client) * batch

    @cached_property
    def sends_gradients(self) -> bool:
        """With one per-record step a round, clients send its sum and the server takes the step."""
        return self.privacy.per_record and self.steps(0) == 1

    def weight(self, client: int) -> float:
        """The factor on a client's reply. Under pooled noise, any but 1 would scale its clip."""
        if self.sends_gradients or self.privacy.is_pooled:
            return 1.0
        return self.sizes[client] / self._mean_size

    def scale(self, client: int) -> float:
        """The factor that makes its reply comparable with those of clients of other sizes."""
        return 1 / (self.sampling_rate * self.sizes[client]) if self.sends_gradients else 1.0

    def divisor(self, senders: Sequence[int]) -> float:
        """What turns their weighted sum into a mean: an expected count, never a drawn one."""
        if self.has_secret_cohorts:
            return self.cohort_size
        if self.sends_gradients:
            return self.sampling_rate * sum(self.sizes[client] for client in senders)
        return sum(map(self.weight, senders))

    def exposure(self) -> Exposure:
        if self.has_secret_cohorts:
            accounts, turns, rate = 1, self.rounds, self._fraction
        else:
            # Public cohorts amplify nothing. They only leave even the busiest client fewer turns.
            taken = np.zeros(len(self.sizes), int)
            for index in range(self.rounds):
                taken[self._public_cohort(index)] += 1
            accounts, turns = len(taken), int(taken.max())
            rate = self.sampling_rate if self.privacy.per_record else 1.0
        return Exposure(
            accounts=accounts,
            partition=self.partition,
            turns=turns,
            releases_per_turn=self.steps(0) if self.privacy.per_record else 1,
            sampling_rate=rate,
        )

    @cached_property
    def _mean_size(self) -> float:
        return sum(self.sizes) / len(self.sizes)

    @property
    def _fraction(self) -> float:
        return self.cohort_size / len(self.sizes)

    def _public_cohort(self, round_index: int) -> list[int]:
        rng = public_rng(self.seed, Stream.COHORT, round_index)
        return sorted(rng.choice(len(self.sizes), self.cohort_size, replace=False).tolist())
