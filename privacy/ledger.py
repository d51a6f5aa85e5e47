"""The durable record of what each client has released."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from boltons.fileutils import atomic_save

from fediod.privacy.accounting import Accountant, Release
from fediod.privacy.guarantee import Guarantee
from fediod.privacy.mechanism import Mechanism
from fediod.privacy.settings import Privacy

FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class Exposure:
    """How a run will touch the data. All of it is fixed beforehand, and public."""

    clients: int
    partition: str  # a digest of who holds which records
    turns: int  # rounds that the busiest client takes part in
    releases_per_turn: int
    sampling_rate: float


class Ledger:
    """Calibrates the noise to the budget, then charges each turn on disk before it is taken.

    A file already at `path` is continued, so whatever left a crashed run stays charged.
    `inherited` is the spend of the starting weights, or None if they are public.
    """

    def __init__(
        self, path: Path, privacy: Privacy, exposure: Exposure, inherited: Guarantee | None
    ) -> None:
        assert isinstance(privacy.method, Mechanism)
        self.path, self.exposure = path, exposure
        self._privacy, self._inherited = privacy, inherited
        self._accountant = Accountant(privacy.method, privacy.epsilon, privacy.delta)
        self._earlier = inherited.releases if inherited else ()
        self._terms = asdict(exposure) | {
            "distribution": privacy.method.name,
            "epsilon": privacy.epsilon,
            "delta": privacy.delta,
            "unit": privacy.unit,
            "trust": privacy.trust,
            "clip": privacy.clip,
            "noise_seed": privacy.noise_seed,
            "earlier": [asdict(release) for release in self._earlier],
        }
        self.turns_taken, self._rounds_charged = [0] * exposure.clients, 0
        self.noise_multiplier = self._load() if path.exists() else self._calibrate()

    def charge(self, round_index: int, cohort: Sequence[int]) -> list[int]:
        """Charge a turn to those of `cohort` who can afford one, and return them."""
        if self._privacy.noise_seed is not None and round_index < self._rounds_charged:
            return list(cohort)  # the same noise on the same weights releases nothing new
        charged = [client for client in cohort if self.turns_taken[client] < self.exposure.turns]
        for client in charged:
            self.turns_taken[client] += 1
        self._rounds_charged = max(self._rounds_charged, round_index + 1)
        self._save()
        return charged

    def spent(self) -> Guarantee:
        """The guarantee so far."""
        return self._guarantee(max(self.turns_taken))

    def planned(self) -> Guarantee:
        """The guarantee at the end of the run."""
        return self._guarantee(self.exposure.turns)

    def _guarantee(self, turns: int) -> Guarantee:
        privacy, inherited, exposure = self._privacy, self._inherited, self.exposure
        if inherited and inherited.epsilon is None:
            return Guarantee(mechanism=privacy.method.name)
        count = turns * exposure.releases_per_turn
        own = Release(privacy.method.name, self.noise_multiplier, exposure.sampling_rate, count)
        releases = (*self._earlier, own)
        return Guarantee(
            mechanism=privacy.method.name,
            epsilon=self._accountant.epsilon(releases),
            delta=privacy.delta,
            unit=privacy.unit,
            trust=privacy.trust,
            releases=releases,
            repeatable_noise=privacy.noise_seed is not None
            or (inherited is not None and inherited.repeatable_noise),
            partition=exposure.partition if privacy.per_client else None,
        )

    def _calibrate(self) -> float:
        privacy, inherited, exposure = self._privacy, self._inherited, self.exposure
        if inherited and inherited.epsilon is not None:
            if inherited.unit != privacy.unit:
                raise ValueError(
                    f"The starting weights were protected per {inherited.unit}, which doesn't add "
                    f"up with a budget per {privacy.unit}. Set privacy.unit={inherited.unit}."
                )
            if privacy.per_client and inherited.partition != exposure.partition:
                raise ValueError(
                    "The starting weights were protected per client, but for other clients. Keep "
                    "the data, clients, partition and seed of the run that trained them."
                )
            if (spent := self._accountant.epsilon(self._earlier)) > 0.99 * privacy.epsilon:
                raise ValueError(
                    f"The starting weights have already spent epsilon {spent:.3g}, and the budget "
                    f"of {privacy.epsilon:g} includes that. Raise privacy.epsilon."
                )
        count = exposure.turns * exposure.releases_per_turn
        return self._accountant.calibrate(exposure.sampling_rate, count, self._earlier)

    def _save(self) -> None:
        content = {
            "format": FORMAT,
            "terms": self._terms,
            "noise_multiplier": self.noise_multiplier,
            "rounds_charged": self._rounds_charged,
            "turns_taken": self.turns_taken,
        }
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_save(str(self.path), overwrite_part=True) as file:
            file.write(json.dumps(content).encode())

    def _load(self) -> float:
        try:
            content = json.loads(self.path.read_bytes())
        except ValueError as error:
            raise ValueError(f"{self.path} is damaged, so what was spent is unknown.") from error
        if content["format"] != FORMAT:
            raise ValueError(f"{self.path} has format {content['format']}: upgrade fediod.")
        for term, value in self._terms.items():
            if content["terms"][term] != value:
                raise ValueError(
                    f"{self.path} was opened with {term}={content['terms'][term]}. Continuing it "
                    f"with {value} would void its guarantee."
                )
        self.turns_taken, self._rounds_charged = content["turns_taken"], content["rounds_charged"]
        return float(content["noise_multiplier"])
