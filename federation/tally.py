"""What the server has of a round: a running sum, and the replies that it must read one by one."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, Self

from torch import Tensor

from fediod.federation.messages import Broadcast, Reply
from fediod.privacy.encryption import Ciphertext


@dataclass
class Tally:
    """Tallies of several workers add up."""

    senders: list[int] = field(default_factory=list)  # whose replies arrived, usable or not
    rejected: list[int] = field(default_factory=list)
    total: Any = None  # the weighted sum: a Tensor or a Ciphertext, once it has a term
    norms: list[float] = field(default_factory=list)  # of those terms that are in the clear
    held: list[Reply] = field(default_factory=list)  # decoded, and not in `total`
    metrics: Counter[str] = field(default_factory=Counter)  # weighted sums
    metrics_weight: float = 0.0
    download_bytes: int = 0
    upload_bytes: int = 0
    seconds: float = 0.0  # on the simulated clock

    def add(self, update: Tensor | Ciphertext, weight: float = 1.0) -> None:
        """A ciphertext was weighted by its sender."""
        if isinstance(update, Ciphertext):
            self.total = update if self.total is None else self.total + update
        elif self.total is None:
            self.total = update * weight
        else:
            self.total.add_(update.to(self.total.device), alpha=weight)

    def merge(self, other: Self) -> None:
        self.senders += other.senders
        self.rejected += other.rejected
        self.norms += other.norms
        self.held += other.held
        self.metrics.update(other.metrics)
        self.metrics_weight += other.metrics_weight
        self.download_bytes += other.download_bytes
        self.upload_bytes += other.upload_bytes
        self.seconds = max(self.seconds, other.seconds)
        if self.total is None:
            self.total = other.total
        elif other.total is not None:
            self.add(other.total)


class Clients(Protocol):
    """A way of running clients. It holds no privacy logic."""

    def exchange(self, broadcast: Broadcast, cohort: Sequence[int]) -> Tally: ...

    def acknowledge(self, used: Collection[int], rejected: Collection[int]) -> None:
        """Tell the round's clients what became of their replies."""
