"""What trained weights can claim."""

from dataclasses import asdict, dataclass, replace
from typing import Any, Self

from fediod.privacy.accounting import Release


@dataclass(frozen=True, kw_only=True)
class Guarantee:
    """The spend of the worst-off record or client. With no guarantee, `epsilon` is None.

    `repeatable_noise` says that some of the noise came from a seed, and so can be removed by
    whoever knows it. `partition` identifies the clients that a per-client guarantee is about.
    `renyi_order` is set if some noise was adaptive: `epsilon` is then the bound of a Renyi filter
    at that order, and `releases` may come to less.
    """

    mechanism: str
    epsilon: float | None = None
    delta: float | None = None
    unit: str | None = None
    trust: str | None = None
    colluders: int | None = None  # under distributed trust
    releases: tuple[Release, ...] = ()
    repeatable_noise: bool = False
    partition: str | None = None
    renyi_order: int | None = None

    def to_dict(self) -> dict[str, Any]:
        return asdict(self) | {"releases": [asdict(release) for release in self.releases]}

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> Self:
        return replace(cls(**data), releases=tuple(Release(**entry) for entry in data["releases"]))

    def __str__(self) -> str:
        if self.epsilon is None:
            return "no formal guarantee"
        return (
            f"epsilon {self.epsilon:.3g} at delta {self.delta:g}, per {self.unit}, "
            f"{self.trust} trust{', with repeatable noise' if self.repeatable_noise else ''}"
        )
