"""From guesses about canaries to a lower bound on epsilon.

Steinke, Nasr and Jagielski, "Privacy Auditing with One (1) Training Run", NeurIPS 2023: if each
canary is in the data by a fair coin, differential privacy limits how many guesses can be right.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import brentq
from scipy.special import expit
from scipy.stats import binom

_GUESSED_SHARES = (0.01, 0.03, 0.1, 0.25, 0.45)  # of the canaries, from each end of the ranking
_LARGEST_EPSILON = 30.0


def lower_bound(scores: NDArray, present: NDArray, delta: float, confidence: float) -> float:
    """Guess that the highest scores are present, with and without guessing the lowest absent."""
    ranked, tallies = present[np.argsort(-scores, kind="stable")], []
    for share in _GUESSED_SHARES:
        count = max(round(share * len(ranked)), 1)
        right_high, right_low = int(ranked[:count].sum()), int((~ranked[-count:]).sum())
        tallies += [(count, right_high), (2 * count, right_high + right_low)]
    risk = (1 - confidence) / len(tallies)  # the best of several tests is reported
    return max(_refuted(guesses, right, len(ranked), delta, risk) for guesses, right in tallies)


def _refuted(guesses: int, right: int, canaries: int, delta: float, risk: float) -> float:
    """The largest epsilon under which so many right guesses are less likely than `risk`."""

    def excess(epsilon: float) -> float:
        reached = binom.sf(np.arange(right - 1, -2, -1), guesses, expit(epsilon))
        slope = ((reached[1:] - reached[0]) / np.arange(1, right + 1)).max(initial=0)
        return float(reached[0] + 2 * canaries * delta * slope - risk)  # their Corollary 5.4

    return 0.0 if excess(0) >= 0 else float(brentq(excess, 0, _LARGEST_EPSILON))
