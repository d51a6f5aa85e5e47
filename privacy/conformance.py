"""A check that a mechanism's author can run: does the noise earn the cost that it claims?"""

import random
from collections.abc import Callable

import numpy as np
import torch
from scipy.stats import beta
from torch import Tensor

from fediod.privacy.mechanism import Mechanism
from fediod.privacy.secure_random import SecureRandom

Sampler = Callable[[int, SecureRandom], Tensor]

_TRIALS = 100_000
_FALSE_ALARM = 1e-9  # for each bound; about ten thousand of them are tested
_EPSILONS = (0.0, 0.1, 0.25, 0.5, 1.0, 2.0)


def check_mechanism(mechanism: Mechanism) -> None:
    """Raise an AssertionError that names the fault, if there is one that this can find.

    It attacks the noise with threshold tests, in one dimension and in many, with and without
    sampling, and compares their success with `privacy_loss`. Passing is evidence, not proof.
    """
    _require(isinstance(mechanism, Mechanism), "It must be an instance of fediod.Mechanism.")
    _require(isinstance(getattr(mechanism, "name", None), str), "It needs a `name`.")
    _require(getattr(mechanism, "norm", 0) >= 1, "It needs a `norm` of at least 1.")
    _check_noise(mechanism, mechanism.sample)
    if mechanism.has_shares:

        def summed_shares(count: int, random: SecureRandom) -> Tensor:
            return torch.stack([mechanism.share(count, 3, random) for _ in range(3)]).sum(0)

        try:
            _check_noise(mechanism, summed_shares)
        except AssertionError as error:
            raise AssertionError(f"With a sum of `share`s as the noise: {error}") from None


def _check_noise(mechanism: Mechanism, sample: Sampler) -> None:
    _check_source_of_noise(sample)
    for dimensions in (1, 16):
        noise = sample(_TRIALS * dimensions, SecureRandom()).view(_TRIALS, dimensions)
        # A contribution of norm 1, spread evenly, moves the sum of the coordinates this far.
        shift = dimensions ** (1 - 1 / mechanism.norm)
        for multiplier in (0.5, 2.0):
            for rate in (1.0, 0.2):
                _check_claim(mechanism, noise.sum(1), shift / multiplier, multiplier, rate)


def _check_source_of_noise(sample: Sampler) -> None:
    def global_state() -> str:
        return repr((random.getstate(), np.random.get_state(), torch.get_rng_state().tolist()))

    before = global_state()
    first, again, other = (sample(1000, SecureRandom(seed)) for seed in (1, 1, 2))
    _require(
        isinstance(first, Tensor) and first.shape == (1000,) and bool(first.isfinite().all()),
        "`sample` must return a flat tensor of `count` finite values.",
    )
    _require(
        first.equal(again) and not first.equal(other) and global_state() == before,
        "`sample` must draw from its `random` argument, and from nothing else.",
    )


def _check_claim(
    mechanism: Mechanism, noise: Tensor, shift: float, multiplier: float, rate: float
) -> None:
    """No event may be likelier on one neighbour than e^epsilon times the other, plus delta."""
    claimed = mechanism.privacy_loss(multiplier, rate, 1e-3)
    for sign in (1, -1):
        without = np.sort(sign * noise.numpy())
        thresholds = np.quantile(without, np.linspace(0.001, 0.999, 50))[:, None] + (0, shift)
        below, below_shifted = (
            np.searchsorted(without, thresholds.ravel() - moved) for moved in (0, shift)
        )
        absent = _interval(below)
        present = (1 - rate) * absent + rate * _interval(below_shifted)
        for epsilon in _EPSILONS:
            factor = np.exp(epsilon)
            low_side = absent[0] - factor * present[1]
            high_side = (1 - present[1]) - factor * (1 - absent[0])
            found = max(low_side.max(), high_side.max())
            delta = float(claimed.get_delta_for_epsilon(epsilon))
            _require(
                found <= delta,
                f"`privacy_loss` claims too little: at noise multiplier {multiplier}, sampling "
                f"rate {rate} and epsilon {epsilon} it gives delta {delta:.3g}, but a test of the "
                f"noise reaches {found:.3g}. Check the noise's scale, and `norm`.",
            )


def _interval(hits: np.ndarray) -> np.ndarray:
    """Clopper-Pearson bounds [2, n] on the chance behind each count."""
    low = np.nan_to_num(beta.ppf(_FALSE_ALARM, hits, _TRIALS - hits + 1), nan=0.0)
    high = np.nan_to_num(beta.isf(_FALSE_ALARM, hits + 1, _TRIALS - hits), nan=1.0)
    return np.stack([low, high])


def _require(condition: bool, fault: str) -> None:
    if not condition:
        raise AssertionError(fault)
