"""The adaptive clip, and adaptive sigma with and without a guarantee."""

import pytest
import torch
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from opacus.accountants import RDPAccountant
from scipy import stats

from fediod import AdaptiveClip, AdaptiveSigma, Privacy, SecureRandom
from fediod.privacy.budget import Budget, Exposure
from fediod.privacy.gaussian import Gaussian
from fediod.privacy.laplace import Laplace
from fediod.privacy.ledger import Ledger
from fediod.privacy.noised_sum import NoisedSum
from fediod.privacy.schedules import NoiseLevel
from toys import BatchedProbe, FailOnce, Net, Probe, blobs, fit, weights

pytestmark = pytest.mark.filterwarnings("ignore:The noise will drown")


def logged(name, module, data, **options):
    values = []
    note = LambdaCallback(on_train_epoch_end=lambda t, _: values.append(t.callback_metrics[name]))
    fit(module, data, trainer={"callbacks": [note]}, **options)
    return [float(value) for value in values]


def renyi_epsilon(spent):
    other = RDPAccountant()
    other.history = [(r.noise_multiplier, r.sampling_rate, r.count) for r in spent.releases]
    return other.get_privacy_spent(delta=spent.delta, alphas=[spent.renyi_order])[0]


@pytest.mark.parametrize(
    ("start", "settings", "options"),
    [
        (0.1, {}, {"clients": 2, "local_steps": 1}),
        (10, {}, {"clients": 2, "local_steps": 2}),
        (10, {"trust": "distributed"}, {"clients": 3, "local_steps": 1, "encryption": "ckks"}),
        (0.1, {"trust": "central", "unit": "client"}, {"clients": 100, "local_steps": 1}),
    ],
)
def test_a_clip_ten_times_off_finds_its_quantile(start, settings, options):
    count = 100 if "unit" in settings else 600
    records = torch.linspace(0, 10, count)[:, None]
    schedule = AdaptiveClip(quantile=0.7, rate=0.6, share=0.5)
    privacy = Privacy(epsilon=10, clip=7 * start, schedule=schedule, noise_seed=0, **settings)
    val = torch.utils.data.TensorDataset(records)
    clips = logged(
        "clip", BatchedProbe(1), records, privacy=privacy, rounds=20, batch=100, val=val, **options
    )
    assert clips[0] == pytest.approx(7 * start)
    assert sum(clips[-5:]) / 5 == pytest.approx(7, rel=0.12)


@pytest.mark.parametrize("mechanism", [Gaussian(), Laplace()])
def test_the_vote_and_the_sum_together_are_one_release(mechanism):
    release, level = NoisedSum(mechanism=mechanism, size=3, vote_share=0.2), NoiseLevel(0.5, 2)
    random = SecureRandom(0)
    noise = torch.stack([release.at_client([], level, random) for _ in range(5000)])
    scale = noise.std(0) / mechanism.sample(100_000, random).std()

    def moved_by(value):
        block = [torch.full((1, 3), value)]
        with_it, without = (release.at_client(b, level, SecureRandom(0)) for b in ([block], []))
        return float(((with_it - without) / scale).norm(mechanism.norm))

    assert moved_by(100.0) == pytest.approx(1 / level.multiplier, rel=0.04)
    assert moved_by(torch.nan) == 0


def test_sigma_falls_while_clients_agree_and_the_budget_is_what_is_reported():
    probe, privacy = Probe(4), Privacy("adaptive_sigma", noise_seed=0)
    options = {"privacy": privacy, "clients": 3, "rounds": 12, "local_steps": 1}
    sigmas = logged("noise_multiplier", probe, torch.ones(120, 4), **options)
    assert len(sigmas) == 12
    assert sigmas[1] == pytest.approx(0.95 * sigmas[0])
    assert sigmas[-1] == sigmas[-2] < 0.85 * sigmas[0]
    spent = probe.privacy_spent
    assert (spent.mechanism, spent.epsilon) == ("adaptive_sigma", 3)
    assert sum(release.count for release in spent.releases) == 12
    assert 2.8 < renyi_epsilon(spent) <= 3


