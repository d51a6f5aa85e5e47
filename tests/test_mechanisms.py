"""Noise, clipping and accounting on their own."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from lightning import seed_everything
from opacus.accountants import PRVAccountant
from scipy import stats

from fediod import Privacy, SecureRandom, check_mechanism
from fediod.privacy.accounting import Accountant, Release
from fediod.privacy.budget import Budget, Exposure
from fediod.privacy.clipping import Outer, clipped_sum
from fediod.privacy.gaussian import Gaussian
from fediod.privacy.laplace import Laplace
from fediod.privacy.ledger import Ledger
from fediod.privacy.papers import PaperGaussian, PaperLaplace, histogram_divergence
from toys import EXAMPLES


@pytest.mark.parametrize(
    ("method", "law"), [("uniform", "uniform"), ("normal", "norm"), ("laplace", "laplace")]
)
def test_noise_has_its_distribution(method, law):
    assert stats.kstest(getattr(SecureRandom(0), method)(200_000), law).pvalue > 1e-3


def test_noise_owes_nothing_to_the_seed():
    def draw():
        seed_everything(0)
        return SecureRandom().normal(8)

    assert not draw().equal(draw())


def test_seeded_streams_repeat_and_never_coincide():
    keys = [(0, (1, 2)), (0, (1, 2)), (0, (12,)), (0, (2, 1)), (2**32, (1, 2))]
    draws = [tuple(SecureRandom(*key).uniform(4).tolist()) for key in keys]
    assert draws[0] == draws[1]
    assert len(set(draws)) == 4


@given(st.lists(st.floats(width=32), min_size=1), st.sampled_from([1, 2]), st.floats(1e-3, 1e3))
def test_no_contribution_escapes_the_bound(values, norm, bound):
    row = torch.tensor([values])
    clipped, _ = clipped_sum(row.split(3, dim=1), bound, norm)
    assert clipped.double().norm(norm) <= bound * (1 + 1e-6)
    if not row.isfinite().all():
        assert not clipped.any()
    elif row.double().norm(norm) <= bound:
        assert clipped.tolist() == pytest.approx(values, rel=1e-6)


@pytest.mark.parametrize("norm", [1, 2])
def test_outer_products_are_clipped_as_the_rows_that_they_stand_for(norm):
    left, right, bias = 3 * torch.randn(6, 4), torch.randn(6, 5), torch.randn(6, 2)
    left[0, 0], right[1, 1], left[2] = torch.nan, torch.inf, left[2] / 100
    rows = torch.cat([torch.einsum("no,ni->noi", left, right).flatten(1), bias], dim=1)[2:]
    expected = (5 / rows.norm(norm, dim=1)).clamp_max(1) @ rows
    torch.testing.assert_close(clipped_sum([Outer(left, right), bias], 5, norm)[0], expected)


def test_a_huge_row_escapes_no_tiny_bound_by_a_subnormal_factor():
    for value in torch.logspace(28, 38, 200):
        clipped, _ = clipped_sum([value.expand(1, 2)], 1e-9, 1)
        assert clipped.double().sum() <= 1e-9 * (1 + 1e-6)


@pytest.mark.parametrize("norm", [1, 2])
def test_a_long_row_is_clipped_to_the_bound_despite_float32(norm):
    clipped, _ = clipped_sum([torch.full((1, 11_000_001), 0.1)], 1, norm)
    assert float(clipped.double().norm(norm)) == pytest.approx(1, abs=2e-5)


@pytest.mark.parametrize(
    ("noise", "rate", "count"), [(1.0, 0.01, 1000), (2.4, 0.2, 60), (9, 1, 40)]
)
def test_gaussian_epsilon_agrees_with_an_independent_accountant(noise, rate, count):
    other = PRVAccountant()
    other.history = [(noise, rate, count)]
    ours = Accountant(Gaussian(), 3, 1e-5).epsilon([Release("gaussian", noise, rate, count)])
    assert ours == pytest.approx(other.get_epsilon(1e-5), abs=0.025)


@pytest.mark.parametrize("rate", [1.0, 0.1])
def test_one_laplace_release_costs_its_textbook_epsilon(rate):
    ours = Accountant(Laplace(), 1, 1e-9).epsilon([Release("laplace", 0.5, rate, 1)])
    assert ours == pytest.approx(math.log1p(rate * math.expm1(2)), abs=1e-3)


@pytest.mark.parametrize("mechanism", [Gaussian(), Laplace()])
@pytest.mark.parametrize("budget", [0.01, 1, 30, 1000])
def test_any_budget_is_used_up_and_never_exceeded(mechanism, budget):
    accountant = Accountant(mechanism, budget, 1e-5)
    noise = accountant.calibrate(0.2, 60, earlier=[])
    assert 0.98 * budget < accountant.epsilon([Release(mechanism.name, noise, 0.2, 60)]) <= budget


EXPOSURE = Exposure(accounts=3, partition="", turns=2, releases_per_turn=5, sampling_rate=0.5)


def open_ledger(privacy, exposure=EXPOSURE):
    ledger = Ledger(Path("ledger.json"), Budget(privacy, exposure, None))
    return ledger, partial(ledger.charge, multiplier=ledger.budget.even_multiplier)


def test_the_ledger_reports_the_worst_client_and_refuses_an_overspend():
    ledger, charge = open_ledger(Privacy())
    assert ledger.spent().epsilon == 0
    assert [charge(0, [0, 1]), charge(1, [0])] == [[0, 1], [0]]
    assert ledger.spent().releases[0].count == 10
    assert charge(2, [0, 1, 2]) == [1, 2]
    assert 2.95 < ledger.spent().epsilon <= 3


@pytest.mark.parametrize(("noise_seed", "turns"), [(None, 2), (7, 1)])
def test_a_redone_round_is_charged_again_if_its_noise_is_fresh(noise_seed, turns):
    for _ in range(2):
        ledger, charge = open_ledger(Privacy(noise_seed=noise_seed))
        charge(0, [0])
    assert sum(ledger.turns.values()).tolist() == [turns, 0, 0]


@pytest.mark.parametrize(
    ("privacy", "exposure"),
    [
        (Privacy(epsilon=4, noise_seed=1), EXPOSURE),
        (Privacy("laplace", noise_seed=1), EXPOSURE),
        (Privacy(noise_seed=2), EXPOSURE),
        (Privacy(noise_seed=1, clip=2), EXPOSURE),
        (Privacy(noise_seed=1), replace(EXPOSURE, sampling_rate=0.6)),
    ],
)
def test_a_ledger_cannot_be_continued_on_other_terms(privacy, exposure):
    _, charge = open_ledger(Privacy(noise_seed=1))
    charge(0, [0])
    with pytest.raises(ValueError, match="void its guarantee"):
        open_ledger(privacy, exposure)


def test_the_papers_noise_follows_their_formulas():
    weights = torch.linspace(-1, 3, 100_000)
    laplace = PaperLaplace().perturb(weights, 2, 1e-5, SecureRandom(0)) - weights
    gaussian = PaperGaussian().perturb(weights, 2, 1e-5, SecureRandom(0)) - weights
    assert stats.kstest(laplace, stats.laplace(scale=4 / 2).cdf).pvalue > 1e-3
    assert stats.kstest(gaussian, stats.norm(scale=4.8448 / 2).cdf).pvalue > 1e-3


def test_divergence_of_shifted_normals():
    weights = SecureRandom(0).normal(500_000)
    assert histogram_divergence(weights, weights) == 0
    assert histogram_divergence(weights, weights + 1) == pytest.approx(0.5, rel=0.03)


def test_sound_mechanisms_conform(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES / "logistic_noise")
    from logistic_noise import Logistic

    assert [check_mechanism(sound()) for sound in (Gaussian, Laplace, Logistic)] == [None] * 3


@pytest.mark.parametrize(
    ("base", "bug", "fault"),
    [
        (Gaussian, {"sample": lambda _, n, random: 0.8 * random.normal(n)}, "claims too little"),
        (Laplace, {"norm": 2}, "claims too little"),
        (Gaussian, {"sample": lambda _, n, random: torch.randn(n)}, "nothing else"),
        (Gaussian, {"sample": lambda _, n, random: random.normal(1)}, "`count` finite values"),
        (
            Gaussian,
            {"privacy_loss": lambda _, z, q, r: Gaussian().privacy_loss(z, q * q, r)},
            "0.2",
        ),
    ],
)
def test_the_conformance_check_catches_planted_bugs(base, bug, fault):
    with pytest.raises(AssertionError, match=fault):
        check_mechanism(type("Planted", (base,), bug)())
