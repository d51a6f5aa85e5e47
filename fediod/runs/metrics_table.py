"""`metrics.csv`: one row for each round, with the starting model as round 0."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger

from fediod.runs.files import read_metrics, write_table


class MetricsTable(Logger):
    """Unlike Lightning's CSVLogger, it writes atomically and carries on after a resume."""

    name, version = "", ""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        self.rows = read_metrics(path) if path.exists() else {}

    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        """Lightning counts steps from 0, so step -1 is the starting model."""
        number = max(self.rows, default=0) if step is None else step + 1
        kept = {
            key: float(value) for key, value in metrics.items() if key not in ("epoch", "round")
        }
        self.rows.setdefault(number, {}).update(kept)
        write_table(self._path, ({"round": at} | row for at, row in sorted(self.rows.items())))

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """They are in `config.yaml`."""