@pytest.mark.parametrize("unit", ["record", "client"])
@pytest.mark.parametrize(("spread", "falls"), [(0, True), (1, False)])
def test_sigma_follows_the_clients_variance_and_not_the_noises(unit, spread, falls):
    # The noise alone has a variance of several times the threshold.
    records = torch.zeros(2, 4000)
    records[0, 0], records[1, 0] = spread, -spread
    schedule = AdaptiveSigma(threshold=0.5)
    privacy = Privacy(epsilon=1000, unit=unit, schedule=schedule, noise_seed=0)
    sigmas = logged("noise_multiplier", Probe(4000), records, privacy=privacy, clients=2, rounds=2)
    assert 4000 * sigmas[0] ** 2 / 2 > 3
    assert (sigmas[1] < sigmas[0]) == falls


def test_the_filter_stops_noise_that_is_too_faint_and_fixed_noise_may_not_change(tmp_path):
    exposure = Exposure(accounts=1, partition="", turns=10, releases_per_turn=1, sampling_rate=1)
    for name, allowed in (("adaptive_sigma", 2), ("gaussian", 0)):
        ledger = Ledger(tmp_path / name, Budget(Privacy(name), exposure, None))
        half = ledger.budget.even_multiplier / 2
        assert sum(len(ledger.charge(index, [0], half)) for index in range(10)) == allowed


def test_a_later_run_is_charged_the_filters_whole_budget():
    never = AdaptiveSigma(threshold=0, start=5)
    fit(net := Net(), privacy=Privacy(epsilon=2, schedule=never), local_steps=1)
    assert renyi_epsilon(net.privacy_spent) < 1.9
    with pytest.raises(ValueError, match="already spent epsilon 2"):
        fit(net, privacy=Privacy(epsilon=2))
    with pytest.raises(ValueError, match="Gaussian releases only"):
        fit(net, privacy=Privacy("laplace"))
    fit(net, privacy=Privacy(epsilon=3))
    assert renyi_epsilon(net.privacy_spent) < 2.9 < net.privacy_spent.epsilon <= 3


def test_a_filter_leaves_room_for_what_the_starting_weights_spent():
    fit(net := Net(), privacy=Privacy(epsilon=2))
    privacy = Privacy(schedule=AdaptiveSigma(start=1))
    fit(net, privacy=privacy, local_steps=1)
    assert 2.95 < renyi_epsilon(net.privacy_spent) <= 3


@pytest.mark.parametrize("name", ["adaptive_sigma", "adaptive_clip"])
def test_a_schedule_resumes_where_it_was(name):
    options = {"privacy": Privacy(name, noise_seed=0), "rounds": 4, "local_steps": 1}
    crash = {"enable_checkpointing": True, "callbacks": [FailOnce(), ModelCheckpoint(".", "last")]}
    with pytest.raises(RuntimeError, match="cosmic ray"):
        fit(Net(), trainer=crash, **options)
    fit(resumed := Net(), ckpt_path="last.ckpt", **options)
    fit(unbroken := Net(), **options)
    assert weights(resumed).equal(weights(unbroken))
    assert resumed.privacy_spent == unbroken.privacy_spent


@pytest.mark.parametrize(("threshold", "second"), [(1e9, 0.5), (1, 1)])
def test_the_papers_rule_to_the_letter(threshold, second):
    seen, schedule = [], AdaptiveSigma(factor=0.5, threshold=threshold)
    privacy = Privacy("paper_adaptive", epsilon=2, schedule=schedule, noise_seed=0)
    probe = Probe(20_000)
    fit(probe, torch.zeros(2, 20_000), privacy=privacy, clients=2, rounds=2, on_reply=seen.append)
    for reply, factor in ((seen[0], 1), (seen[2], second)):
        assert stats.kstest(reply.update, stats.norm(scale=factor * 4.8448 / 2).cdf).pvalue > 1e-3
    assert probe.privacy_spent.epsilon is None


def test_a_transform_has_no_clip_to_adapt():
    with pytest.raises(ValueError, match="no clip"):
        fit(Net(), blobs(), privacy=Privacy("paper_laplace", schedule=AdaptiveClip()))
