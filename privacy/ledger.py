"""The durable record of what each client has released."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from functools import cached_property
from pathlib import Path

import numpy as np
from boltons.fileutils import atomic_save
from numpy.typing import NDArray

from fediod.privacy.budget import Budget
from fediod.privacy.guarantee import Guarantee

FORMAT = 1


class Ledger:
    """Charges each turn on disk before it is taken, and refuses one that would overspend.

    A file already at `path` is continued, so whatever left a crashed run stays charged.
    """

    def __init__(self, path: Path, budget: Budget) -> None:
        self.path, self.budget = path, budget
        privacy = budget.privacy
        self._terms = asdict(budget.exposure) | {
            "distribution": privacy.method.name,
            "schedule": privacy.adaptation and asdict(privacy.adaptation),
            "earlier": [asdict(release) for release in budget.earlier],
            "renyi_order": budget.renyi_order,
        }
        for term in ("epsilon", "delta", "unit", "trust", "clip", "colluders", "dropouts"):
            self._terms[term] = getattr(privacy, term)
        self._terms["noise_seed"] = privacy.noise_seed
        self.turns: dict[float, NDArray] = {}  # each account's, at each noise multiplier
        self._rounds_charged = 0
        if path.exists():
            self._load()
        self._paid = self._cost(np.arange(budget.exposure.accounts))

    def charge(self, round_index: int, accounts: Sequence[int], multiplier: float) -> list[int]:
        """Charge a turn to those of `accounts` that can afford one, and return them."""
        if self.budget.privacy.noise_seed is not None and round_index < self._rounds_charged:
            return list(accounts)  # the same noise on the same weights releases nothing new
        asked, exposure = np.array(accounts, int), self.budget.exposure
        charged = asked[self._paid[asked] + self.budget.price(multiplier) <= exposure.turns]
        if len(charged):
            self.turns.setdefault(multiplier, np.zeros(exposure.accounts, int))[charged] += 1
            self._paid[charged] = self._cost(charged)
            self._rounds_charged = max(self._rounds_charged, round_index + 1)
            self._save()
        return charged.tolist()

    def affords(self, multiplier: float) -> bool:
        """Whether every account could take all the rest of its turns at this noise."""
        planned = self.budget.exposure.turns
        rest = (planned - sum(self.turns.values())) * self.budget.price(multiplier)
        return bool((self._paid + rest <= planned).all())

    def spent(self) -> Guarantee:
        """The guarantee so far, of the worst-off account."""
        worst = self._paid.argmax()
        taken = {noise: int(turns[worst]) for noise, turns in self.turns.items() if turns[worst]}
        return self.budget.guarantee(taken)

    @cached_property
    def planned(self) -> Guarantee:
        """The guarantee at the end of the run."""
        return self.budget.guarantee({self.budget.even_multiplier: self.budget.exposure.turns})

    def _cost(self, accounts: NDArray) -> NDArray:
        paid = (turns[accounts] * self.budget.price(noise) for noise, turns in self.turns.items())
        return sum(paid, np.zeros(len(accounts)))

    def _save(self) -> None:
        content = {
            "format": FORMAT,
            "terms": self._terms,
            "even_multiplier": self.budget.even_multiplier,
            "rounds_charged": self._rounds_charged,
            "turns": {noise: turns.tolist() for noise, turns in self.turns.items()},
        }
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with atomic_save(str(self.path), overwrite_part=True) as file:
            file.write(json.dumps(content).encode())

    def _load(self) -> None:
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
        self.turns = {float(noise): np.array(turns) for noise, turns in content["turns"].items()}
        self._rounds_charged = content["rounds_charged"]
        self.budget.even_multiplier = content["even_multiplier"]
