"""Who trains when, and for how long. It is fixed before training, and public."""

import math
from collections import Counter
from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np

from fediod.privacy.ledger import Exposure


class Stream(IntEnum):
    """The uses of the run's seed. Noise and accounted sampling are never among them."""

    PARTITION = 0
    COHORT = 1
    ORDER = 2
    TRAINING = 3


def public_rng(seed: int, stream: Stream, *labels: int) -> np.random.Generator:
    """Derived afresh from its labels, so that a resumed run needs no generator state."""
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *labels)))


@dataclass(frozen=True, kw_only=True)
class Plan:
    sizes: tuple[int, ...]  # records at each client
    partition: str  # a digest of who holds which records
    rounds: int
    fraction: float
    local_epochs: int
    local_steps: int | None
    batch_size: int
    drop_last: bool
    per_record: bool
    seed: int

    def cohort(self, round_index: int) -> list[int]:
        clients = len(self.sizes)
        count = max(round(self.fraction * clients), 1)
        rng = public_rng(self.seed, Stream.COHORT, round_index)
        return sorted(rng.choice(clients, count, replace=False).tolist())

    @cached_property
    def sampling_rate(self) -> float:
        """One rate for every record: a client of the mean size expects `batch_size` of them."""
        return min(self.batch_size * len(self.sizes) / sum(self.sizes), 1.0)

    def batches_per_epoch(self, client: int) -> int:
        if self.per_record:
            return round(1 / self.sampling_rate)
        batches = self.sizes[client] / self.batch_size
        return max(math.floor(batches), 1) if self.drop_last else math.ceil(batches)

    def steps(self, client: int) -> int:
        """Local steps in one turn."""
        return self.local_steps or self.local_epochs * self.batches_per_epoch(client)

    def exposure(self) -> Exposure:
        # The server sees who takes part, so sampling clients amplifies nothing. It only means
        # that even the busiest client takes fewer turns.
        turns = Counter(client for index in range(self.rounds) for client in self.cohort(index))
        return Exposure(
            clients=len(self.sizes),
            partition=self.partition,
            turns=max(turns.values()),
            releases_per_turn=self.steps(0) if self.per_record else 1,
            sampling_rate=self.sampling_rate if self.per_record else 1.0,
        )
