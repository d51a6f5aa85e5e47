"""A simulated network. Its clock is computed, so nothing sleeps and results repeat."""

import math
from dataclasses import dataclass

from fediod.federation.plan import Plan, Stream, public_rng


@dataclass(frozen=True, kw_only=True)
class Network:
    """The default is the ideal network of Chen et al.

    Args:
        name: What reports call it.
        latency_ms: One way.
        bandwidth_mbps: Megabits a second, for each client and direction.
        packet_loss: The chance that an upload is lost. It is not sent again.
        dropout: The chance that a chosen client is away for the round.
        deadline: Seconds after which the server goes on without the missing uploads.
        records_per_second: A client's speed on this clock. A measured one would depend on its data.
    """

    name: str = "ideal"
    latency_ms: float = 10.0
    bandwidth_mbps: float = 10_000.0
    packet_loss: float = 0.0
    dropout: float = 0.0
    deadline: float | None = None
    records_per_second: float = 1000.0

    def __post_init__(self) -> None:
        if not (0 <= self.packet_loss < 1 and 0 <= self.dropout < 1):
            raise ValueError("network.packet_loss and network.dropout are from 0 to below 1.")
        rates = (self.bandwidth_mbps, self.records_per_second, self._limit)
        if not (0 <= self.latency_ms < math.inf and all(rate > 0 for rate in rates)):
            raise ValueError(f"Latency must be at least 0, and speeds and deadline above: {self}.")

    @property
    def loses_at_random(self) -> bool:
        return bool(self.packet_loss or self.dropout)

    def is_away(self, plan: Plan, round_index: int, client: int) -> bool:
        return _happens(self.dropout, plan, Stream.DROPOUT, round_index, client)

    def deliver(self, plan: Plan, round_index: int, client: int, sent: int) -> tuple[bool, float]:
        """Whether an upload arrives, and how long the server waits. `sent` is both ways' bytes."""
        seconds = self._least_seconds(plan, client) + 8e-6 * sent / self.bandwidth_mbps
        if seconds > self._limit or _happens(
            self.packet_loss, plan, Stream.LOSS, round_index, client
        ):
            return False, self.deadline or seconds
        return True, seconds

    def check_deadline(self, plan: Plan) -> None:
        if self.deadline is not None:
            quickest = min(self._least_seconds(plan, c) for c in range(len(plan.sizes)))
            if quickest > self.deadline:
                raise ValueError(
                    f"No client can meet network.deadline={self.deadline:g}: the quickest needs "
                    f"over {quickest:.3g} simulated seconds."
                )

    def _least_seconds(self, plan: Plan, client: int) -> float:
        return 2e-3 * self.latency_ms + plan.work(client) / self.records_per_second

    @property
    def _limit(self) -> float:
        return math.inf if self.deadline is None else self.deadline


def _happens(chance: float, plan: Plan, stream: Stream, *labels: int) -> bool:
    return chance > 0 and public_rng(plan.seed, stream, *labels).random() < chance
