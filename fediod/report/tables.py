"""The rows of `cells.csv` and `runs.csv`."""

from collections.abc import Sequence
from typing import Any

from fediod.report.cells import Cell, mean_and_spread
from fediod.report.runs import Run
from fediod.runs.costs import COSTS, USAGE, cost_to_target, totals

_MAX_SCORES = 10


def cell_row(cell: Cell, task: str, scores: Sequence[str], target: float | None) -> dict[str, Any]:
    """The first of `scores` is the metric."""
    metric = scores[0]
    spent = [run.summary["privacy"]["epsilon"] for run in cell.runs]
    mean, spread = cell.score(metric)
    costs = [_costs(run, metric, target) for run in cell.runs]
    return {
        "task": task,
        "guarantee": cell.promise,
        "method": cell.method,
        "clients": cell.clients,
        "epsilon_asked": cell.epsilon,
        "epsilon_spent": None if None in spent else max(spent),
        "runs": len(cell.runs),
        "metric": metric,
        "initial": cell.score(metric, "initial")[0],
        "mean": mean,
        "std": spread,
        **{
            f"{statistic}/{name}": value
            for name in scores
            for statistic, value in zip(("mean", "std"), cell.score(name), strict=True)
        },
        "kl_divergence": _mean([run.divergence for run in cell.runs]),
        **{name: _mean([each[name] for each in costs]) for name in costs[0]},
        "runs_at_target": _count([each["to_target/rounds"] for each in costs]),
    }


def shown_scores(runs: Sequence[Run], metric: str) -> list[str]:
    """The metric, then the others, less each class's precision and recall, and any long list."""
    names = [name for name in runs[0].scores("test") if not name.startswith("class_")]
    if len(names) > _MAX_SCORES:
        names = [name for name in names if "/" not in name]
    return list(dict.fromkeys([metric, *names]))


def run_row(run: Run, metric: str, target: float | None) -> dict[str, Any]:
    scores = {f"{s}/{name}": v for s in ("initial", "test") for name, v in run.scores(s).items()}
    return {
        "run": run.name,
        "guarantee": run.promise,
        "epsilon_spent": run.summary["privacy"]["epsilon"],
        "rounds": run.summary["rounds"],
        "seconds_per_round": run.summary["seconds_per_round"],
        **_costs(run, metric, target),
        **scores,
        "kl_divergence": run.divergence,
        **run.settings,
    }


def _costs(run: Run, metric: str, target: float | None) -> dict[str, Any]:
    reached = cost_to_target(run.rows, run.validation_name(metric) or "", target) or {}
    return {
        **{f"total/{name}": value for name, value in totals(run.rows).items()},
        **{name: _mean([row.get(name) for row in run.rows.values()]) for name in USAGE},
        "to_target/score": target,
        **{f"to_target/{name}": reached.get(name) for name in ("rounds", *COSTS)},
    }


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return mean_and_spread(known)[0] if known else None


def _count(values: Sequence[float | None]) -> int:
    return sum(value is not None for value in values)
