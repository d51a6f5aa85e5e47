"""How the round's mean moves the server's weights."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fediod.federation.client import Client, Workbench
from fediod.federation.layout import Layout, add_change
from fediod.federation.messages import Broadcast
from fediod.federation.plan import Stream, public_rng
from fediod.federation.seeding import isolated_globals, seed_globals


@dataclass(frozen=True)
class GradientStep:
    """The module's own optimiser, at the server, for clients that send gradients."""

    bench: Workbench
    owner: Client  # of the optimiser's state

    def __call__(self, gradient: Tensor, broadcast: Broadcast) -> Tensor:
        """The change of the weights."""
        bench = self.bench
        with isolated_globals():
            rng = public_rng(bench.plan.seed, Stream.SERVER, broadcast.round_index)
            seed_globals(int(rng.integers(2**32)))
            optimizer = bench.begin(bench.replica, self.owner, broadcast)
            bench.descend(optimizer, gradient, broadcast)
        self.owner.optimizer_state = optimizer.state_dict()
        return bench.update(bench.replica, broadcast)


@dataclass(frozen=True)
class GlobalModel:
    module: nn.Module
    optimizer: torch.optim.Optimizer
    layout: Layout
    gradient_step: GradientStep | None  # if clients send gradients

    def weights(self) -> dict[str, Tensor]:
        return {name: t.detach() for name, t in self.layout.tensors(self.module).items()}

    def step(self, mean: Tensor, broadcast: Broadcast) -> None:
        """Parameters follow the server's optimiser. Buffers are averaged, never stepped."""
        tensors = self.layout.tensors(self.module)
        update = mean[: self.layout.size]
        if self.gradient_step is not None:
            update = self.gradient_step(-update, broadcast)
        with torch.no_grad():
            for name, change in self.layout.split(update).items():
                if isinstance(tensors[name], nn.Parameter):
                    tensors[name].grad = -change.to(tensors[name])
                else:
                    add_change(tensors[name], change.to(tensors[name].device))
            self.optimizer.step()
        self.optimizer.zero_grad()

    def stand_still(self) -> None:
        """With no gradients a step moves nothing, but Lightning counts the round."""
        self.optimizer.step()
