"""The report's figures. Cells share a panel only if their epsilons mean the same."""

import textwrap
from collections.abc import Sequence
from itertools import cycle, product

import numpy as np
from boltons.iterutils import bucketize
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from fediod.report.cells import Cell, mean_and_spread
from fediod.report.names import name_order
from fediod.report.panels import Panel, make_panels
from fediod.report.runs import NO_GUARANTEE, NO_PRIVACY
from fediod.report.style import epsilon_label, label_panel, make_grid, plain_ticks

_MAX_ACROSS = 9  # scores that fit side by side in a heat map
_MAX_TICKS = 6  # epsilons that each get a label
_COMPANIONS = ("precision", "recall")  # drawn beside the metric, if the runs have them
_FAR = 3
_WIDE_RANGE = 10  # values that differ by more get a logarithmic axis
_COLOURS = 10  # curves that matplotlib tells apart by colour
_STYLES = (".-", "x--", "+:")
_COST_LABELS = {
    "round": "round",
    "upload_mb": "MB uploaded so far",
    "simulated_seconds": "simulated seconds",
}


def quality_against_epsilon(cells: Sequence[Cell], metric: str) -> Figure | None:
    shown = _with_epsilon(cells) if _varies_epsilon(cells) else []
    panels = bucketize(shown, lambda cell: cell.promise)
    plots = list(product(panels.items(), _with_companions(cells, metric)))
    figure, grid = make_grid(len(plots))
    for axes, ((promise, members), score) in zip(grid, plots, strict=True):
        _against_epsilon(axes, members, [cell.score(score) for cell in members])
        _references(axes, [*members, *(c for c in cells if c.promise == NO_PRIVACY)], score)
        label_panel(axes, promise, "", epsilon_label(promise), f"test {score}")
    return figure


def ranking(cells: Sequence[Cell], metric: str) -> Figure | None:
    """Every cell's score with its spread, for a sweep that has no epsilon axis."""
    if _varies_epsilon(cells):
        return None
    panels = make_panels(cells, factors=len(cells))
    sizes = [len(panel.cells) + 2 for panel in panels]
    scores = _with_companions(cells, metric)
    height = sum(0.25 * size + 0.6 for size in sizes)
    figure = Figure(figsize=(5 + 3 * len(scores), height), layout="constrained")
    grid = figure.subplots(
        len(panels), len(scores), sharex=True, sharey="row", squeeze=False, height_ratios=sizes
    )
    for axes, (panel, score) in zip(grid.flat, product(panels, scores), strict=True):
        label_panel(axes, panel.promise, panel.title, f"test {score}", "")
        mean, spread = np.array([cell.score(score) for cell in panel.cells]).T
        names = [textwrap.fill(_name(cell, panel), 60) for cell in panel.cells]
        bars = axes.barh(range(len(names)), np.nan_to_num(mean), xerr=spread, tick_label=names)
        axes.bar_label(bars, [f"{value:.3f}" for value in mean], padding=3, fontsize=8)
        axes.set(ylim=(len(names), -1), xmargin=0.18)
    return figure


def heat_maps(cells: Sequence[Cell], metric: str) -> Figure | None:
    panels = [panel for panel in make_panels(cells, factors=2) if _is_grid(panel)]
    figure, grid = make_grid(len(panels))
    scores = [cell.score(metric)[0] for panel in panels for cell in panel.cells]
    finite = [score for score in scores if np.isfinite(score)] or [0]
    for axes, panel in zip(grid, panels, strict=True):
        many = len({cell.factors.get(panel.factors[0]) for cell in panel.cells}) > _MAX_ACROSS
        keys = panel.factors[::-1] if many else panel.factors
        places = [[cell.factors.get(key, "") for key in keys] for cell in panel.cells]
        columns, rows = (sorted(set(names), key=name_order) for names in zip(*places, strict=True))
        values = np.full((len(rows), len(columns)), np.nan)
        for cell, (across, down) in zip(panel.cells, places, strict=True):
            row, column = rows.index(down), columns.index(across)
            values[row, column] = mean = cell.score(metric)[0]
            colour = "w" if mean > (min(finite) + max(finite)) / 2 else "k"
            axes.text(column, row, f"{mean:.3f}", ha="center", va="center", c=colour, fontsize=9)
        axes.imshow(values, "Blues", aspect="auto", vmin=min(finite), vmax=max(finite))
        columns = [name.removeprefix(f"{keys[0]}=") for name in columns]  # the axis names the key
        axes.set_xticks(range(len(columns)), columns, rotation=30, ha="right")
        axes.set_yticks(range(len(rows)), [name.removeprefix(f"{keys[1]}=") for name in rows])
        x, y = (epsilon_label(panel.promise) if k == "epsilon" else k for k in keys)
        label_panel(axes, panel.promise, panel.title, x, y)
    return figure


