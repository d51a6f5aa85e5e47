"""Finished runs, as the report reads them."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from fediod.runs.files import Rows, flatten, read_metrics, read_stored
from fediod.runs.folder import RunFolder
from fediod.runs.sweep import FAILURE_NOTE

NO_PRIVACY = "No privacy"
NO_GUARANTEE = "No formal guarantee"

_NOT_THE_TASK = ("data.batch_size", "data.augmentation", "data.image_size", "data._target_")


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
