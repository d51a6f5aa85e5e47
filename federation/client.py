"""The client half: a broadcast in, a reply out. Nothing else leaves it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, field
from typing import Any, Self

import torch
from torch import Tensor

from fediod.federation.algorithms import FedProx
from fediod.federation.corrections import Controlled, Proximal
from fediod.federation.layout import Layout
from fediod.federation.local_optimizer import LocalOptimizer, OptimizerState
from fediod.federation.messages import Broadcast, Compressed, Reply
from fediod.federation.options import Federation
from fediod.federation.plan import Plan, Stream, public_rng
from fediod.federation.records import Records
from fediod.federation.replica import Replica
from fediod.federation.shards import Holdings
from fediod.privacy.encryption import Ciphertext
from fediod.privacy.secure_random import SecureRandom


@dataclass
class Client:
    """What one site holds between rounds. Under a guarantee, all of it comes from noised values."""

    index: int
    optimizer_state: OptimizerState | None = None
    control: Tensor | None = None  # SCAFFOLD's variate
    residual: Tensor | None = None  # what compression has left out so far

    def settle(self, earlier: Self, *, used: bool, rejected: bool) -> None:
        """Take in what became of its reply. `earlier` is the client before that turn."""
        if not used:  # these two must stay in step with the server
            self.control, self.residual = earlier.control, earlier.residual
        if rejected:  # or its NaNs would come back at every turn
            self.optimizer_state = None


@dataclass(frozen=True, kw_only=True)
class Workbench:
    """What all the clients of one worker share."""

    federation: Federation
    replica: Replica
    records: Records
    shards: Holdings
    layout: Layout
    plan: Plan
    earlier_releases: int  # behind the starting weights; a seeded run must not repeat their noise
    schedules: dict[int, OptimizerState] = field(default_factory=dict)  # by the steps in a turn

    def begin(self, replica: Replica, client: Client, broadcast: Broadcast) -> LocalOptimizer:
        """Give the replica the global weights, and the client's optimiser."""
        self.layout.load(replica.module, broadcast.weights)
        optimizer = self._optimizer(replica, client, broadcast)
        weights = [weight for weight in replica.module.parameters() if weight.requires_grad]
        if isinstance(algorithm := self.federation.algorithm, FedProx):
            optimizer.correction = Proximal(weights, algorithm.mu)
        elif broadcast.control is not None:
            own = 0 if client.control is None else client.control.cpu()
            offset = (broadcast.control - own).to(replica.module.device)
            optimizer.correction = Controlled(weights, offset)
        return optimizer

    def descend(self, optimizer: LocalOptimizer, gradient: Tensor, broadcast: Broadcast) -> None:
        """Step the replica along a flat, noised gradient."""
        # Steps keep the scale of the first clip, so that an adaptive one doesn't change the rate.
        gradient = gradient * (self.plan.privacy.clip / broadcast.level.clip)
        weights = self.layout.tensors(self.replica.module)
        for name, piece in self.layout.split(gradient).items():
            weights[name].grad = piece.to(weights[name])
        optimizer.step()

    def finish(
        self, replica: Replica, client: Client, broadcast: Broadcast, optimizer: LocalOptimizer
    ) -> Tensor:
        """The update. The client keeps what it needs for its next turn."""
        if self.federation.keep_optimizer_state and optimizer.has_memory:
            client.optimizer_state = optimizer.state_dict()
        if isinstance(optimizer.correction, Controlled):
            client.control = optimizer.correction.mean_gradient.cpu()
        return self.update(replica, broadcast)

    def update(self, replica: Replica, broadcast: Broadcast) -> Tensor:
        return self.layout.difference(self.layout.tensors(replica.module), broadcast.weights)

    def secure_random(self, broadcast: Broadcast, client: Client) -> SecureRandom:
        stream = (self.earlier_releases, broadcast.round_index, client.index)
        return SecureRandom(self.plan.privacy.noise_seed, stream)

    def _optimizer(self, replica: Replica, client: Client, broadcast: Broadcast) -> LocalOptimizer:
        steps = self.plan.steps(client.index)
        if client.optimizer_state is not None:
            return LocalOptimizer(replica, broadcast, steps, client.optimizer_state)
        # A new optimiser's schedule catches up from the last new one's, not from the first round.
        optimizer = LocalOptimizer(replica, broadcast, steps, deepcopy(self.schedules.get(steps)))
        if optimizer.follows_the_clock:
            self.schedules[steps] = deepcopy(optimizer.state_dict())
        return optimizer


Upload = tuple[Client, Tensor, dict[str, Any]]  # a flat update, and metrics


class ClientHalf(ABC):
    """How clients turn a broadcast into their replies."""

    def __init__(self, bench: Workbench) -> None:
        self.bench = bench

    @abstractmethod
    def uploads(self, clients: Sequence[Client], broadcast: Broadcast) -> Iterator[Upload]:
        """Train, clip and noise."""

    def respond(self, clients: Sequence[Client], broadcast: Broadcast) -> Iterator[Reply]:
        controls = {client.index: client.control for client in clients}
        for client, update, metrics in self.uploads(clients, broadcast):
            if client.control is not None:
                before = controls[client.index]
                change = client.control if before is None else client.control - before.cpu()
                update = torch.cat([update, change.to(update)])
            if broadcast.public_key is not None:
                yield Reply(client.index, self._encrypt(client, update, broadcast), {})
            else:
                yield Reply(client.index, self._compress(client, update, broadcast), metrics)

    def _encrypt(self, client: Client, update: Tensor, cast: Broadcast) -> Ciphertext:
        assert cast.public_key is not None
        scale = self.bench.plan.weight(client.index) / cast.level.clip
        try:
            return cast.public_key.encrypt(update * scale)
        except ValueError:
            if self.bench.plan.privacy.is_pooled:  # there, keeping silent would depend on the data
                raise
            return Ciphertext(())  # it diverged, and the server will turn this away

    def _compress(self, client: Client, update: Tensor, cast: Broadcast) -> Tensor | Compressed:
        compression, size = self.bench.federation.compression, self.bench.layout.parameter_count
        if compression is None:
            return update
        values = update[:size].float().cpu()
        if client.residual is not None:
            values = values + client.residual.cpu()
        rng = public_rng(self.bench.plan.seed, Stream.ROUNDING, cast.round_index, client.index)
        content = compression.encode(values, rng)
        if compression.feeds_back:
            client.residual = values - compression.decode(content, size)
        return Compressed(content, update[size:].clone())
