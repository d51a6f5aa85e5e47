"""Run contenders in turn, and set their figures side by side as Markdown."""

import statistics
import sys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from benchmarks.contenders import Fediod, Measurement, Peer, in_words

Contender = Fediod | Peer

_COLUMNS = {
    "seconds_per_round": ("Seconds a round", ".3f"),
    "start_up": ("Start-up, s", ".1f"),
    "seconds": ("Start to end, s", ".1f"),
    "peak_mb": ("Peak PSS, MB", ".0f"),
    "score": ("Test score", ".3f"),
}


@dataclass(frozen=True)
class Ratio:
    numerator: Contender
    denominator: Contender
    figure: str = "seconds_per_round"


@dataclass(frozen=True)
class Comparison:
    title: str
    ratios: Sequence[Ratio]

    def run(self, repeats: int) -> str:
        contenders = {c.name: c for r in self.ratios for c in (r.denominator, r.numerator)}
        results: dict[str, list[Measurement]] = {name: [] for name in contenders}
        for repeat in range(repeats):
            # Back and forth, so that a machine that drifts favours nobody.
            for name in reversed(contenders) if repeat % 2 else contenders:
                print(f"  run {repeat + 1} of {repeats}: {name}", file=sys.stderr)
                results[name].append(contenders[name].measure())
        headings = ["", *(heading for heading, _ in _COLUMNS.values()), "Setting"]
        rows = [_figures(contenders[name], runs) for name, runs in results.items()]
        ratios = [_ratio(ratio, results) for ratio in self.ratios]
        tables = table(headings, rows), table(["Ratio", "Of", "Median", "Range"], ratios)
        return "\n\n".join([f"\n### {self.title}", *tables]) + "\n"


def _figures(contender: Contender, runs: list[Measurement]) -> list[str]:
    medians = (
        format(statistics.median(getattr(run, figure) for run in runs), style)
        for figure, (_, style) in _COLUMNS.items()
    )
    setting = in_words(contender.setting) if isinstance(contender, Peer) else ""
    return [contender.name, *medians, setting]


def _ratio(ratio: Ratio, results: dict[str, list[Measurement]]) -> list[str]:
    above, below = ratio.numerator.name, ratio.denominator.name
    pairs = zip(results[above], results[below], strict=True)
    values = [getattr(a, ratio.figure) / getattr(b, ratio.figure) for a, b in pairs]
    median, spread = f"{statistics.median(values):.2f}", f"{min(values):.2f} to {max(values):.2f}"
    return [f"{above} / {below}", _COLUMNS[ratio.figure][0], median, spread]


def table(headings: list[str], rows: Iterable[list[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
