"""`fediod report`: one self-contained page, with its tables as CSV and its figures as PNG."""

import base64
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import matplotlib
from boltons.iterutils import bucketize
from jinja2 import Environment, PackageLoader
from matplotlib.figure import Figure
from omegaconf import DictConfig

from fediod.report import figures
from fediod.report.cells import Cell, make_cells
from fediod.report.runs import Run, find_runs
from fediod.report.tables import cell_row, run_row, shown_scores
from fediod.runs.costs import check_target
from fediod.runs.files import png, write, write_table

_FIGURES: dict[str, tuple[str, Callable[[list[Cell], str], Figure | None]]] = {
    "epsilon": ("Quality against epsilon", figures.quality_against_epsilon),
    "heat_map": ("Test scores by two settings", figures.heat_maps),
    "scores": ("Test scores", figures.ranking),
    "curves": ("Learning curves", figures.learning_curves),
    "traffic": ("Against traffic", partial(figures.learning_curves, cost="upload_mb")),
    "time": ("Against simulated time", partial(figures.learning_curves, cost="simulated_seconds")),
    "divergence": ("KL divergence of the weights before and after noise", figures.divergence),
}


def run(config: DictConfig) -> None:
    root, out = Path(config.runs), Path(config.out)
    runs, unfinished = find_runs(root)
    tasks = bucketize(runs, lambda run: run.task)
    metrics = {task: _metric(members, config.metric) for task, members in tasks.items()}
    targets = {task: _target(tasks[task], metrics[task], config.target) for task in tasks}

    sections: list[dict[str, Any]] = []
    for number, (task, members) in enumerate(tasks.items(), 1):
        cells, metric = make_cells(members), metrics[task]
        drawn = _draw(cells, metric, out, suffix=f"_{number}" if len(tasks) > 1 else "")
        scores = shown_scores(members, metric)
        rows = [cell_row(cell, task, scores, targets[task]) for cell in cells]
        sections.append(
            {"task": task, "metric": metric, "scores": scores, "figures": drawn, "rows": rows}
        )

    write_table(out / "runs.csv", (run_row(r, metrics[r.task], targets[r.task]) for r in runs))
    write_table(out / "cells.csv", (row for section in sections for row in section["rows"]))
    templates = Environment(loader=PackageLoader("fediod.report", ""), autoescape=True)
    page = templates.get_template("page.html.jinja")
    title = root.resolve().name
    write(out / "report.html", page.render(title=title, sections=sections, unfinished=unfinished))
    print(f"{len(runs)} finished runs, {len(unfinished)} unfinished: {out / 'report.html'}")


def _metric(runs: list[Run], asked: str | None) -> str:
    known = list(runs[0].scores("test"))
    if not known:
        raise ValueError(f"The run {runs[0].name} has no test scores to compare.")
    if asked is not None and asked not in known:
        raise ValueError(
            f"The run {runs[0].name} has no score {asked!r}. It has {', '.join(known)}."
        )
    return asked or known[0]


@matplotlib.rc_context({"text.parse_math": False})  # users' names are text, even with a $ in them
def _draw(cells: list[Cell], metric: str, out: Path, suffix: str) -> list[dict[str, str]]:
    drawn = []
    for name, (title, draw) in _FIGURES.items():
        if (figure := draw(cells, metric)) is not None:
            write(out / f"{name}{suffix}.png", content := png(figure))
            drawn.append({"title": title, "base64": base64.b64encode(content).decode()})
    return drawn


def _target(runs: list[Run], metric: str, asked: float | None) -> float | None:
    """The one asked for, or else the runs' own, if they agree on one and it is of this metric."""
    check_target(asked, runs[0].validation_name(metric))
    own = {run.settings.get("target") for run in runs} - {None}
    is_headline = metric == _metric(runs, None)
    return own.pop() if asked is None and len(own) == 1 and is_headline else asked
