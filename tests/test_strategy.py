"""FederatedStrategy as a Lightning user meets it."""

import csv
from functools import partial

import numpy as np
import pytest
import torch
from lightning import Trainer
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from lightning.pytorch.loggers import CSVLogger
from torch.utils.data import DataLoader, SubsetRandomSampler, TensorDataset, WeightedRandomSampler

from fediod import FedAvg, Shares
from toys import QUIET, Net, Probe, blobs, fit, weights


def scheduled(interval):
    class Scheduled(Net):
        def configure_optimizers(self):
            optimizer = torch.optim.Adam(self.parameters(), lr=0.05)
            if interval == "plateau":
                scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=0)
                return [optimizer], [{"scheduler": scheduler, "monitor": "val_accuracy"}]
            trainer = self.trainer
            span = trainer.estimated_stepping_batches if interval == "step" else trainer.max_epochs
            scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, span)
            return [optimizer], [{"scheduler": scheduler, "interval": interval}]

    return Scheduled(batch_norm=False)


@pytest.mark.parametrize(
    ("make", "options"),
    [
        (partial(Net, batch_norm=True), {}),
        (Net, {"gradient_clip_val": 0.1}),
        *((partial(scheduled, interval), {}) for interval in ("step", "epoch", "plateau")),
    ],
)
def test_one_client_without_noise_is_plain_lightning(make, options):
    plain, federated, val = make(), make(), blobs(seed=1)
    Trainer(max_epochs=4, **QUIET | options).fit(
        plain, DataLoader(blobs(), 32), DataLoader(val, 50)
    )
    fit(federated, rounds=4, batch=32, val=val, trainer=options)
    torch.testing.assert_close(federated.state_dict(), plain.state_dict())


def test_updates_are_weighted_by_client_size():
    records, probe = torch.randn(100, 3), Probe(3)
    fit(probe, records, clients=5, partition=Shares(), batch=100)
    torch.testing.assert_close(probe.released, records.mean(0))


def test_a_fraction_of_the_clients_trains():
    fit(probe := Probe(10), torch.eye(10), clients=10, fraction=0.3)
    assert sorted(probe.released.tolist()) == pytest.approx([0] * 7 + [1 / 3] * 3)


@pytest.mark.parametrize(
    ("options", "passes"),
    [
        ({"local_epochs": 2}, 2),
        ({"local_epochs": 0.7, "rounds": 3}, 2),
        ({"local_steps": 2, "rounds": 3}, 1),
    ],
)
def test_local_work_walks_through_whole_epochs(options, passes):
    loader = DataLoader(TensorDataset(torch.eye(12)), 2, shuffle=True)
    fit(probe := Probe(12), loader, **options)
    assert probe.released.tolist() == [passes / 2] * 12


def test_a_subset_sampler_keeps_the_other_records_out():
    loader = DataLoader(TensorDataset(torch.eye(6)), 1, sampler=SubsetRandomSampler([1, 4]))
    fit(probe := Probe(6), loader)
    assert probe.released.tolist() == [0, 1, 0, 0, 1, 0]


def test_buffers_are_averaged_and_never_stepped():
    def trained(**options):
        net = Net(batch_norm=True)
        net.register_buffer("large", torch.tensor(2**40 + 1))
        net.register_buffer("mask", torch.tensor([True, False]))
        fit(net, clients=2, **options)
        return net

    averaged, stepped = trained(), trained(algorithm=FedAvg(server_lr=5))
    torch.testing.assert_close(dict(stepped.named_buffers()), dict(averaged.named_buffers()))
    start = weights(Net(batch_norm=True))
    torch.testing.assert_close(weights(stepped) - start, 5 * (weights(averaged) - start))
    assert stepped.layers[1].num_batches_tracked == 3
    assert stepped.large == 2**40 + 1
    assert stepped.mask.tolist() == [True, False]


def test_callbacks_loggers_and_the_progress_bar_work_by_round(tmp_path, capsys):
    checkpoints = ModelCheckpoint(tmp_path, "{step}", save_top_k=-1)
    options = {
        "callbacks": [checkpoints, EarlyStopping("val_accuracy", min_delta=1, patience=2)],
        "logger": CSVLogger(tmp_path, "", ""),
        "enable_checkpointing": True,
        "enable_progress_bar": True,
        "num_sanity_val_steps": 1,
    }
    trainer = fit(Net(), clients=3, rounds=9, val=blobs(seed=1), trainer=options)
    assert trainer.global_step == trainer.current_epoch == 3
    assert sorted(path.stem for path in tmp_path.glob("*.ckpt")) == ["step=1", "step=2", "step=3"]
    rows = csv.DictReader((tmp_path / "metrics.csv").read_text().splitlines())
    assert [float(row["round"]) for row in rows if row["train_loss"]] == [1, 2, 3]
    assert "Epoch 2" in capsys.readouterr().out


def test_the_modules_training_hooks_run_at_the_clients():
    class Hooked(Net):
        def on_train_epoch_start(self):
            self.losses = []

        def on_before_batch_transfer(self, batch, dataloader_idx):
            return [batch[0] * 2, batch[1]]

        def on_before_optimizer_step(self, optimizer):
            torch.nn.utils.clip_grad_norm_(self.parameters(), 0.1)

        def on_train_batch_end(self, outputs, batch, batch_idx):
            self.losses.append(outputs["loss"].detach())

        def on_train_epoch_end(self):
            self.log("batches", float(len(torch.stack(self.losses))))

    hooked, plain = Hooked(), Hooked()
    trainer = fit(hooked, val=blobs())
    Trainer(max_epochs=1, **QUIET).fit(plain, DataLoader(blobs(), 20))
    torch.testing.assert_close(weights(hooked), weights(plain))
    assert trainer.callback_metrics["batches"] == 6
    assert hooked.automatic_optimization
    assert "on_train_epoch_end" not in vars(hooked)


def test_a_compiled_module_and_a_change_of_trainable_weights_are_refused():
    class Freezing(Net):
        def on_train_start(self):
            self.layers[0].requires_grad_(False)

    with pytest.raises(ValueError, match="frozen or unfrozen"):
        fit(Freezing())
    with pytest.raises(ValueError, match="compiled"):
        fit(torch.compile(Net(), backend="eager"))


def test_a_diverged_client_does_not_poison_the_model():
    records = torch.tensor([[1.0], [torch.nan]])
    with pytest.warns(UserWarning, match="diverged"):
        fit(probe := Probe(1), records, clients=2)
    assert probe.released.tolist() == [0.5]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"clients": 121}, "too few"),
        ({"rounds": -1}, "number of rounds"),
        ({"trainer": {"accumulate_grad_batches": 2}}, "accumulate_grad_batches"),
        ({"data": DataLoader(blobs(), sampler=WeightedRandomSampler([1, 2], 2))}, "custom sampler"),
        ({"clients": 2, "partition": lambda *_: [np.arange(3), np.arange(2, 5)]}, "once at most"),
    ],
)
def test_what_cannot_be_honoured_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        fit(Net(), **options)
