"""The report's figures. Cells share a panel only if their epsilons mean the same."""

import textwrap
from collections.abc import Sequence
from itertools import cycle

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fediod.report.runs import NO_GUARANTEE, NO_PRIVACY, Cell, group_by, mean_and_spread

_MAX_COLUMNS = 3
_FAR = 3
_ALERT, _ALERT_GROUND = "#b3261e", "#fdf1f0"


def quality_against_epsilon(cells: Sequence[Cell], metric: str) -> Figure | None:
    panels = group_by(_with_epsilon(cells), lambda cell: cell.promise)
    figure, grid = _grid(len(panels))
    for axes, (promise, members) in zip(grid, panels.items(), strict=True):
        _against_epsilon(axes, members, [cell.score(metric) for cell in members])
        _references(axes, [*members, *(c for c in cells if c.promise == NO_PRIVACY)], metric)
        _label(axes, promise, "", _epsilon_label(promise), f"test {metric}")
    return figure


def heat_maps(cells: Sequence[Cell], metric: str) -> Figure | None:
    panels = group_by(_with_epsilon(cells), lambda cell: (cell.promise, cell.method))
    figure, grid = _grid(len(panels))
    for axes, ((promise, method), members) in zip(grid, panels.items(), strict=True):
        epsilons = sorted({cell.epsilon or 0 for cell in members})
        clients = sorted({cell.clients for cell in members})
        values = np.full((len(clients), len(epsilons)), np.nan)
        finite = [mean for cell in members if np.isfinite(mean := cell.score(metric)[0])] or [0]
        for cell in members:
            row, column = clients.index(cell.clients), epsilons.index(cell.epsilon or 0)
            values[row, column] = mean = cell.score(metric)[0]
            dark = mean > (min(finite) + max(finite)) / 2
            axes.text(column, row, f"{mean:.3f}", ha="center", va="center", c="w" if dark else "k")
        axes.imshow(values, "Blues", aspect="auto", vmin=min(finite), vmax=max(finite))
        axes.set_xticks(range(len(epsilons)), [f"{epsilon:g}" for epsilon in epsilons])
        axes.set_yticks(range(len(clients)), [str(count) for count in clients])
        _label(axes, promise, method, _epsilon_label(promise), "clients")
    return figure


def learning_curves(cells: Sequence[Cell], metric: str) -> Figure | None:
    logged = (name for name in (f"val/{metric}", f"val_{metric}") if cells[0].curve(name))
    name = next(logged, None)
    panels = group_by(cells if name else [], lambda cell: (cell.promise, cell.method))
    figure, grid = _grid(len(panels), sharey=True)
    for axes, ((promise, method), members) in zip(grid, panels.items(), strict=True):
        for cell in members:
            curve = cell.curve(name or "")
            mean, spread = np.array(list(curve.values())).reshape(-1, 2).T
            epsilon = "" if cell.epsilon is None else f"epsilon {cell.epsilon:g}, "
            (line,) = axes.plot(list(curve), mean, ".-", label=epsilon + _clients(cell.clients))
            axes.fill_between(
                list(curve), mean - spread, mean + spread, color=line.get_color(), alpha=0.15, lw=0
            )
        axes.locator_params("x", integer=True)
        _label(axes, promise, method, "round", f"validation {metric}")
    return figure


def divergence(cells: Sequence[Cell], metric: str) -> Figure | None:
    members = [cell for cell in cells if cell.curve("kl_divergence")]
    figure, grid = _grid(1 if members else 0)
    for axes in grid:
        by_cell = [
            mean_and_spread(
                mean_and_spread(row["kl_divergence"] for at, row in run.rows.items() if at)[0]
                for run in cell.runs
            )
            for cell in members
        ]
        _against_epsilon(axes, members, by_cell)
        _label(axes, NO_GUARANTEE, "", _epsilon_label(NO_GUARANTEE), "KL divergence (nats)")
    return figure


def _against_epsilon(
    axes: Axes, cells: Sequence[Cell], values: Sequence[tuple[float, float]]
) -> None:
    points = zip(cells, values, strict=True)
    lines = group_by(points, lambda point: f"{point[0].method}, {_clients(point[0].clients)}")
    for (label, line), marker in zip(lines.items(), cycle("osD^v")):
        mean, spread = zip(*(value for _, value in line), strict=True)
        epsilons = [cell.epsilon or 0 for cell, _ in line]
        axes.errorbar(epsilons, mean, spread, marker=marker, markersize=4, capsize=3, label=label)
    ticks = sorted({cell.epsilon or 0 for cell in cells})
    axes.set_xscale("log")
    axes.set_xticks(ticks, [f"{tick:g}" for tick in ticks])
    axes.minorticks_off()


def _references(axes: Axes, cells: Sequence[Cell], metric: str) -> None:
    baselines = [cell for cell in cells if cell.promise == NO_PRIVACY]
    for cell, dashes in zip(baselines, cycle([(6, 2), (6, 2, 1, 2), (3, 3)])):
        label = f"no privacy{cell.method.removeprefix('none')}, {_clients(cell.clients)}"
        axes.axhline(cell.score(metric)[0], color="0.2", lw=1, dashes=dashes, label=label)
    runs = (run for cell in cells for run in cell.runs)
    scores = [cell.score(metric)[0] for cell in cells]
    for alike in group_by(runs, lambda run: run.settings["weights"]).values():
        start, _ = mean_and_spread(run.scores("initial").get(metric) for run in alike)
        # A start far below every result, as a random one is, would flatten the plot.
        if min(scores) - start > _FAR * max(max(scores) - min(scores), 0.1):
            axes.plot([], [], " ", label=f"starting model: {start:.3f}, off the scale")
        else:
            axes.axhline(start, color="0.5", ls=":", label="starting model")


def _grid(panels: int, sharey: bool = False) -> tuple[Figure | None, list[Axes]]:
    if not panels:
        return None, []
    columns, rows = min(panels, _MAX_COLUMNS), -(-panels // _MAX_COLUMNS)
    figure = Figure(figsize=(1.6 + 4.4 * columns, 4.2 * rows), layout="constrained")
    grid = list(figure.subplots(rows, columns, sharey=sharey, squeeze=False).flat)
    for unused in grid[panels:]:
        unused.remove()
    return figure, grid[:panels]


def _label(axes: Axes, promise: str, method: str, x: str, y: str) -> None:
    unprotected = promise in (NO_GUARANTEE, NO_PRIVACY)
    lines = [promise, *textwrap.wrap("" if method == "none" else method, 50)]
    axes.set_title("\n".join(lines), fontsize=10, color=_ALERT if unprotected else "black")
    axes.set(xlabel=x, ylabel=y, facecolor=_ALERT_GROUND if unprotected else "white")
    if axes.lines:
        axes.grid(alpha=0.3)
        handles, labels = axes.get_legend_handles_labels()
        axes.legend(
            handles,
            [textwrap.fill(label, 36) for label in labels],
            fontsize=8,
            frameon=False,
            ncols=2,
            loc="upper center",
            bbox_to_anchor=(0.5, -0.16),
        )


def _with_epsilon(cells: Sequence[Cell]) -> list[Cell]:
    return [cell for cell in cells if cell.epsilon is not None]


def _epsilon_label(promise: str) -> str:
    return (
        "nominal epsilon (not a guarantee)"
        if promise == NO_GUARANTEE
        else "epsilon of the whole run"
    )


def _clients(count: int) -> str:
    return "1 client" if count == 1 else f"{count} clients"
