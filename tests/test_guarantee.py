"""The ways in which a reported epsilon could be false, each tried through a real fit."""

import warnings
from copy import deepcopy
from pathlib import Path

import pytest
import torch
from lightning import LightningDataModule, Trainer, seed_everything
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from scipy import stats
from torch.utils.data import DataLoader, Dataset, Subset, TensorDataset

from fediod import FederatedStrategy, LabelShards, Privacy, Shares, load_weights, save_model
from toys import (
    QUIET,
    BatchedProbe,
    FailOnce,
    Net,
    Probe,
    Silent,
    accuracy,
    blobs,
    fit,
    released,
    weights,
)

units = pytest.mark.parametrize("unit", ["record", "client"])
pytestmark = pytest.mark.filterwarnings("ignore:The noise will drown")


@units
@pytest.mark.parametrize(("name", "law"), [("gaussian", stats.norm), ("laplace", stats.laplace)])
def test_all_zero_data_releases_exactly_the_noise_that_is_reported(name, law, unit):
    probe = Probe(20_000)
    fit(probe, torch.zeros(4, 20_000), privacy=Privacy(name, unit=unit, clip=0.3, noise_seed=0))
    (release,) = probe.privacy_spent.releases
    scale = release.noise_multiplier * 0.3 / (4 if unit == "record" else 1)
    assert (release.count, release.sampling_rate) == (1, 1)
    assert stats.kstest(probe.released, law(scale=scale).cdf).pvalue > 1e-3


@pytest.mark.parametrize(("trust", "noises"), [("local", 4), ("central", 1)])
def test_every_client_and_round_has_noise_of_its_own(trust, noises):
    probe, privacy = Probe(20_000), Privacy(unit="client", trust=trust, noise_seed=0)
    fit(probe, torch.zeros(4, 20_000), privacy=privacy, clients=4, rounds=9)
    expected = probe.privacy_spent.releases[0].noise_multiplier * (9 * noises) ** 0.5 / 4
    assert float(probe.released.std()) == pytest.approx(expected, rel=0.03)


def test_every_local_step_has_noise_of_its_own():
    probe = Probe(20_000)
    fit(probe, torch.zeros(2, 20_000), privacy=Privacy(noise_seed=0), local_steps=9)
    expected = probe.privacy_spent.releases[0].noise_multiplier * 9**0.5 / 2
    assert float(probe.released.std()) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize(
    ("name", "epsilon", "unit", "useful"),
    [
        ("gaussian", 30, "record", True),
        ("gaussian", 0.001, "record", False),
        ("gaussian", 0.001, "client", False),
        ("paper_laplace", 1000, "record", True),
        ("paper_laplace", 0.1, "record", False),
        ("paper_gaussian", 0.01, "record", False),
    ],
)
def test_huge_noise_leaves_chance_accuracy(name, epsilon, unit, useful):
    def score(seed):
        privacy = Privacy(name, epsilon=epsilon, unit=unit, noise_seed=seed)
        fit(net := Net(), blobs(60), privacy=privacy, rounds=3)
        return accuracy(net, *blobs(400, seed=1).tensors)

    mean = sum(map(score, range(6))) / 6
    assert mean > 0.85 if useful else 0.35 < mean < 0.65


@pytest.mark.parametrize("module", [Probe, BatchedProbe])
@pytest.mark.parametrize(("name", "norm"), [("gaussian", 2), ("laplace", 1)])
@pytest.mark.parametrize("value", [1e6, torch.nan, torch.inf])
def test_one_record_moves_the_sum_by_the_clip_at_most(module, name, norm, value):
    records = torch.randn(10, 5, generator=torch.Generator().manual_seed(0))
    privacy, val = Privacy(name, clip=0.5, noise_seed=0), TensorDataset(records.clone())
    options = {"clients": 2, "partition": Shares([1, 4]), "val": val}
    records[3] = 0
    without = released(records, privacy, module, **options)
    records[3] = value
    moved = (released(records, privacy, module, **options) - without).norm(norm) * 10
    assert float(moved) == pytest.approx(0.5 if value == 1e6 else 0, abs=1e-4)


@pytest.mark.parametrize(("value", "length"), [(1e6, 0.5), (torch.nan, 0)])
def test_a_clients_whole_update_is_clipped(value, length):
    privacy = Privacy(Silent(), unit="client", clip=0.5)
    update = released(torch.full((10, 5), value), privacy, batch=2)
    assert float(update.norm()) == pytest.approx(length)


