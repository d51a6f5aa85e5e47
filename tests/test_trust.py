"""Central and distributed trust, and encryption."""

import numpy as np
import pytest
import tenseal
import torch
from lightning.pytorch.callbacks import LambdaCallback
from scipy import stats

from fediod import Privacy, SecureRandom, Shares, check_mechanism
from fediod.federation.tally import Tally
from fediod.federation.workers.jobs import SimulatedClients
from fediod.privacy.encryption import GRID, LARGEST_SUM, Ciphertext, KeyHolder
from fediod.privacy.gaussian import Gaussian
from toys import Net, Probe, Silent, fit, released, weights

pytestmark = pytest.mark.filterwarnings("ignore:The noise will drown")
units = pytest.mark.parametrize("unit", ["record", "client"])
pooled = pytest.mark.parametrize(
    ("trust", "encryption"), [("central", "none"), ("central", "ckks"), ("distributed", "ckks")]
)


def drop(monkeypatch, count):
    exchange = SimulatedClients.exchange
    monkeypatch.setattr(SimulatedClients, "exchange", lambda s, b, c: exchange(s, b, c[count:]))


@units
@pytest.mark.parametrize(
    ("name", "settings", "variance"),
    [
        ("gaussian", {"trust": "central"}, 1),
        ("laplace", {"trust": "central"}, 1),
        ("gaussian", {"trust": "distributed"}, 5 / 4),
        ("gaussian", {"trust": "distributed", "colluders": 2, "dropouts": 1}, 5 / 2),
    ],
)
def test_the_sum_has_the_reported_noise_and_the_spare_shares(unit, name, settings, variance):
    privacy = Privacy(name, unit=unit, clip=0.3, noise_seed=0, **settings)
    encryption = "ckks" if privacy.is_distributed else "none"
    probe = Probe(8000)
    fit(probe, torch.zeros(5, 8000), privacy=privacy, encryption=encryption, clients=5)
    scale = probe.privacy_spent.releases[0].noise_multiplier * 0.3 * variance**0.5 / 5
    law = stats.norm if name == "gaussian" else stats.laplace
    assert stats.kstest(probe.released, law(scale=scale).cdf).pvalue > 1e-3
    assert probe.privacy_spent.trust == settings["trust"]


@units
@pooled
def test_a_large_client_moves_the_sum_no_further_than_a_small_one(unit, trust, encryption):
    privacy = Privacy(Silent(), unit=unit, trust=trust, clip=0.5)
    options = {"clients": 2, "partition": Shares([1, 9]), "encryption": encryption}
    mean = released(1e6 * torch.eye(10), privacy, **options)
    if unit == "record":
        assert mean.tolist() == pytest.approx([0.5 / 10] * 10, abs=1e-5)
    else:
        assert sorted(mean.tolist()) == pytest.approx([0.5 / 3 / 2] * 9 + [0.5 / 2], abs=1e-5)


@pooled
def test_one_step_at_the_server_is_the_modules_own_optimiser(trust, encryption):
    class Adaptive(Net):
        def configure_optimizers(self):
            optimizer = torch.optim.Adam(self.parameters(), lr=0.05, eps=1e-3)
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

    fit(plain := Adaptive(), rounds=3, batch=120)
    privacy = Privacy(Silent(), trust=trust, clip=10)
    options = {"clients": 3, "partition": Shares(), "encryption": encryption}
    fit(private := Adaptive(), privacy=privacy, rounds=3, batch=40, **options)
    torch.testing.assert_close(weights(private), weights(plain), atol=1e-4, rtol=0)


def test_a_trusted_server_samples_clients_in_secret_and_is_credited_for_it():
    def draws():
        seen, logged, probe = [], set(), Probe(40)

        def note(trainer, module):
            seen.append(module.released * 10 - sum(seen))
            metrics = trainer.callback_metrics
            logged.add(str({k: v for k, v in metrics.items() if k not in ("round", "epsilon")}))

        privacy = Privacy(Silent(), unit="client", trust="central")
        options = {"clients": 40, "fraction": 0.25, "rounds": 10, "workers": 1}
        trainer = {"callbacks": [LambdaCallback(on_train_epoch_end=note)]}
        fit(probe, torch.eye(40), privacy=privacy, trainer=trainer, **options)
        assert len(logged) == 1  # nothing that is logged tells one cohort from another
        assert probe.privacy_spent.releases[0].sampling_rate == 0.25
        return torch.stack(seen).round(decimals=3)

    first = draws()
    assert set(first.flatten().tolist()) == {0, 1}
    assert len(set(first.sum(1).tolist())) > 1
    assert not first.equal(draws())


@pytest.mark.parametrize("encryption", ["none", "ckks"])
def test_an_empty_secret_cohort_releases_noise_and_is_charged(encryption, monkeypatch):
    monkeypatch.setattr(SecureRandom, "poisson_sample", lambda *_: [])
    privacy, options = Privacy(unit="client", trust="central"), {"clients": 4, "fraction": 0.25}
    trainer = fit(
        probe := Probe(4), torch.eye(4), privacy=privacy, encryption=encryption, **options
    )
    assert probe.released.all()
    assert trainer.callback_metrics["epsilon"] > 2.9


def test_central_noise_covers_the_rounding_that_encryption_adds():
    def noise(**options):
        privacy = Privacy("laplace", trust="central", noise_seed=0)
        return released(torch.zeros(1, 50_000), privacy, **options)

    torch.testing.assert_close(noise(encryption="ckks"), noise() * (1 + 50_000 * GRID))


