"""What a user asks of a federation, and which combinations have no valid analysis."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from fediod.federation.messages import Reply
from fediod.federation.plan import Plan
from fediod.federation.shards import Partition
from fediod.privacy.mechanism import Mechanism
from fediod.privacy.schedules import AdaptiveClip
from fediod.privacy.settings import Privacy


@dataclass(frozen=True, kw_only=True)
class Federation:
    """The options of `FederatedStrategy`, which documents them."""

    clients: int
    privacy: Privacy
    encryption: str
    fraction: float
    local_epochs: int
    local_steps: int | None
    partition: Partition | None
    keep_optimizer_state: bool
    workers: int | None
    seed: int
    ledger_path: Path | None
    on_reply: Callable[[Reply], None] | None

    def __post_init__(self) -> None:
        for name in ("clients", "local_epochs", "local_steps", "workers"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise ValueError(f"{name} must be at least 1, not {value}.")
        if not 0 < self.fraction <= 1:
            raise ValueError(f"fraction must be above 0 and at most 1, not {self.fraction}.")
        if self.seed < 0:
            raise ValueError(f"seed must be at least 0, not {self.seed}.")
        if self.encryption not in ("none", "ckks"):
            raise ValueError(f"encryption must be none or ckks, not {self.encryption!r}.")
        self._check_schedule()
        self._check_trust()

    @property
    def is_encrypted(self) -> bool:
        return self.encryption != "none"

    @property
    def cohort_size(self) -> int:
        return max(round(self.fraction * self.clients), 1)

    @property
    def quorum(self) -> int:
        """The fewest replies whose sum may be released."""
        if self.privacy.is_distributed:
            return self.cohort_size - self.privacy.dropouts
        if self.privacy.is_pooled:
            return 0  # the server is trusted, and adds all the noise
        return 2 if self.is_encrypted else 1

    @property
    def noise_shares(self) -> int | None:
        """How many clients' noise must add up to the whole; None if the server adds it."""
        if self.privacy.is_distributed:
            return self.quorum - self.privacy.colluders
        return None if self.privacy.is_pooled else 1

    @property
    def reads_replies(self) -> bool:
        return self.privacy.adapts_noise or self.on_reply is not None

    def check_steps(self, plan: Plan) -> None:
        privacy = self.privacy
        if not privacy.per_record or plan.sends_gradients:
            return
        remedy = f"Set federation.local_steps=1 and more rounds, not {plan.steps(0)} steps a round"
        if privacy.is_pooled:
            raise ValueError(
                f"Under {privacy.trust} trust a client's second step would follow from a first "
                f"that lacks its noise. {remedy}, or use privacy.trust=local."
            )
        if privacy.adapts_noise:
            raise ValueError(
                f"Adaptive sigma must know how much of an update is noise. {remedy}, or use "
                "privacy=gaussian."
            )

    def _check_schedule(self) -> None:
        privacy = self.privacy
        if isinstance(privacy.adaptation, AdaptiveClip) and not privacy.is_sound:
            raise ValueError(f"{privacy.name} has no clip to adapt. Use privacy=adaptive_clip.")
        if privacy.adapts_noise and (privacy.is_pooled or self.is_encrypted):
            raise ValueError(
                "Adaptive sigma compares single updates, so each must be readable and carry all of "
                "its noise. Set privacy.trust=local encryption=none, or use privacy=adaptive_clip."
            )

    def _check_trust(self) -> None:
        privacy = self.privacy
        if privacy.is_distributed:
            assert isinstance(privacy.method, Mechanism)
            if not privacy.method.has_shares:
                raise ValueError(
                    f"Shares of {privacy.method.name} noise don't add up to it, as distributed "
                    "trust needs. Use privacy=gaussian, or privacy.trust=local or central."
                )
            if not self.is_encrypted:
                raise ValueError(
                    "A share of the noise protects no single update, so distributed trust must "
                    "hide them from the server. Add encryption=ckks."
                )
            if self.quorum <= privacy.colluders:
                raise ValueError(
                    f"Of {self.cohort_size} clients a round, {privacy.dropouts} may drop out and "
                    f"{privacy.colluders} collude, which leaves no secret noise. Add clients, or "
                    "use privacy.trust=local."
                )
        elif self.cohort_size < self.quorum:
            raise ValueError(
                "Encryption hides an update in a sum, and a round has only one. Add clients, or "
                "set encryption=none."
            )
