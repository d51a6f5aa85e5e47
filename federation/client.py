"""The client half: a broadcast in, a reply out. Nothing else leaves it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from fediod.federation.layout import Layout
from fediod.federation.local_optimizer import LocalOptimizer, OptimizerState
from fediod.federation.messages import Broadcast, Reply
from fediod.federation.plan import Plan
from fediod.federation.records import Records
from fediod.federation.replica import Replica
from fediod.federation.shards import Shards
from fediod.privacy.secure_random import SecureRandom


@dataclass
class Client:
    """What one site holds between rounds."""

    index: int
    optimizer_state: OptimizerState | None = None


@dataclass(frozen=True, kw_only=True)
class Workbench:
    """What all the clients of one worker share."""

    replica: Replica
    records: Records
    shards: Shards
    layout: Layout
    plan: Plan
    keep_optimizer_state: bool
    earlier_releases: int  # behind the starting weights; a seeded run must not repeat their noise
    schedules: dict[int, OptimizerState] = field(default_factory=dict)  # by the steps in a turn

    def begin(self, replica: Replica, client: Client, broadcast: Broadcast) -> LocalOptimizer:
        """Give the replica the global weights, and the client's optimiser."""
        self.layout.load(replica.module, broadcast.weights)
        return self.optimizer(replica, client, broadcast)

    def optimizer(self, replica: Replica, client: Client, broadcast: Broadcast) -> LocalOptimizer:
        steps = self.plan.steps(client.index)
        if client.optimizer_state is not None:
            return LocalOptimizer(replica, broadcast, steps, client.optimizer_state)
        # A new optimiser's schedule catches up from the last new one's, not from the first round.
        optimizer = LocalOptimizer(replica, broadcast, steps, deepcopy(self.schedules.get(steps)))
        if optimizer.follows_the_clock:
            self.schedules[steps] = optimizer.snapshot()
        return optimizer

    def keep(self, client: Client, optimizer: LocalOptimizer) -> None:
        if self.keep_optimizer_state and optimizer.has_memory:
            client.optimizer_state = optimizer.state_dict()

    def update(self, replica: Replica, broadcast: Broadcast) -> Tensor:
        return self.layout.difference(self.layout.tensors(replica.module), broadcast.weights)

    def secure_random(self, broadcast: Broadcast, client: Client) -> SecureRandom:
        stream = (self.earlier_releases, broadcast.round_index, client.index)
        return SecureRandom(self.plan.privacy.noise_seed, stream)


Upload = tuple[Client, Tensor, dict[str, Any]]  # a flat update, and metrics


class ClientHalf(ABC):
    """How clients turn a broadcast into their replies."""

    def __init__(self, bench: Workbench) -> None:
        self.bench = bench

    def respond(self, clients: Sequence[Client], broadcast: Broadcast) -> Iterator[Reply]:
        for client, update, metrics in self.uploads(clients, broadcast):
            if broadcast.public_key is None:
                yield Reply(client.index, update, metrics)
            else:
                scale = self.bench.plan.weight(client.index) / broadcast.level.clip
                yield Reply(client.index, broadcast.public_key.encrypt(update * scale), {})

    @abstractmethod
    def uploads(self, clients: Sequence[Client], broadcast: Broadcast) -> Iterator[Upload]: ...