def test_a_fit_gives_the_key_holder_its_quorum_and_bounds_each_summand(monkeypatch):
    records = torch.tensor([[LARGEST_SUM / 3], [torch.nan], [1], [1]])
    with pytest.warns(UserWarning, match="left out"):
        assert released(records, "none", clients=4, encryption="ckks") == 0.5
    monkeypatch.setattr(Tally, "add", lambda tally, update, *_: setattr(tally, "total", update))
    with pytest.raises(PermissionError, match="sums of 4"):
        released(torch.eye(4), Privacy(trust="distributed"), clients=4, encryption="ckks")


def test_weights_keep_the_fewest_colluders_behind_them():
    options = {"clients": 4, "local_steps": 1, "encryption": "ckks"}
    fit(net := Net(), privacy=Privacy(epsilon=1, trust="distributed", colluders=0), **options)
    fit(net, privacy=Privacy(trust="distributed", colluders=3), **options)
    assert net.privacy_spent.colluders == 0


def test_a_server_that_sees_the_cohort_earns_no_amplification():
    privacy = Privacy(unit="client", trust="distributed")
    fit(
        probe := Probe(8), torch.eye(8), privacy=privacy, clients=8, fraction=0.5, encryption="ckks"
    )
    assert probe.privacy_spent.releases[0].sampling_rate == 1


@pytest.mark.parametrize(("lost", "is_released"), [(1, True), (2, False)])
def test_too_few_survivors_release_nothing(lost, is_released, monkeypatch):
    drop(monkeypatch, lost)
    privacy = Privacy(trust="distributed", dropouts=1)
    assert released(torch.eye(4), privacy, clients=4, encryption="ckks").any() == is_released


def test_weights_keep_the_weakest_trust_behind_them(capsys):
    fit(net := Net(), privacy=Privacy(epsilon=1, trust="central"), local_steps=1)
    fit(net, privacy=Privacy(epsilon=2))
    assert net.privacy_spent.trust == "central"
    assert "even against the server" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("privacy", "options", "remedy"),
    [
        (Privacy(trust="distributed"), {"encryption": "none"}, "Add encryption=ckks"),
        (Privacy("laplace", trust="distributed"), {}, "Use privacy=gaussian"),
        (Privacy(trust="distributed", colluders=2, dropouts=1), {}, "Add clients"),
        (Privacy(trust="distributed"), {"local_steps": 2}, "local_steps=1"),
        (Privacy(trust="central"), {"local_steps": None}, "local_steps=1"),
        (Privacy("adaptive_sigma"), {}, "encryption=none"),
        (Privacy("paper_adaptive"), {}, "encryption=none"),
        (Privacy("adaptive_sigma", trust="central"), {"encryption": "none"}, "trust=local"),
        (Privacy("adaptive_sigma"), {"encryption": "none", "local_steps": 2}, "local_steps=1"),
        (Privacy("none"), {"clients": 1}, "only one"),
    ],
)
def test_a_combination_with_no_analysis_is_refused_with_a_remedy(privacy, options, remedy):
    options = {"clients": 3, "encryption": "ckks", "local_steps": 1} | options
    with pytest.raises(ValueError, match=remedy):
        fit(Net(), privacy=privacy, **options)


def test_shares_that_add_up_to_too_little_fail_the_conformance_check():
    class Stingy(Gaussian):
        def share(self, count, parts, random):
            return random.normal(count) / parts

    with pytest.raises(AssertionError, match="sum of `share`s"):
        check_mechanism(Stingy())


def test_encryption_alone_trains_the_same_model_and_shows_the_server_nothing_else():
    seen, options = [], {"clients": 3, "partition": Shares(), "rounds": 2}
    fit(plain := Net(batch_norm=True), **options)
    fit(hidden := Net(batch_norm=True), encryption="ckks", on_reply=seen.append, **options)
    torch.testing.assert_close(hidden.state_dict(), plain.state_dict(), atol=1e-5, rtol=0)
    assert [(type(reply.update), reply.metrics) for reply in seen] == [(Ciphertext, {})] * 6


@pytest.mark.parametrize("scale", [1e-3, 1, LARGEST_SUM / 20])
def test_a_decrypted_sum_of_several_chunks_is_exact_on_the_grid(scale):
    holder, updates = KeyHolder(20, 20), scale * (2 * torch.rand(20, 5000).double() - 1)
    updates[:, :2047] = scale  # a constant chunk is the first to overflow
    total = holder.decrypt_sum(np.sum([holder.public_key.encrypt(row) for row in updates]), 0)
    assert total.equal((updates / GRID).round().sum(0) * GRID)
    assert (total - updates.sum(0)).abs().max() <= 20 * GRID / 2


@pytest.mark.parametrize("value", [LARGEST_SUM / 9, -LARGEST_SUM / 9, torch.nan])
def test_what_could_overflow_is_refused(value):
    with pytest.raises(ValueError, match="could overflow"):
        KeyHolder(2, 10).public_key.encrypt(torch.tensor([0, value]))


def test_only_the_key_holder_decrypts_and_only_one_full_sum_a_round():
    holder = KeyHolder(2, 3)
    one, other = (holder.public_key.encrypt(torch.ones(3)) for _ in range(2))
    public = tenseal.context_from(holder.public_key.serialised)
    with pytest.raises(ValueError, match="secret_key"):
        tenseal.ckks_vector_from(public, one.chunks[0]).decrypt()
    with pytest.raises(PermissionError, match="sums of 2"):
        holder.decrypt_sum(one, 0)
    assert holder.decrypt_sum(one + other, 0).tolist() == [2, 2, 2]
    with pytest.raises(PermissionError, match="already"):
        holder.decrypt_sum(one + other, 0)
