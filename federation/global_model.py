"""How the round's mean moves the server's weights."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fediod.federation.layout import Layout, add_change
from fediod.federation.messages import Broadcast
from fediod.federation.per_record import GradientStep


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
