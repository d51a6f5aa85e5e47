"""From the clients' replies to their weighted sum."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

from torch import Tensor

from fediod.federation.messages import Broadcast, Reply


@dataclass
class Tally:
    """A running sum for FedAvg (McMahan et al., AISTATS 2017). Tallies of workers add up."""

    senders: list[int] = field(default_factory=list)
    total: Any = None  # a Tensor or a Ciphertext, once there is a sender
    metrics: Counter[str] = field(default_factory=Counter)
    upload_bytes: int = 0
    diverged: int = 0
    replies: list[Reply] = field(default_factory=list)  # only for a server that reads single ones

    def add(self, reply: Reply, weight: float, keep: bool) -> None:
        """`weight` is public, so no reply in the clear has a say in its own."""
        update = reply.update
        self.senders.append(reply.client)
        self.upload_bytes += update.nbytes
        self.metrics.update({name: weight * value for name, value in reply.metrics.items()})
        if isinstance(update, Tensor):
            if not update.sum().isfinite():
                update, self.diverged = update.new_zeros(update.shape), self.diverged + 1
            self.total = update.new_zeros(update.shape) if self.total is None else self.total
            self.total.add_(update, alpha=weight)
        else:
            self._add_total(update)
        if keep:
            self.replies.append(replace(reply, update=update))

    def merge(self, other: Self) -> None:
        self.senders += other.senders
        self.metrics.update(other.metrics)
        self.upload_bytes += other.upload_bytes
        self.diverged += other.diverged
        self.replies += other.replies
        if other.total is not None:
            self._add_total(other.total)

    def _add_total(self, more: Any) -> None:
        if isinstance(self.total, Tensor):
            more = more.to(self.total.device)
        self.total = more if self.total is None else self.total + more


class Clients(Protocol):
    """A way of running clients. It holds no privacy logic."""

    def exchange(self, broadcast: Broadcast, cohort: Sequence[int]) -> Tally: ...
