"""The server half."""

from dataclasses import dataclass

import torch
from torch import Tensor

from fediod.federation.adaptation import next_level
from fediod.federation.aggregators import median
from fediod.federation.global_model import GlobalModel
from fediod.federation.intake import Intake
from fediod.federation.messages import Broadcast, Reply
from fediod.federation.options import Federation
from fediod.federation.plan import Plan, Stream, public_rng
from fediod.federation.round_metrics import round_metrics
from fediod.federation.tally import Clients, Tally
from fediod.privacy.encryption import KeyHolder
from fediod.privacy.ledger import Ledger
from fediod.privacy.noised_sum import NoisedSum
from fediod.privacy.schedules import NoiseLevel
from fediod.privacy.secure_random import SecureRandom


@dataclass
class ServerState:
    """What the server carries from round to round, besides the model and its optimiser."""

    level: NoiseLevel
    control: Tensor | None  # SCAFFOLD's variate


@dataclass(frozen=True, kw_only=True)
class Server:
    federation: Federation
    plan: Plan
    model: GlobalModel
    clients: Clients
    intake: Intake
    state: ServerState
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
        broadcast = self._broadcast(index, validation)
        tally = self.clients.exchange(broadcast, cohort)  # train, clip, noise, compress, encrypt
        replies = self._screen(broadcast, tally)
        usable = set(tally.senders) - set(tally.rejected)
        if enough := len(usable) >= self.federation.quorum:
            mean = self._aggregate(broadcast, tally, replies, random)  # decrypt, central noise
            self.model.step(mean, broadcast)
            self._adapt(mean, tally, replies)
        else:
            self.model.stand_still()
        self.clients.acknowledge(usable if enough else (), tally.rejected)
        return round_metrics(broadcast, len(cohort), tally, self.intake, skipped=not enough)

    def _charge(self, index: int, cohort: list[int]) -> list[int] | None:
        """Those who can pay for the round, if they are enough. Those who drop out stay charged."""
        multiplier = self.state.level.multiplier
        if self.ledger is None:
            return cohort
        if self.plan.has_secret_cohorts:
            return cohort if self.ledger.charge(index, [0], multiplier) else None
        paying = self.ledger.charge(index, cohort, multiplier)
        return paying if len(paying) >= max(self.federation.quorum, 1) else None

    def _broadcast(self, index: int, validation: dict[str, float]) -> Broadcast:
        state, key = self.state, self.key_holder.public_key if self.key_holder else None
        return Broadcast(index, self.model.weights(), validation, state.level, state.control, key)

    def _screen(self, broadcast: Broadcast, tally: Tally) -> list[Reply]:
        if self.federation.on_reply is not None:
            for reply in tally.held:
                self.federation.on_reply(reply)
        return self.intake.admit(broadcast, tally)

    def _aggregate(
        self, broadcast: Broadcast, tally: Tally, replies: list[Reply], random: SecureRandom
    ) -> Tensor:
        if self.federation.aggregator is not None:
            return self._compare(broadcast, replies)
        for reply in replies:
            tally.add(reply.summand, self.plan.weight(reply.client))
        if tally.total is None:  # a trusted server releases its noise even then
            total = torch.zeros(self.intake.length)
        elif self.key_holder is not None:
            total = self.key_holder.decrypt_sum(tally.total, broadcast.round_index)
            total *= broadcast.level.clip
        else:
            total = tally.total
        if self.release is not None:
            total = self.release.at_server(total, broadcast.level, random)
        return total / self.plan.divisor(tally.senders or range(len(self.plan.sizes)))

    def _compare(self, broadcast: Broadcast, replies: list[Reply]) -> Tensor:
        """The aggregator's choice of parameters. Buffers and votes take their median."""
        plan, size, device = self.plan, self.intake.layout.parameter_count, replies[0].plain.device
        updates = torch.stack([r.plain.to(device) * plan.scale(r.client) for r in replies])
        sizes = updates.new_tensor([plan.sizes[reply.client] for reply in replies])
        rng = public_rng(plan.seed, Stream.MIXING, broadcast.round_index)
        assert self.federation.aggregator is not None
        chosen = self.federation.aggregator(updates[:, :size], sizes, plan.cohort_size, rng)
        return torch.cat([chosen, median(updates[:, size:])])

    def _adapt(self, mean: Tensor, tally: Tally, replies: list[Reply]) -> None:
        state, plan = self.state, self.plan
        if state.control is not None:
            mean, change = mean.split([len(mean) - len(state.control), len(state.control)])
            share = plan.divisor(tally.senders) / len(plan.sizes)
            state.control = state.control + share * change.to(state.control)
        state.level = next_level(state.level, mean, replies, plan, self.ledger)
