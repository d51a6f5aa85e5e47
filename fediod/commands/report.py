"""`fediod report`: one self-contained page, with its tables as CSV and its figures as PNG."""

import base64
from pathlib import Path
from typing import Any

import matplotlib
from jinja2 import Environment, PackageLoader
from omegaconf import DictConfig

from fediod.report import figures
from fediod.report.runs import Cell, Run, find_runs, group_by, make_cells
from fediod.runs.files import png, write, write_table

_FIGURES = {
    "epsilon": ("Quality against epsilon", figures.quality_against_epsilon),
    "heat_map": ("Epsilon and clients", figures.heat_maps),
    "curves": ("Learning curves", figures.learning_curves),
    "divergence": ("KL divergence of the weights before and after noise", figures.divergence),
}


def run(config: DictConfig) -> None:
    root, out = Path(config.runs), Path(config.out)
    runs, unfinished = find_runs(root)
    tasks = group_by(runs, lambda run: run.task)
    metrics = {task: _metric(members, config.metric) for task, members in tasks.items()}

    sections: list[dict[str, Any]] = []
    for number, (task, members) in enumerate(tasks.items(), 1):
        cells, metric = make_cells(members), metrics[task]
        drawn = _draw(cells, metric, out, suffix=f"_{number}" if len(tasks) > 1 else "")
        rows = [_cell_row(cell, task, metric) for cell in cells]
        sections.append({"task": task, "metric": metric, "figures": drawn, "rows": rows})

    write_table(out / "runs.csv", map(_run_row, runs))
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


def _cell_row(cell: Cell, task: str, metric: str) -> dict[str, Any]:
    spent = [run.summary["privacy"]["epsilon"] for run in cell.runs]
    mean, spread = cell.score(metric)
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
    }


def _run_row(run: Run) -> dict[str, Any]:
    scores = {f"{s}/{name}": v for s in ("initial", "test") for name, v in run.scores(s).items()}
    return {
        "run": run.name,
        "guarantee": run.promise,
        "epsilon_spent": run.summary["privacy"]["epsilon"],
        "rounds": run.summary["rounds"],
        "seconds_per_round": run.summary["seconds_per_round"],
        **scores,
        **run.settings,
    }
