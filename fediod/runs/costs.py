"""What a run's rounds cost, in all and until a validation score was reached."""

import math
from typing import Any

from fediod.runs.files import Rows

COSTS = ("seconds", "simulated_seconds", "upload_mb", "download_mb")
MISHAPS = ("lost", "rejected", "skipped")
USAGE = ("cpu_percent", "gpu_percent")
_OF_A_CLASS = ("val/ap50/", "val/class_")  # scores that end in a name of the user's


def totals(rows: Rows, until: float = math.inf) -> dict[str, Any]:
    """Sums up to a round. What was never logged is unknown."""
    spent = [row for at, row in rows.items() if at <= until]
    logged = {name for row in rows.values() for name in row}
    sums = {name: math.fsum(row.get(name, 0) for row in spent) for name in (*COSTS, *MISHAPS)}
    costs = {name: sums[name] if name in logged else None for name in COSTS}
    return costs | {name: round(sums[name]) if name in logged else None for name in MISHAPS}


def cost_to_target(rows: Rows, score: str, target: float | None) -> dict[str, Any] | None:
    """Up to the first validation at or above `target`; at or below it, if `score` is a loss."""
    if target is None:
        return None
    sign = -1 if "loss" in score and not score.startswith(_OF_A_CLASS) else 1
    for at, row in sorted(rows.items()):
        if score in row and sign * (row[score] - target) >= -_rounding(target):
            spent = totals(rows, until=at)
            return {"rounds": at} | {name: spent[name] for name in COSTS}
    return None


def check_target(target: float | None, score: str | None) -> None:
    if target is not None and not math.isfinite(target):
        raise ValueError(f"target must be a finite score, not {target}.")
    if target is not None and not score:
        raise ValueError("target needs a validation score, and this model and data give none.")


def _rounding(target: float) -> float:
    """Scores are float32, in which 90 right of 100 is a little under 0.9."""
    return 1e-6 * abs(target)
