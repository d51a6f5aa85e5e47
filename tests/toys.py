"""Small modules, data and command lines that many tests share."""

import shutil
import subprocess
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from lightning import Callback, LightningModule, Trainer
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from fediod import FederatedStrategy, Privacy
from fediod.privacy.gaussian import Gaussian

REPOSITORY = Path(__file__).parent.parent
EXAMPLES = REPOSITORY / "examples"
SPIRALS = (
    f"--config-dir={EXAMPLES / 'own_project' / 'conf'}",
    "data=spirals",
    "data.records=400",
    "federation.rounds=3",
)
TINY_SCENES = (
    "data.train_images=10",
    "data.val_images=4",
    "data.test_images=4",
    "federation.rounds=2",
    "federation.clients=2",
)
FAIL_ONCE = "+trainer.callbacks=[{_target_:toys.FailOnce}]"
QUIET = {
    "accelerator": "cpu",
    "logger": False,
    "enable_checkpointing": False,
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "num_sanity_val_steps": 0,
}


class FailOnce(Callback):
    """Fails the first job to end its second round, after the charge and before the checkpoint."""

    def on_train_batch_end(self, trainer, *args):
        if trainer.global_step == 2 and not Path("failed").exists():
            Path("failed").touch()
            raise RuntimeError("cosmic ray")


class Net(LightningModule):
    def __init__(self, batch_norm=False):
        super().__init__()
        torch.manual_seed(0)
        norm = nn.BatchNorm1d(8) if batch_norm else nn.Identity()
        self.layers = nn.Sequential(nn.Linear(4, 8), norm, nn.Tanh(), nn.Linear(8, 2))

    def training_step(self, batch, batch_idx):
        loss = F.cross_entropy(self.layers(batch[0]), batch[1])
        self.log("train_loss", loss)
        return loss

    def validation_step(self, batch, batch_idx):
        self.log("val_accuracy", accuracy(self, *batch))

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.3)


class Probe(LightningModule):
    """Each record's gradient is the record itself, so weights show exactly what was released."""

    def __init__(self, size):
        super().__init__()
        self.layer = nn.Linear(size, 1, bias=False)
        nn.init.zeros_(self.layer.weight)

    @property
    def released(self):
        return -self.layer.weight.detach()[0]

    def training_step(self, batch, batch_idx):
        return self.layer(batch[0]).mean()

    def validation_step(self, batch, batch_idx):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=1.0)


class Silent(Gaussian):
    """Gaussian without the noise, to lay bare what is clipped and summed."""

    def sample(self, count, random):
        return torch.zeros(count)


class BatchedProbe(Probe):
    independent_records = True


def released(records, privacy, module=Probe, **options):
    probe = module(len(records[0]) if isinstance(records, torch.Tensor) else options.pop("size"))
    fit(probe, records, privacy=privacy, **options)
    return probe.released


def blobs(count=120, seed=0):
    points = torch.randn(count, 4, generator=torch.Generator().manual_seed(seed))
    return TensorDataset(points, (points[:, 0] + points[:, 1] > 0).long())


def accuracy(net, points, labels):
    return (net.layers(points).argmax(1) == labels).float().mean()


def fit(
    module, data=None, *, privacy="none", rounds=1, batch=20, val=None, trainer=None, **options
):
    """Train `module` federated, and return the Trainer."""
    data = blobs() if data is None else data
    data = TensorDataset(data) if isinstance(data, torch.Tensor) else data
    checkpoint = options.pop("ckpt_path", None)
    privacy = Privacy(privacy) if isinstance(privacy, str) else privacy
    strategy = FederatedStrategy(**{"clients": 1, "privacy": privacy} | options)
    fitter = Trainer(strategy=strategy, max_epochs=rounds, **QUIET | (trainer or {}))
    loader = data if isinstance(data, DataLoader) else DataLoader(data, batch)
    fitter.fit(module, loader, val and DataLoader(val, 50), ckpt_path=checkpoint)
    return fitter


def weights(module):
    return nn.utils.parameters_to_vector(module.parameters()).detach()


def offline(*command):
    """`command` in a network namespace that has loopback alone. Skips the test without one."""
    prefix = ["unshare", "-rn", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*prefix, "true"]).returncode:
        pytest.skip("needs Linux's network namespaces and `ip`")
    return [*prefix, *map(str, command)]


def markdown_table(header, rows):
    lines = [header, ["---"] * len(header), *rows]
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)