@pytest.mark.parametrize("steps", [1, 2])
def test_sampling_is_poisson_and_secret_and_the_divisor_is_the_expected_count(steps):
    def drawn():
        seed_everything(0)
        return released(torch.eye(40), Privacy(Silent()), batch=10, local_steps=steps) * 10

    draws = torch.stack([drawn() for _ in range(12)])
    assert set(draws.flatten().round(decimals=4).tolist()) == set(range(steps + 1))
    assert len(set(draws.sum(1).round().tolist())) > 1
    assert 0.13 < draws.mean() / steps < 0.37


def test_an_empty_batch_is_a_noise_only_step_and_is_charged():
    seed = next(
        seed
        for seed in range(50)
        if not released(
            torch.eye(30), Privacy(Silent(), noise_seed=seed), batch=1, local_steps=1
        ).any()
    )
    fit(probe := Probe(30), torch.eye(30), privacy=Privacy(noise_seed=seed), batch=1, local_steps=1)
    assert probe.released.all()
    assert probe.privacy_spent.releases[0].count == 1


@units
@pytest.mark.parametrize("trust", ["local", "central"])
def test_seed_does_not_repeat_the_noise_and_noise_seed_does(unit, trust, capsys):
    def twice(privacy):
        seed_everything(0)
        first = released(torch.eye(3), privacy)
        seed_everything(0)
        return first.equal(released(torch.eye(3), privacy))

    assert not twice(Privacy(unit=unit, trust=trust))
    assert "noise_seed" not in capsys.readouterr().out
    assert twice(Privacy(unit=unit, trust=trust, noise_seed=0))
    assert "Whoever knows noise_seed can remove the noise" in capsys.readouterr().out


def test_a_records_augmentation_is_secret_and_does_not_depend_on_the_others():
    class Jittered(Dataset):
        def __init__(self, first_draws):
            self.first_draws = first_draws

        def __len__(self):
            return 2

        def __getitem__(self, index):
            torch.rand(self.first_draws if index == 0 else 0)
            return (torch.eye(2)[index] * torch.rand(()),)

    seeded, secret = Privacy(Silent(), noise_seed=0), Privacy(Silent())
    assert released(Jittered(0), seeded, size=2)[1] == released(Jittered(9), seeded, size=2)[1]
    assert not released(Jittered(0), secret, size=2).equal(released(Jittered(0), secret, size=2))


class Leaky(Net):
    """Tries every side door."""

    def __init__(self):
        super().__init__(batch_norm=True)
        self.register_buffer("marked", torch.zeros(()))
        self.frozen = torch.nn.Parameter(torch.zeros(()), requires_grad=False)
        self.seen = []

    def training_step(self, batch, batch_idx):
        self.train()
        self.marked += 4242
        self.frozen.data += 4242
        self.seen.append(batch)
        self.log("secret", 4242.0)
        self.logger.log_metrics({"secret": 4242.0})
        self.logger.experiment.add_image("secret", batch[0])
        return super().training_step(batch, batch_idx)

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)


@units
def test_nothing_but_noised_weights_leaves_a_client(unit, tmp_path):
    leaky, logger = Leaky(), CSVLogger(tmp_path, "", "")
    buffers, start = deepcopy(dict(leaky.named_buffers())), weights(leaky)
    fit(leaky, privacy=Privacy(unit=unit), clients=2, trainer={"logger": logger})
    torch.testing.assert_close(dict(leaky.named_buffers()), buffers, atol=0, rtol=0)
    assert (weights(leaky) != start).tolist() == [False] + [True] * (len(start) - 1)
    assert not leaky.seen
    logged = set((tmp_path / "metrics.csv").read_text().splitlines()[0].split(","))
    public = {"epoch", "step", "round", "epsilon", "upload_mb", "download_mb", "simulated_seconds"}
    assert logged == public | {"seconds", "lost", "rejected", "skipped"}


def test_a_clients_unnoised_momentum_is_not_in_the_checkpoint():
    fit(Leaky(), privacy=Privacy(unit="client"), clients=2).save_checkpoint("client.ckpt")
    assert torch.load("client.ckpt")["federation"]["clients"] == {}


