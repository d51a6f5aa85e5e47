"""What a user asks for."""

import math
from dataclasses import KW_ONLY, dataclass
from functools import cached_property

from fediod.privacy.mechanism import Mechanism, NoPrivacy, UploadTransform
from fediod.privacy.registry import find_mechanism

EPSILON_RANGE = (0.001, 1000.0)


@dataclass(frozen=True)
class Privacy:
    """The privacy of a run.

    Args:
        mechanism: A name in the registry, or an instance.
        epsilon: The budget of the whole run, including what the starting weights have spent. For
            `paper_*`, the paper's nominal figure for one upload.
        delta: The chance that the bound of epsilon fails.
        unit: What is protected: one `record`, or all the data of one `client`.
        trust: `local`: every client adds all the noise itself.
        clip: The bound on one record's gradient, or on one client's update.
        noise_seed: Makes the noise repeatable, for simulation. Whoever knows it can remove it.
        public_data: With `none`: the data needs no protection, so the weights stay public.
    """

    mechanism: str | Mechanism | UploadTransform = "gaussian"
    _: KW_ONLY
    epsilon: float = 3.0
    delta: float = 1e-5
    unit: str = "record"
    trust: str = "local"
    clip: float = 1.0
    noise_seed: int | None = None
    public_data: bool = False

    def __post_init__(self) -> None:
        if not isinstance(self.method, Mechanism | UploadTransform):
            raise ValueError(f"{self.method!r} is neither a Mechanism nor an UploadTransform.")
        low, high = EPSILON_RANGE if self.is_sound else (0, math.inf)
        if not (low <= self.epsilon <= high and self.epsilon > 0):
            raise ValueError(
                f"privacy.epsilon must be above 0, and from {EPSILON_RANGE[0]:g} to "
                f"{EPSILON_RANGE[1]:g} for a guarantee, not {self.epsilon:g}."
            )
        if not 1e-12 <= self.delta < 1:
            raise ValueError(f"privacy.delta must be from 1e-12 to below 1, not {self.delta:g}.")
        if not 0 < self.clip < math.inf:
            raise ValueError(f"privacy.clip must be a finite number above 0, not {self.clip:g}.")
        if self.unit not in ("record", "client"):
            raise ValueError(f"privacy.unit must be record or client, not {self.unit!r}.")
        if self.trust != "local":
            raise ValueError(
                f"privacy.trust={self.trust} is not supported. Use local, which trusts nobody."
            )
        if self.public_data and not isinstance(self.method, NoPrivacy):
            raise ValueError("privacy.public_data needs privacy=none: public data takes no noise.")

    @cached_property
    def method(self) -> Mechanism | UploadTransform:
        return find_mechanism(self.mechanism) if isinstance(self.mechanism, str) else self.mechanism

    @property
    def is_sound(self) -> bool:
        return isinstance(self.method, Mechanism)

    @property
    def per_record(self) -> bool:
        return self.is_sound and self.unit == "record"

    @property
    def per_client(self) -> bool:
        return self.is_sound and self.unit == "client"
