"""The look that the report's figures share."""

import textwrap

from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from fediod.report.runs import NO_GUARANTEE, NO_PRIVACY

_MAX_COLUMNS = 3
_ALERT, _ALERT_GROUND = "#b3261e", "#fdf1f0"


def make_grid(panels: int, sharey: bool = False) -> tuple[Figure | None, list[Axes]]:
    if not panels:
        return None, []
    columns, rows = min(panels, _MAX_COLUMNS), -(-panels // _MAX_COLUMNS)
    figure = Figure(figsize=(1.6 + 4.4 * columns, 4.2 * rows), layout="constrained")
    grid = list(figure.subplots(rows, columns, sharey=sharey, squeeze=False).flat)
    for unused in grid[panels:]:
        unused.remove()
    return figure, grid[:panels]


def label_panel(axes: Axes, promise: str, title: str, x: str, y: str) -> None:
    unprotected = promise in (NO_GUARANTEE, NO_PRIVACY)
    lines = [promise, *textwrap.wrap(title, 50)]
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
            bbox_to_anchor=(0.5, 0),
            borderaxespad=4.5,
        )


def plain_ticks(axis: Axis) -> None:
    """A logarithmic axis would label itself in mathtext, which is off."""
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter("")


def epsilon_label(promise: str) -> str:
    return (
        "nominal epsilon (not a guarantee)"
        if promise == NO_GUARANTEE
        else "epsilon of the whole run"
    )