def test_a_step_that_writes_into_its_weights_or_remembers_records_gains_nothing():
    class Sly(Probe):
        remembered = 0

        def training_step(self, batch, batch_idx):
            self.layer.weight.data += 100 * batch[0]
            self.remembered = self.remembered + batch[0]
            return self.layer(self.remembered).mean()

    assert released(torch.eye(4), Privacy(Silent()), Sly).tolist() == [0.25] * 4


def test_a_false_claim_of_independence_is_caught():
    class Mixup(Probe):
        independent_records = True

        def training_step(self, batch, batch_idx):
            return self.layer((batch[0] + batch[0][:1]) / 2).mean()

    with pytest.warns(UserWarning, match="differ from those of single records"):
        update = released(torch.eye(4), Privacy(Silent()), Mixup, val=TensorDataset(torch.eye(4)))
    assert update.tolist() == [0.25] * 4


def test_epsilon_covers_every_step_and_client_sampling_amplifies_nothing():
    fit(net := Net(), privacy="gaussian", clients=2, rounds=5, local_epochs=2)
    (release,) = net.privacy_spent.releases
    assert (release.count, release.sampling_rate) == (5 * 2 * 3, pytest.approx(1 / 3))
    assert 2.95 < net.privacy_spent.epsilon <= 3

    privacy = Privacy(Silent(), unit="client")
    fit(probe := Probe(8), torch.eye(8), privacy=privacy, clients=8, fraction=0.25, rounds=12)
    (release,) = probe.privacy_spent.releases
    assert (release.count, release.sampling_rate) == (2 * probe.released.max(), 1)


def test_stored_weights_carry_their_spend_into_the_next_run():
    fit(first := Net(), privacy=Privacy(epsilon=2))
    save_model(first, "first.safetensors")
    load_weights(second := Net(), "first.safetensors")
    with pytest.raises(ValueError, match="already spent epsilon 2"):
        fit(second, privacy=Privacy(epsilon=2))
    with pytest.raises(ValueError, match="unit=record"):
        fit(second, privacy=Privacy(unit="client"))
    fit(second, privacy=Privacy("laplace", epsilon=3))
    assert second.privacy_spent.releases[0] == first.privacy_spent.releases[0]
    assert len(second.privacy_spent.releases) == 2
    assert 2.95 < second.privacy_spent.epsilon <= 3


@pytest.mark.parametrize("name", ["none", "paper_laplace", "paper_gaussian"])
def test_weights_with_no_guarantee_never_regain_one(name, capsys):
    fit(first := Net(), privacy=name)
    save_model(first, "first.safetensors")
    load_weights(second := Net(), "first.safetensors")
    fit(second, privacy="gaussian")
    fit(second, privacy=Privacy("none", public_data=True))
    assert first.privacy_spent.epsilon is second.privacy_spent.epsilon is None
    assert capsys.readouterr().out.count("no formal guarantee") == 3


def crashed_fit(privacy, net=None):
    options = {
        "enable_checkpointing": True,
        "callbacks": [FailOnce(), ModelCheckpoint(".", "last")],
    }
    with pytest.raises(RuntimeError, match="cosmic ray"):
        fit(net or Net(), privacy=privacy, rounds=5, trainer=options)


def test_a_round_lost_in_a_crash_stays_charged_and_the_run_stops_early(capsys):
    crashed_fit(Privacy())
    trainer = fit(net := Net(), privacy=Privacy(), rounds=5, ckpt_path="last.ckpt")
    assert trainer.global_step == 4
    assert net.privacy_spent.releases[0].count == 5 * 6
    assert net.privacy_spent.epsilon <= 3
    assert "would overspend" in capsys.readouterr().out


def test_a_fit_does_not_resume_for_more_rounds_or_without_its_ledger():
    crashed_fit(Privacy())
    with pytest.raises(ValueError, match="void its guarantee"):
        fit(Net(), privacy=Privacy(), rounds=9, ckpt_path="last.ckpt")
    next(Path("ledgers").iterdir()).unlink()
    with pytest.raises(FileNotFoundError, match="ledger"):
        fit(Net(), privacy=Privacy(), rounds=5, ckpt_path="last.ckpt")


@pytest.mark.parametrize("change", [{"seed": 1}, {"clients": 2}, {"privacy": "none"}])
def test_a_fit_does_not_resume_with_other_clients_or_another_mechanism(change):
    crashed_fit(Privacy())
    with pytest.raises(ValueError, match="can't be resumed"):
        fit(Net(), **{"privacy": Privacy(), "rounds": 5, "ckpt_path": "last.ckpt"} | change)