def learning_curves(cells: Sequence[Cell], metric: str, cost: str = "round") -> Figure | None:
    """Validation scores against the round, or against what the rounds so far have cost."""
    name = cells[0].runs[0].validation_name(metric) or ""
    shown = [cell for cell in cells if cell.spent(cost, max(cell.curve(name), default=0)) > 0]
    panels = make_panels(shown, factors=len(shown))
    if any(len(panel.cells) > _COLOURS for panel in panels):
        panels = make_panels(shown, factors=1)
    figure, grid = make_grid(len(panels), sharey=True)
    for axes, panel in zip(grid, panels, strict=True):
        ends = []
        for index, cell in enumerate(panel.cells):
            curve = cell.curve(name)
            mean, spread = np.array(list(curve.values())).T
            x = [cell.spent(cost, at) for at in curve]
            style = _STYLES[index // _COLOURS % len(_STYLES)]
            (line,) = axes.plot(x, mean, style, label=_name(cell, panel))
            axes.fill_between(x, mean - spread, mean + spread, fc=line.get_color(), alpha=0.15)
            ends.append(x[-1])
        if max(ends) > _WIDE_RANGE * min(ends):
            axes.set_xscale("log", nonpositive="mask")
            plain_ticks(axes.xaxis)
        elif cost == "round":
            axes.locator_params("x", integer=True)
        label_panel(axes, panel.promise, panel.title, _COST_LABELS[cost], f"validation {metric}")
    return figure


def divergence(cells: Sequence[Cell], metric: str) -> Figure | None:
    members = [cell for cell in cells if np.isfinite(cell.divergence()[0])]
    figure, grid = make_grid(1 if members else 0)
    for axes in grid:
        _against_epsilon(axes, members, values := [cell.divergence() for cell in members])
        if max(values)[0] > _WIDE_RANGE * min(values)[0] > 0:
            axes.set_yscale("log", nonpositive="mask")
            plain_ticks(axes.yaxis)
        label_panel(axes, NO_GUARANTEE, "", epsilon_label(NO_GUARANTEE), "KL divergence (nats)")
    return figure


def _against_epsilon(
    axes: Axes, cells: Sequence[Cell], values: Sequence[tuple[float, float]]
) -> None:
    points = zip(cells, values, strict=True)
    lines = bucketize(points, lambda point: f"{point[0].method}, {point[0].factors['clients']}")
    for (label, line), marker in zip(lines.items(), cycle("osD^v")):
        mean, spread = zip(*(value for _, value in line), strict=True)
        epsilons = [cell.epsilon or 0 for cell, _ in line]
        axes.errorbar(epsilons, mean, spread, marker=marker, markersize=4, capsize=3, label=label)
    ticks = sorted({cell.epsilon or 0 for cell in cells})
    axes.set_xscale("log")
    plain_ticks(axes.xaxis)
    if len(ticks) <= _MAX_TICKS or ticks[-1] < _WIDE_RANGE**2 * ticks[0]:
        axes.set_xticks(ticks)
        axes.minorticks_off()


def _references(axes: Axes, cells: Sequence[Cell], metric: str) -> None:
    baselines = [cell for cell in cells if cell.promise == NO_PRIVACY]
    for cell, dashes in zip(baselines, cycle([(6, 2), (6, 2, 1, 2), (3, 3)])):
        label = ", ".join(["no privacy", *list(cell.variant.values())[1:], cell.factors["clients"]])
        axes.axhline(cell.score(metric)[0], color="0.2", lw=1, dashes=dashes, label=label)
    runs = (run for cell in cells for run in cell.runs)
    scores = [cell.score(metric)[0] for cell in cells]
    for alike in bucketize(runs, lambda run: run.settings["weights"]).values():
        start, _ = mean_and_spread(run.scores("initial").get(metric) for run in alike)
        # A start far below every result, as a random one is, would flatten the plot.
        if min(scores) - start > _FAR * max(max(scores) - min(scores), 0.1):
            axes.plot([], [], " ", label=f"starting model: {start:.3f}, off the scale")
        else:
            axes.axhline(start, color="0.5", ls=":", label="starting model")


def _with_companions(cells: Sequence[Cell], metric: str) -> list[str]:
    known = cells[0].runs[0].scores("test")
    return list(dict.fromkeys([metric, *(name for name in _COMPANIONS if name in known)]))


def _is_grid(panel: Panel) -> bool:
    """Whether two settings are crossed. If one only follows the other, a heat map is all holes."""
    values = [{cell.factors.get(key) for cell in panel.cells} for key in panel.factors]
    return len(values) == 2 and len(panel.cells) >= sum(map(len, values))


def _with_epsilon(cells: Sequence[Cell]) -> list[Cell]:
    return [cell for cell in cells if cell.epsilon is not None]


def _varies_epsilon(cells: Sequence[Cell]) -> bool:
    return len({cell.epsilon for cell in _with_epsilon(cells)}) > 1


def _name(cell: Cell, panel: Panel) -> str:
    keys = [key for key in cell.factors if key in panel.factors]
    return ", ".join(cell.factors[key] for key in keys) or cell.method
