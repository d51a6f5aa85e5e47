"""What a user asks for."""

import math
from dataclasses import KW_ONLY, dataclass
from functools import cached_property

from fediod.privacy.mechanism import Mechanism, NoPrivacy, UploadTransform
from fediod.privacy.registry import Entry, look_up
from fediod.privacy.schedules import CLIP_RANGE, AdaptiveSigma, Schedule

EPSILON_RANGE = (0.001, 1000.0)
TRUST_MODELS = ("local", "distributed", "central")  # from the least trust to the most


@dataclass(frozen=True)
class Privacy:
    """The privacy of a run.

    Args:
        mechanism: A name in the registry, or an instance.
        epsilon: The budget of the whole run, including what the starting weights have spent. For
            `paper_*`, the paper's nominal figure for one upload.
        delta: The chance that the bound of epsilon fails.
        unit: What is protected: one `record`, or all the data of one `client`.
        trust: `local`: every client adds all the noise itself. `distributed`: each adds a share,
            under encryption. `central`: the server sees clipped updates, and adds the noise.
        clip: The bound on one record's gradient, or on one client's update.
        schedule: An `AdaptiveClip` or `AdaptiveSigma`, in place of the one that the name brings.
        colluders: Under distributed trust, how many clients may pool what they know.
        dropouts: Under distributed trust, how many may miss a round that is still released.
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
    schedule: Schedule | None = None
    colluders: int = 1
    dropouts: int = 0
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
        if not CLIP_RANGE[0] <= self.clip <= CLIP_RANGE[1]:
            raise ValueError(f"privacy.clip must be from 1e-9 to 1e9, not {self.clip:g}.")
        if self.unit not in ("record", "client"):
            raise ValueError(f"privacy.unit must be record or client, not {self.unit!r}.")
        if self.trust not in TRUST_MODELS:
            raise ValueError(f"privacy.trust is {', '.join(TRUST_MODELS)}, not {self.trust!r}.")
        if min(self.colluders, self.dropouts) < 0:
            raise ValueError("privacy.colluders and privacy.dropouts can't be below 0.")
        if not isinstance(self.schedule, Schedule | None):
            raise ValueError("privacy.schedule must be an AdaptiveClip or an AdaptiveSigma.")
        if self.public_data and not isinstance(self.method, NoPrivacy):
            raise ValueError("privacy.public_data needs privacy=none: public data takes no noise.")

    @cached_property
    def _entry(self) -> Entry:
        return look_up(self.mechanism) if isinstance(self.mechanism, str) else Entry(self.mechanism)

    @property
    def name(self) -> str:
        return self.mechanism if isinstance(self.mechanism, str) else self.mechanism.name

    @property
    def method(self) -> Mechanism | UploadTransform:
        return self._entry.method

    @property
    def adaptation(self) -> Schedule | None:
        return self.schedule or self._entry.schedule

    @property
    def adapts_noise(self) -> bool:
        return isinstance(self.adaptation, AdaptiveSigma)

    @property
    def is_pooled(self) -> bool:
        """Whether the guarantee is about the sum of the uploads, rather than about each."""
        return self.is_sound and self.trust != "local"

    @property
    def is_distributed(self) -> bool:
        return self.is_sound and self.trust == "distributed"

    @property
    def is_sound(self) -> bool:
        return isinstance(self.method, Mechanism)

    @property
    def per_record(self) -> bool:
        return self.is_sound and self.unit == "record"

    @property
    def per_client(self) -> bool:
        return self.is_sound and self.unit == "client"
