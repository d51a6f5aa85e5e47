"""The server half."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from fediod.federation.aggregation import weighted_mean
from fediod.federation.layout import Layout, add_change
from fediod.federation.messages import Broadcast, Clients
from fediod.federation.plan import Plan
from fediod.privacy.ledger import Ledger


@dataclass(frozen=True)
class Server:
    module: nn.Module
    optimizer: torch.optim.Optimizer
    layout: Layout
    plan: Plan
    clients: Clients
    ledger: Ledger | None  # None when there is no guarantee to keep

    def run_round(self, index: int, validation: dict[str, float]) -> dict[str, float] | None:
        """Run one round and return its metrics, or None if the budget allows no more."""
        cohort = self.plan.cohort(index)
        if self.ledger is not None:
            cohort = self.ledger.charge(index, cohort)
        if not cohort:
            return None
        weights = {name: t.detach() for name, t in self.layout.tensors(self.module).items()}
        replies = self.clients.exchange(Broadcast(index, weights, validation), cohort)
        update, metrics = weighted_mean(replies, {c: self.plan.sizes[c] for c in cohort})
        self._step(update)
        return metrics | {
            "download_mb": len(cohort) * sum(tensor.nbytes for tensor in weights.values()) / 1e6,
            "upload_mb": len(cohort) * update.nbytes / 1e6,
        }

    @torch.no_grad()
    def _step(self, update: Tensor) -> None:
        """Parameters follow the optimiser. Buffers are averaged, never stepped."""
        tensors = self.layout.tensors(self.module)
        for name, change in self.layout.split(update).items():
            if isinstance(tensors[name], nn.Parameter):
                tensors[name].grad = -change.to(tensors[name].dtype)
            else:
                add_change(tensors[name], change)
        self.optimizer.step()
        self.optimizer.zero_grad()
