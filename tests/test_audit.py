import json
from pathlib import Path

import numpy as np
import pytest

from fediod import Privacy, audit
from fediod.auditing.bound import _refuted, lower_bound
from fediod.privacy import clipping, noised_sum
from fediod.privacy.accounting import Accountant
from fediod.privacy.gaussian import Gaussian

SETTINGS = [
    ({}, {}),
    ({"trust": "central"}, {}),
    ({"trust": "distributed"}, {"encryption": "ckks"}),
    ({"unit": "client"}, {"canaries": 300}),
    ({"unit": "client", "trust": "central"}, {"canaries": 300, "fraction": 0.5, "rounds": 2}),
    ({}, {"rounds": 3, "local_steps": 2, "sampling_rate": 0.3}),
]


def audited(mechanism, settings, options):
    return audit(Privacy(mechanism, epsilon=1, noise_seed=0, **settings), **options)


def test_the_bound_gives_the_papers_worked_figures():
    assert _refuted(100, 75, 100, 0, 0.05) == pytest.approx(0.702, abs=1e-3)
    assert _refuted(100, 75, 100, 1e-4, 0.05) == pytest.approx(0.699, abs=1e-3)
    assert _refuted(100, 75, 1000, 1e-4, 0.05) == pytest.approx(0.673, abs=1e-3)


def test_the_bound_is_nearly_tight_for_randomised_response_and_seldom_above():
    rng, bounds = np.random.default_rng(0), []
    for _ in range(20):
        present = rng.random(2000) < 0.5
        answers = present ^ (rng.random(2000) < 1 / (1 + np.e))
        bounds.append(lower_bound(answers.astype(float), present, 0, 0.95))
    assert 0.75 < np.median(bounds) < 1
    assert sum(bound > 1 for bound in bounds) <= 1


@pytest.mark.parametrize(
    ("mechanism", "settings", "options"),
    [
        *(("gaussian", *setting) for setting in SETTINGS),
        *((name, {}, {"rounds": 2}) for name in ("laplace", "adaptive_sigma", "adaptive_clip")),
    ],
)
def test_sound_mechanisms_stay_below_their_claim(mechanism, settings, options):
    result = audited(mechanism, settings, options)
    assert result.lower_bound < result.claimed <= 1 < result.ceiling


@pytest.mark.parametrize(("settings", "options"), SETTINGS)
def test_a_tenth_of_the_noise_is_caught(settings, options):
    class Faint(Gaussian):
        def sample(self, count, random):
            return random.normal(count) / 10

    assert audited(Faint(), settings, options).refuted


@pytest.mark.parametrize(("settings", "options"), SETTINGS[:4])
def test_no_clipping_is_caught(settings, options, monkeypatch):
    monkeypatch.setattr(noised_sum, "clipped_sum", lambda b, _, p: clipping.clipped_sum(b, 1e9, p))
    assert audited("gaussian", settings, options).refuted


def test_accounting_for_one_round_of_many_is_caught(monkeypatch):
    epsilon = Accountant.epsilon
    monkeypatch.setattr(Accountant, "epsilon", lambda self, releases: epsilon(self, releases) / 20)
    assert audited("gaussian", {}, {"rounds": 4}).refuted


def test_the_command_refutes_the_second_papers_claim(cli):
    outcome = cli("audit", "privacy=paper_gaussian", "out=paper")
    stored = json.loads(Path("paper/audit.json").read_text())
    assert outcome.code == 1
    assert "the claim is FALSE" in outcome.out
    assert stored["lower_bound"] > stored["claimed"] == 3


def test_the_command_audits_a_plug_in_and_says_when_it_cannot_judge(cli):
    plug_in = "+privacy.mechanism={_target_:logistic_noise.Logistic}"
    outcome = cli("audit", plug_in, "privacy.epsilon=1", "privacy.noise_seed=0", "out=a")
    assert (outcome.code, "doesn't refute" in outcome.out) == (0, True)
    assert "Audit a smaller" in cli("audit", "privacy.epsilon=30", "out=b").out
    assert "would be overwritten" in cli("audit", "out=b").err
