"""Finished runs, and the cells of those that differ in their seed alone."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np

from fediod.report.names import CHOICES, choice_names, is_within, varied_keys
from fediod.runs.files import Rows, flatten, read_metrics, read_stored
from fediod.runs.folder import RunFolder
from fediod.runs.sweep import FAILURE_NOTE

NO_PRIVACY = "No privacy"
NO_GUARANTEE = "No formal guarantee"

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
    "data.root",
    "trainer.check_val_every_n_epoch",
)
# Recipes derive these from other settings. Of two that vary together, the first names an axis.
_FOLLOWERS = ("fresh", "trainable")
_NOT_THE_TASK = ("data.batch_size", "data.augmentation", "data.image_size", "data._target_")

Item = TypeVar("Item")
Key = TypeVar("Key", bound=Hashable)


@dataclass(frozen=True)
class Run:
    name: str
    settings: dict[str, Any]  # flat, with dotted keys
    summary: dict[str, Any]
    rows: Rows

    @classmethod
    def read(cls, folder: RunFolder, name: str) -> Self:
        settings = flatten(folder.read_settings(), ".")
        summary = read_stored(folder.summary, json.loads)
        return cls(name, settings, summary, read_metrics(folder.metrics))

    @property
    def task(self) -> str:
        """Runs of one task were scored on the same test set."""
        data = str(self.settings["data._target_"]).rpartition(".")[2]
        options = [
            f"{key.removeprefix('data.')}={Path(value).name if key == 'data.root' else value}"
            for key, value in self.settings.items()
            if key.startswith("data.") and not key.startswith(_NOT_THE_TASK) and value is not None
        ]
        return f"{data} ({', '.join(options)})" if options else data

    @property
    def mechanism(self) -> str:
        return self.summary["privacy"]["mechanism"]

    @property
    def promise(self) -> str:
        """What the run's epsilon means. Runs share an axis only if this is the same."""
        privacy = self.summary["privacy"]
        if privacy["epsilon"] is None:
            return NO_PRIVACY if self.mechanism == "none" else NO_GUARANTEE
        seeded = ", repeatable noise" if privacy["repeatable_noise"] else ""
        return (
            f"Per {privacy['unit']}, {privacy['trust']} trust, delta {privacy['delta']:g}{seeded}"
        )

    @property
    def epsilon(self) -> float | None:
        """The budget, or the nominal figure of a run with no guarantee."""
        return None if self.promise == NO_PRIVACY else self.settings["privacy.epsilon"]

    @property
    def clients(self) -> int:
        return self.settings["federation.clients"]

    def scores(self, stage: str) -> dict[str, float | None]:
        return flatten(self.summary[stage], "/")

    @property
    def divergence(self) -> float | None:
        """The mean over the rounds that have one: a skipped or diverged round has none."""
        values = [row.get("kl_divergence", np.nan) for row in self.rows.values()]
        finite = [value for value in values if np.isfinite(value)]
        return float(np.mean(finite)) if finite else None

    def validation_name(self, metric: str) -> str | None:
        """The column of `metrics.csv` that matches a test score."""
        names = (f"val/{metric}", f"val_{metric}")
        return next((n for n in names if any(n in row for row in self.rows.values())), None)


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
        by_round = group_by(sorted(points), lambda point: point[0])
        return {at: mean_and_spread(value for _, value in group) for at, group in by_round.items()}


def find_runs(root: Path) -> tuple[list[Run], list[str]]:
    """The finished runs below `root`, and the names of those that are not."""
    if not root.is_dir():
        raise FileNotFoundError(f"There is no folder {root}.")
    finished, unfinished = [], []
    marks = ("metrics.csv", FAILURE_NOTE)
    for path in sorted({file.parent for mark in marks for file in root.rglob(mark)}):
        folder, name = RunFolder(path), path.relative_to(root).as_posix()
        if folder.is_finished:
            finished.append(Run.read(folder, path.name if path == root else name))
        elif folder.config.exists() or (path / FAILURE_NOTE).exists():
            unfinished.append(name)
    if not finished:
        raise ValueError(f"There is no finished run below {root}.")
    return finished, unfinished


def make_cells(runs: Sequence[Run]) -> list[Cell]:
    cells = []
    named = zip(runs, choice_names([run.settings for run in runs]), strict=True)
    families = group_by(named, lambda pair: (pair[0].promise, pair[0].mechanism))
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


def group_by(items: Iterable[Item], key: Callable[[Item], Key]) -> dict[Key, list[Item]]:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def mean_and_spread(values: Iterable[float | None]) -> tuple[float, float]:
    """The mean and the sample standard deviation. A diverged run makes both NaN."""
    array = np.array(list(values), dtype=float)
    return float(array.mean()), float(array.std(ddof=min(len(array) - 1, 1)))


def _reading_order(cell: Cell) -> tuple[Any, ...]:
    unprotected = cell.promise in (NO_GUARANTEE, NO_PRIVACY)
    order = [name_order(name) for name in cell.variant.values()]
    return unprotected, cell.promise, order, cell.clients, cell.epsilon or 0


def name_order(name: str) -> tuple[Any, ...]:
    """A choice that is off comes first, and 2 comes before 10."""
    parts = re.split(r"(\d+\.?\d*)", name)
    return name not in CHOICES.values(), [float(p) if i % 2 else p for i, p in enumerate(parts)]
