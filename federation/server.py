"""The server half."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from fediod.federation.adaptation import next_level
from fediod.federation.aggregation import Clients, Tally
from fediod.federation.global_model import GlobalModel
from fediod.federation.messages import Broadcast
from fediod.federation.options import Federation
from fediod.federation.plan import Plan
from fediod.privacy.encryption import KeyHolder
from fediod.privacy.ledger import Ledger
from fediod.privacy.noised_sum import NoisedSum
from fediod.privacy.schedules import NoiseLevel
from fediod.privacy.secure_random import SecureRandom


@dataclass(kw_only=True)
class Server:
    federation: Federation
    plan: Plan
    model: GlobalModel
    clients: Clients
    level: NoiseLevel
    ledger: Ledger | None  # None, like `release`, when there is no guarantee to keep
    release: NoisedSum | None
    key_holder: KeyHolder | None  # another party: the server only hands it each round's sum

    def run_round(
        self, index: int, validation: dict[str, float], random: SecureRandom
    ) -> dict[str, float] | None:
        """Run one round and return its metrics, or None if the budget allows no more."""
        cohort = self._charge(index, self.plan.cohort(index, random))
        if cohort is None:
            return None
        public_key = self.key_holder.public_key if self.key_holder else None
        broadcast = Broadcast(index, self.model.weights(), validation, self.level, public_key)
        tally = self.clients.exchange(broadcast, cohort)  # they train, clip, noise and encrypt
        self._observe(tally)
        if len(tally.senders) < self.federation.quorum:
            return {"skipped": 1.0}
        total = self._decrypt(tally, index)
        if self.release is not None:
            total = self.release.at_server(total, self.level, random)
        mean = total / self.plan.divisor(tally.senders)
        self.model.step(mean, broadcast)
        self.level = next_level(self.level, mean, tally.replies, self.plan, self.ledger)
        return self._metrics(broadcast, cohort, tally, mean)

    def _charge(self, index: int, cohort: list[int]) -> list[int] | None:
        """Those who can pay for the round, if they are enough."""
        if self.ledger is None:
            return cohort
        if self.plan.has_secret_cohorts:
            return cohort if self.ledger.charge(index, [0], self.level.multiplier) else None
        paying = self.ledger.charge(index, cohort, self.level.multiplier)
        return paying if len(paying) >= max(self.federation.quorum, 1) else None

    def _observe(self, tally: Tally) -> None:
        if tally.diverged:
            warnings.warn(
                "A client's training diverged, and its update counts as zero. Lower the learning "
                "rate.",
                stacklevel=1,
            )
        if self.federation.on_reply is not None:
            for reply in tally.replies:
                self.federation.on_reply(reply)

    def _decrypt(self, tally: Tally, index: int) -> Tensor:
        if not tally.senders:
            assert self.release is not None, "only a secret cohort can be empty"
            return torch.zeros(self.release.length)
        if self.key_holder is None:
            return tally.total
        return self.key_holder.decrypt_sum(tally.total, index) * self.level.clip

    def _metrics(
        self, broadcast: Broadcast, cohort: Sequence[int], tally: Tally, mean: Tensor
    ) -> dict[str, float]:
        weight = sum(map(self.plan.weight, tally.senders))
        metrics = {name: total / weight for name, total in tally.metrics.items()}
        downloads, uploaded = len(cohort), tally.upload_bytes
        if self.plan.has_secret_cohorts:  # the real traffic would tell how many took part
            key, downloads = broadcast.public_key, self.plan.cohort_size
            uploaded = downloads * (key.encrypt(0 * mean) if key else mean).nbytes
        metrics["download_mb"] = downloads * sum(t.nbytes for t in broadcast.weights.values()) / 1e6
        metrics["upload_mb"] = uploaded / 1e6
        if self.plan.privacy.adapts_noise:
            metrics["noise_multiplier"] = broadcast.level.multiplier
        elif self.plan.privacy.adaptation:
            metrics["clip"] = broadcast.level.clip
        return metrics
