"""Which cells share a panel, and which of their settings vary within it."""

from collections.abc import Sequence
from dataclasses import dataclass

from boltons.iterutils import bucketize

from fediod.report.cells import Cell

_FIRST_CHOICE = ("epsilon", "clients")


@dataclass(frozen=True)
class Panel:
    promise: str
    title: str
    factors: Sequence[str]  # the settings that tell its cells apart
    cells: Sequence[Cell]


def make_panels(cells: Sequence[Cell], factors: int) -> list[Panel]:
    """Panels in which at most `factors` settings vary. Cells of two promises never share one."""
    panels = []
    for promise, alike in bucketize(cells, lambda cell: cell.promise).items():
        varied = _independent_factors(alike)
        inner, outer = varied[:factors], varied[factors:]
        for members in _grouped(alike, outer):
            names = (name for key, name in members[0].variant.items() if key not in inner)
            shared = [name for name in names if all(name in c.variant.values() for c in members)]
            fixed = [members[0].factors.get(key) for key in _FIRST_CHOICE if key not in inner]
            title = ", ".join(name for name in (*shared, *fixed) if name and name != "none")
            panels.append(Panel(promise, title, inner, members))
    return panels


def _independent_factors(cells: Sequence[Cell]) -> list[str]:
    """Those that vary, less any that only follows others, as a tuned learning rate may."""
    kept: list[str] = []
    for key in dict.fromkeys(key for cell in cells for key in cell.factors):
        if len(_grouped(cells, [*kept, key])) > len(_grouped(cells, kept)):
            kept.append(key)
    return sorted(kept, key=lambda key: (key not in _FIRST_CHOICE, -len(_grouped(cells, [key]))))


def _grouped(cells: Sequence[Cell], keys: Sequence[str]) -> list[list[Cell]]:
    return list(bucketize(cells, lambda cell: tuple(map(cell.factors.get, keys))).values())