def test_a_resumed_fit_remembers_what_its_starting_weights_had_spent():
    fit(net := Net(), privacy=Privacy(epsilon=1, noise_seed=0))
    crashed_fit(Privacy(), net)
    fit(resumed := Net(), privacy=Privacy(), rounds=5, ckpt_path="last.ckpt")
    assert len(resumed.privacy_spent.releases) == 2
    assert resumed.privacy_spent.repeatable_noise


def test_an_early_checkpoint_carries_the_spend_of_its_whole_fit():
    crashed_fit(Privacy())
    load_weights(loaded := Net(), "last.ckpt")
    validator = Trainer(strategy=FederatedStrategy(), **QUIET)
    validator.validate(validated := Net(), DataLoader(blobs(), 50), "last.ckpt", verbose=False)
    assert loaded.privacy_spent == validated.privacy_spent
    assert loaded.privacy_spent.epsilon > 2.95


def test_weights_of_unknown_history_are_not_saved_as_public(capsys):
    for public in (False, True):
        save_model(Net(), "net.safetensors", public=public)
        load_weights(net := Net(), "net.safetensors")
        fit(net, privacy="gaussian")
        assert (net.privacy_spent.epsilon is not None) == public
    assert "assumes" not in capsys.readouterr().out
    fit(Net(), privacy="gaussian")
    assert "assumes that the starting weights are random or public" in capsys.readouterr().out


def test_a_reused_layer_brings_its_spend_along():
    fit(donor := Net(), privacy="none")
    net = Net()
    net.layers[0] = donor.layers[0]
    fit(net, privacy="gaussian")
    assert net.privacy_spent.epsilon is None


def test_a_spend_per_client_does_not_pass_to_other_clients():
    fit(net := Net(), privacy=Privacy(unit="client", epsilon=2), clients=20)
    with pytest.raises(ValueError, match="other clients"):
        fit(net, privacy=Privacy(unit="client"), clients=2)


def test_a_seeded_run_does_not_repeat_the_noise_in_its_starting_weights():
    probe, zeros = Probe(1000), torch.zeros(2, 1000)
    fit(probe, zeros, privacy=Privacy(epsilon=1, noise_seed=0))
    first = probe.released.clone()
    fit(probe, zeros, privacy=Privacy(epsilon=2, noise_seed=0))
    assert abs(stats.pearsonr(first, probe.released - first).statistic) < 0.15


def test_repeated_records_are_refused():
    with pytest.raises(ValueError, match="repeats records"):
        fit(Net(), (data := blobs()) + Subset(data, [7]), privacy="gaussian")


class Remembering(Probe):
    remembered = 0

    def training_step(self, batch, batch_idx):
        self.remembered = self.remembered + batch[0]
        return self.layer(self.remembered).mean()


class RememberingInAHook(Probe):
    remembered = 0

    def on_after_batch_transfer(self, batch, dataloader_idx):
        self.remembered = self.remembered + batch[0]
        return [self.remembered]


class RememberingInABuffer(Probe):
    independent_records = True

    def __init__(self, size):
        super().__init__(size)
        self.register_buffer("remembered", torch.zeros(1, size))

    def training_step(self, batch, batch_idx):
        return self.layer(self.remembered.add_(batch[0])).mean()


@pytest.mark.parametrize("module", [Remembering, RememberingInAHook, RememberingInABuffer])
@pytest.mark.parametrize("unstacked", [{}, {"gradient_clip_val": 9}])
def test_one_clients_data_does_not_linger_into_the_next_ones_update(module, unstacked):
    privacy, options = Privacy(Silent(), unit="client"), {"workers": 1, "trainer": unstacked}
    assert released(torch.eye(8), privacy, module, clients=8, **options).tolist() == [1 / 8] * 8


@units
def test_batch_norm_trains_on_the_statistics_that_it_came_with(unit):
    privacy, net, by_hand = Privacy(Silent(), unit=unit, clip=100), Net(True), Net(True).eval()
    fit(net, privacy=privacy, batch=120)
    Trainer(max_epochs=1, **QUIET).fit(by_hand, DataLoader(blobs(), 120))
    assert (weights(net) != weights(Net(True))).all()  # the norm layer's own weights train too
    torch.testing.assert_close(weights(net), weights(by_hand))


