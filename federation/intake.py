"""The server's checks on replies. Sizes are public, so no reply has a say in its own weight."""

import math
import statistics
from collections.abc import Iterable
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.linalg import vector_norm

from fediod.federation.compression import Compression
from fediod.federation.layout import Layout
from fediod.federation.messages import Broadcast, Compressed, Reply
from fediod.federation.plan import Plan
from fediod.federation.tally import Tally
from fediod.privacy.encryption import Ciphertext
from fediod.privacy.mechanism import Mechanism

_OVERSIZE = 100  # times the round's median


@dataclass(frozen=True, kw_only=True)
class Intake:
    plan: Plan
    layout: Layout
    length: int  # of an update
    compression: Compression | None
    holds_all: bool

    def receive(self, replies: Iterable[Reply], broadcast: Broadcast, tally: Tally) -> None:
        """Add up replies as they come. One that is larger than the model waits for `admit`."""
        large = self._large_norm(broadcast)
        for reply in replies:
            tally.senders.append(client := reply.client)
            try:
                update, norm = self._read(reply, broadcast)
            except ValueError:
                tally.rejected.append(client)
                continue
            weight = self.plan.weight(client)
            tally.metrics.update({name: weight * value for name, value in reply.metrics.items()})
            tally.metrics_weight += weight
            is_large = norm * self.plan.scale(client) > large
            if self.holds_all or (is_large and not self.plan.privacy.is_pooled):
                tally.held.append(replace(reply, update=update))
            else:
                tally.add(update, weight)
                tally.norms.append(norm)

    def admit(self, broadcast: Broadcast, tally: Tally) -> list[Reply]:
        """The held replies, less any that dwarfs both the model and the other updates."""
        held = sorted(tally.held, key=lambda reply: reply.client)
        if not held or broadcast.public_key or self.plan.privacy.is_pooled:
            return held  # pooled noise allows no step that compares updates
        norms = [float(vector_norm(reply.plain)) for reply in held]
        typical = statistics.median_low([*tally.norms, *filter(math.isfinite, norms)] or [0])
        large = self._large_norm(broadcast)
        oversized = {
            reply.client
            for reply, norm in zip(held, norms, strict=True)
            if not (norm <= _OVERSIZE * typical or norm * self.plan.scale(reply.client) <= large)
        }
        tally.rejected += oversized
        return [reply for reply in held if reply.client not in oversized]

    def _read(self, reply: Reply, broadcast: Broadcast) -> tuple[Tensor | Ciphertext, float]:
        """The decoded update and its norm, or a ValueError."""
        update, size = reply.update, self.layout.parameter_count
        if broadcast.public_key is not None:
            if not (isinstance(update, Ciphertext) and update.holds(self.length)):
                raise ValueError("It is no ciphertext of this model.")
            return update, 0.0
        if isinstance(update, Compressed) and self.compression:
            if update.rest.shape != (self.length - size,):
                raise ValueError("It has the wrong shape.")
            parameters = self.compression.decode(update.parameters, size)
            update = torch.cat([parameters.to(update.rest), update.rest])
        if not isinstance(update, Tensor) or update.shape != (self.length,):
            raise ValueError("It has the wrong shape.")
        if not update.is_floating_point():
            raise ValueError("It has the wrong type.")
        update = update.to(self.layout.dtype)
        norm = float(vector_norm(update))
        if not norm * self.plan.scale(reply.client) < self._limit(broadcast):
            raise ValueError("It isn't finite, or no clipped update could be so large.")
        return update, norm

    def _limit(self, broadcast: Broadcast) -> float:
        """Under central trust no honest update reaches this, with or without its vote."""
        privacy = self.plan.privacy
        if not privacy.is_pooled:
            return math.inf
        assert isinstance(privacy.method, Mechanism)
        in_l2 = self.length ** max(0.5 - 1 / privacy.method.norm, 0)
        most_drawn = 1 / self.plan.sampling_rate if privacy.per_record else 1
        return 2 * in_l2 * most_drawn * broadcast.level.clip

    def _large_norm(self, broadcast: Broadcast) -> float:
        """Above this an update is larger than the model, even one that starts at zero."""
        weights = [broadcast.weights[name] for name in self.layout.parameter_names]
        return float(torch.nn.utils.get_total_norm(weights)) + 1
