"""Stacked clients against the plain loop."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from lightning import LightningModule
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from fediod import Privacy, Shares
from fediod.federation import local_training, stacking
from fediod.federation.stacking import Stack
from toys import Silent, fit, weights

pytestmark = pytest.mark.filterwarnings("ignore:The noise will drown")


class Wide(LightningModule):
    """Its first two layers are wide enough to defer."""

    independent_records = True  # so that one replica serves stack after stack

    def __init__(self, middle=None, quirk=None, **options):
        super().__init__()
        self.quirk, self.options = quirk, options
        torch.manual_seed(0)
        self.first, self.second = nn.Linear(64, 48), nn.Linear(48, 48, bias=False)
        self.middle, self.last = middle() if middle else nn.LayerNorm(48), nn.Linear(48, 3)
        self.unused, self.unoptimised = nn.Linear(64, 64), nn.Parameter(torch.ones(()))

    def training_step(self, batch, batch_idx):
        hidden = self.middle(self.first(batch[0]).relu())
        if self.quirk == "numpy":
            hidden = hidden * np.random.rand()
        if self.quirk == "twice":
            hidden = self.second(hidden)
        loss = F.cross_entropy(self.last(self.second(hidden).tanh()) * self.unoptimised, batch[1])
        self.log_dict({"loss": loss, "constant": 2.0})
        return loss + (self.first.weight.square().mean() if self.quirk == "weights" else 0)

    def configure_optimizers(self):
        slow = [*self.second.parameters(), *self.middle.parameters(), *self.unused.parameters()]
        fast = [*self.first.parameters(), *self.last.parameters()]
        groups = [{"params": slow, "lr": 0.05}, {"params": fast}]
        optimizer = torch.optim.SGD(groups, lr=0.2, **self.options)
        schedule = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.9)
        return [optimizer], [{"scheduler": schedule, "interval": "step"}]


def convolution():
    return nn.Sequential(nn.Unflatten(1, (3, 4, 4)), nn.Conv2d(3, 3, 1), nn.Flatten())


@pytest.fixture
def heights(monkeypatch):
    """The height of each stack that trained."""
    seen, run = [], Stack.run

    def spy(stack):
        uploads = run(stack)
        seen.append(len(stack._clients))
        return uploads

    monkeypatch.setattr(Stack, "run", spy)
    monkeypatch.setattr(stacking, "_FEWEST_DEFERRED", 0)
    return seen


def trained(module, points=None, **options):
    generator = torch.Generator().manual_seed(0)
    points = torch.randn(40, 64, generator=generator) if points is None else points
    loader = DataLoader(TensorDataset(points, torch.arange(40) % 3), 4, shuffle=True)
    trainer = fit(module, loader, **{"clients": 4, "rounds": 2, "workers": 1} | options)
    logged = {name: value for name, value in trainer.callback_metrics.items() if name != "seconds"}
    return weights(module), logged


@pytest.mark.parametrize(
    ("module", "options", "expected"),
    [
        ({}, {}, {4}),
        ({}, {"local_epochs": 2, "partition": Shares([1, 1, 1, 2])}, {3, 1}),
        ({}, {"privacy": Privacy(unit="client", epsilon=100, noise_seed=0)}, {4}),
        ({}, {"privacy": Privacy("paper_laplace", epsilon=100, noise_seed=0)}, {4}),
        ({"middle": convolution}, {}, {1}),
        ({"middle": nn.Dropout}, {}, {1}),
        ({"middle": lambda: nn.BatchNorm1d(48)}, {}, set()),
        ({"quirk": "numpy"}, {}, {1}),
        ({"quirk": "weights"}, {}, set()),
        ({"quirk": "twice"}, {}, set()),
        ({"momentum": 0.5}, {}, set()),
        ({"weight_decay": 0.1}, {}, set()),
        ({}, {"trainer": {"gradient_clip_val": 0.1}}, set()),
    ],
)
def test_stacks_change_only_rounding(module, options, expected, heights, monkeypatch):
    fast = trained(Wide(**module), **options)
    assert set(heights) == expected
    monkeypatch.setattr(local_training, "takes_plain_steps", lambda *_: False)
    torch.testing.assert_close(fast, trained(Wide(**module), **options), atol=2e-5, rtol=1e-3)


def test_stacks_in_bfloat16_follow_the_plain_loop(heights, monkeypatch):
    options, start = {"trainer": {"precision": "bf16-mixed"}}, weights(Wide())
    fast = trained(Wide(), **options)[0] - start
    monkeypatch.setattr(local_training, "takes_plain_steps", lambda *_: False)
    plain = trained(Wide(), **options)[0] - start
    assert set(heights) == {4}
    assert (fast - plain).norm() < 0.05 * plain.norm()


def test_a_client_cannot_touch_the_others_in_its_stack(heights):
    def updates(value):
        replies, points = [], torch.ones(40, 64)
        points[0] = value
        privacy = Privacy(Silent(), unit="client")
        trained(Wide(), points, privacy=privacy, rounds=1, on_reply=replies.append)
        return torch.stack([reply.update for reply in replies])

    assert (updates(torch.nan) != updates(1)).any(1).sum() == 1
    assert set(heights) == {4}


@pytest.mark.parametrize(("clients", "expected"), [(4, set()), (10, {10})])
def test_too_few_clients_to_pay_for_a_stack_take_the_plain_loop(
    clients, expected, heights, monkeypatch
):
    monkeypatch.setattr(stacking, "_FEWEST_DEFERRED", 2**19)
    trained(Wide(), clients=clients)
    assert set(heights) == expected