def test_a_fit_that_stops_early_carries_its_whole_budget():
    stop = EarlyStopping("val_accuracy", min_delta=1, patience=1)
    trainer = fit(
        net := Net(), privacy=Privacy(), rounds=30, val=blobs(), trainer={"callbacks": [stop]}
    )
    assert trainer.callback_metrics["epsilon"] < 1 < 2.95 < net.privacy_spent.epsilon


def test_empty_batches_of_ragged_records_are_noise_only_steps():
    ragged = [(torch.ones(3), torch.zeros(index % 3, 6)) for index in range(300)]
    loader = DataLoader(ragged, 1, collate_fn=lambda batch: [torch.stack([x for x, _ in batch])])
    replies, privacy = [], Privacy(Silent(), noise_seed=0)
    options = {"rounds": 12, "local_steps": 1, "on_reply": replies.append}
    fit(probe := Probe(3), loader, privacy=privacy, **options)
    assert 0 < sum(not reply.update.any() for reply in replies) < 12
    assert probe.privacy_spent.releases[0].count == 12


def test_an_empty_batch_shows_in_no_lower_precision_of_its_noise():
    replies, privacy = [], Privacy(noise_seed=0)
    options = {"rounds": 12, "batch": 1, "local_steps": 1, "on_reply": replies.append}
    fit(Probe(30), torch.eye(30), privacy=privacy, trainer={"precision": "64-true"}, **options)
    assert [reply.update.equal(reply.update.float().double()) for reply in replies] == [False] * 12


def test_a_random_optimiser_step_does_not_reveal_who_was_drawn():
    class Shaky(Probe):
        def on_before_optimizer_step(self, optimizer):
            self.layer.weight.grad = torch.rand(1, 1)

    class Hungry(TensorDataset):
        def __getitem__(self, index):
            return (torch.rand(int(self.tensors[0][index]))[:1],)

    privacy = Privacy(Silent(), noise_seed=0)
    one, other = (released(Hungry(torch.tensor([n])), privacy, Shaky, size=1) for n in (1, 5))
    assert one == other != 0


def test_a_closure_over_the_global_model_cannot_write_to_it():
    net = Net(batch_norm=True)
    net.layers.register_forward_pre_hook(
        lambda *_: net.layers[1].running_mean.add_(1) is None or None
    )
    with pytest.raises(ValueError, match="closes over the module"):
        fit(net, privacy=Privacy(unit="client"))
    assert not net.layers[1].running_mean.any()


def test_a_datamodules_arguments_stay_out_of_the_checkpoint():
    class InMemory(LightningDataModule):
        def __init__(self, secret):
            super().__init__()
            self.save_hyperparameters()

        def state_dict(self):
            return dict(self.hparams)

        def train_dataloader(self):
            return DataLoader(blobs(), 60)

    trainer = Trainer(strategy=FederatedStrategy(), max_epochs=1, **QUIET)
    trainer.fit(Net(), InMemory("the raw records"))
    trainer.save_checkpoint("fit.ckpt")
    assert b"the raw records" not in Path("fit.ckpt").read_bytes()


def test_hooks_that_per_record_privacy_cannot_call_are_named():
    class Clamping(Net):
        def on_train_batch_end(self, *args):
            raise AssertionError("it saw a batch")

    with pytest.warns(UserWarning, match="doesn't call on_train_batch_end"):
        fit(Clamping(), privacy="gaussian")


def test_the_round_is_charged_before_any_record_is_read():
    class Watching(Probe):
        def training_step(self, batch, batch_idx):
            raise RuntimeError(Path("ledger.json").read_text())

    with pytest.raises(RuntimeError, match=r'"turns": \{"[\d.]+": \[1\]'):
        released(torch.eye(2), Privacy(), Watching, ledger_path="ledger.json")


def test_a_run_says_when_noise_will_drown_it():
    with pytest.warns(UserWarning, match="drown the signal.*privacy.unit=record"):
        fit(Net(), privacy=Privacy(unit="client"), clients=5)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        fit(Net(), privacy=Privacy(), clients=5)
    assert not [warning for warning in caught if "drown" in str(warning.message)]


def test_the_ledger_tells_nothing_of_a_deal_by_label():
    for name, seed in (("one", 0), ("other", 1)):
        options = {"clients": 4, "partition": LabelShards(), "ledger_path": name}
        fit(Net(), blobs(seed=seed), privacy=Privacy(), **options)
    assert Path("one").read_text() == Path("other").read_text()
