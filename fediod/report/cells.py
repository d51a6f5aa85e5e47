"""Cells: the runs that differ in their seed alone."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from boltons.iterutils import bucketize

from fediod.report.names import CHOICES, choice_names, name_order, varied_keys
from fediod.report.runs import NO_GUARANTEE, NO_PRIVACY, Run
from fediod.runs.files import is_within

# Settings that the report shows in their own right, that repeat another, or that change no result.
_NOT_A_VARIANT = (
    *CHOICES,
    "seed",
    "target",
    "logger",
    "privacy.epsilon",
    "privacy.noise_seed",
    "federation.clients",
    "federation.workers",
    "model.optimization",
    "model.image_size",
    "trainer.check_val_every_n_epoch",
)
# Recipes derive these from other settings. Of two that vary together, the first names an axis.
_FOLLOWERS = ("fresh", "trainable")


@dataclass(frozen=True)
class Cell:
    promise: str
    variant: dict[str, str]  # the mechanism, and any other setting that sets these runs apart
    clients: int
    epsilon: float | None
    runs: Sequence[Run]

    @property
    def method(self) -> str:
        return ", ".join(name for name in self.variant.values() if name != "none") or "none"

    @property
    def factors(self) -> dict[str, str]:
        """The name of its value, for each setting that a figure can vary."""
        epsilon = {} if self.epsilon is None else {"epsilon": f"epsilon {self.epsilon:g}"}
        clients = "1 client" if self.clients == 1 else f"{self.clients} clients"
        if self.clients > 1 and self.runs[0].settings.get("federation.baseline") == "alone":
            clients = f"1 of {clients}"
        return epsilon | {"clients": clients} | self.variant

    def spent(self, cost: str, until: int) -> float:
        """The mean, over its runs, of a cost up to a round."""
        if cost == "round":
            return until
        rows = (row for run in self.runs for at, row in run.rows.items() if at <= until)
        return sum(row.get(cost, 0) for row in rows) / len(self.runs)

    def score(self, metric: str, stage: str = "test") -> tuple[float, float]:
        return mean_and_spread(run.scores(stage).get(metric) for run in self.runs)

    def divergence(self) -> tuple[float, float]:
        return mean_and_spread(run.divergence for run in self.runs)

    def curve(self, name: str) -> dict[int, tuple[float, float]]:
        points = [
            (at, row[name]) for run in self.runs for at, row in run.rows.items() if name in row
        ]
        by_round = bucketize(sorted(points), lambda point: point[0])
        return {at: mean_and_spread(value for _, value in group) for at, group in by_round.items()}


def make_cells(runs: Sequence[Run]) -> list[Cell]:
    cells = []
    named = zip(runs, choice_names([run.settings for run in runs]), strict=True)
    families = bucketize(named, lambda pair: (pair[0].promise, pair[0].mechanism))
    for (promise, mechanism), alike in families.items():
        ignored = [*_NOT_A_VARIANT, *(["privacy"] if promise == NO_PRIVACY else [])]
        keys = varied_keys([run.settings for run, _ in alike])
        varied = [key for key in keys if not is_within(key, ignored)]
        varied.sort(key=lambda key: key in _FOLLOWERS)
        grouped: dict[tuple[Any, ...], list[Run]] = defaultdict(list)
        for run, choices in alike:
            others = {key: f"{key}={run.settings.get(key)}" for key in varied}
            variant = {"privacy": mechanism} | choices | others
            grouped[tuple(variant.items()), run.clients, run.epsilon].append(run)
        for (names, clients, epsilon), members in grouped.items():
            if promise == NO_PRIVACY:  # a grid over epsilon repeats these runs exactly
                members = list({run.settings["seed"]: run for run in members}.values())
            cells.append(Cell(promise, dict(names), clients, epsilon, members))
    return sorted(cells, key=_reading_order)


def mean_and_spread(values: Iterable[float | None]) -> tuple[float, float]:
    """The mean and the sample standard deviation. A diverged run makes both NaN."""
    array = np.array(list(values), dtype=float)
    return float(array.mean()), float(array.std(ddof=min(len(array) - 1, 1)))


def _reading_order(cell: Cell) -> tuple[Any, ...]:
    unprotected = cell.promise in (NO_GUARANTEE, NO_PRIVACY)
    order = [name_order(name) for name in cell.variant.values()]
    return unprotected, cell.promise, order, cell.clients, cell.epsilon or 0
