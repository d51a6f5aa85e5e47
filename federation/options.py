"""What a user asks of a federation."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fediod.federation.aggregators import Aggregator
from fediod.federation.algorithms import FedAvg
from fediod.federation.attacks import Attack
from fediod.federation.compatibility import check_compatible
from fediod.federation.compression import Compression
from fediod.federation.messages import Reply
from fediod.federation.network import Network
from fediod.federation.shards import Partition
from fediod.privacy.encryption import MOST_SUMMANDS
from fediod.privacy.settings import Privacy


@dataclass(frozen=True, kw_only=True)
class Federation:
    """The options of `FederatedStrategy`, which documents them."""

    clients: int
    privacy: Privacy
    algorithm: FedAvg
    aggregator: Aggregator | None
    encryption: str
    compression: Compression | None
    attack: Attack | None
    network: Network
    fraction: float
    local_epochs: float
    local_steps: int | None
    partition: Partition | None
    keep_optimizer_state: bool
    workers: int | None
    seed: int
    ledger_path: Path | None
    on_reply: Callable[[Reply], None] | None

    def __post_init__(self) -> None:
        for name in ("clients", "local_steps", "workers"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise ValueError(f"{name} must be at least 1, not {value}.")
        if not 0 < self.local_epochs < math.inf:
            raise ValueError(f"local_epochs must be above 0, not {self.local_epochs}.")
        if not 0 < self.fraction <= 1:
            raise ValueError(f"fraction must be above 0 and at most 1, not {self.fraction}.")
        if self.seed < 0:
            raise ValueError(f"seed must be at least 0, not {self.seed}.")
        if self.encryption not in ("none", "ckks"):
            raise ValueError(f"encryption must be none or ckks, not {self.encryption!r}.")
        check_compatible(self)
        self._check_cohort()

    @property
    def is_encrypted(self) -> bool:
        return self.encryption != "none"

    @property
    def cohort_size(self) -> int:
        return max(round(self.fraction * self.clients), 1)

    @property
    def quorum(self) -> int:
        """The fewest usable replies with which a round takes its step."""
        if self.privacy.is_distributed:
            return self.cohort_size - self.privacy.dropouts
        if self.privacy.is_pooled:
            return 0  # the server is trusted, and adds all the noise
        if self.aggregator is not None:
            return self.aggregator.fewest(self.cohort_size)
        return 2 if self.is_encrypted else 1

    @property
    def noise_shares(self) -> int | None:
        """How many clients' noise must add up to the whole; None if the server adds it."""
        if self.privacy.is_distributed:
            return self.quorum - self.privacy.colluders
        return None if self.privacy.is_pooled else 1

    @property
    def reads_replies(self) -> bool:
        return any((self.privacy.adapts_noise, self.aggregator, self.attack, self.on_reply))

    def _check_cohort(self) -> None:
        privacy, size = self.privacy, self.cohort_size
        if privacy.is_distributed and self.quorum <= privacy.colluders:
            raise ValueError(
                f"Of {size} clients a round, {privacy.dropouts} may drop out and "
                f"{privacy.colluders} collude, which leaves no secret noise. Add clients, or use "
                "privacy.trust=local."
            )
        if self.is_encrypted and size > MOST_SUMMANDS:
            raise ValueError(
                f"An encrypted sum is exact for up to {MOST_SUMMANDS:,} clients a round, not "
                f"{size:,}. Lower federation.fraction."
            )
        if size < self.quorum and self.aggregator is not None:
            raise ValueError(
                f"{self.aggregator} needs {self.quorum} updates, and a round has {size}. Add "
                "clients, or lower aggregator.tolerance."
            )
        if size < self.quorum:
            raise ValueError(
                "Encryption hides an update in a sum, and a round has only one. Add clients, or "
                "set encryption=none."
            )
