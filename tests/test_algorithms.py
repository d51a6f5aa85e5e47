"""Each algorithm on a small case, worked from its paper's equations."""

from pathlib import Path

import pytest
import torch
from lightning import LightningModule
from lightning.pytorch.callbacks import ModelCheckpoint

from fediod import FedAdam, FedAvg, FedProx, Network, Privacy, Scaffold, Shares, TopK
from fediod.runs.files import read_metrics
from toys import SPIRALS, FailOnce, Net, Silent, fit, weights

CURVATURES, CENTRES, RATE = (1.0, 4.0), (1.0, -2.0), 0.1
OPTIMUM = (1 * 1 + 4 * -2) / (1 + 4)


class Bowl(LightningModule):
    """A record (a, b) has the loss a (w - b)^2 / 2."""

    def __init__(self):
        super().__init__()
        self.w = torch.nn.Parameter(torch.zeros(1))

    def training_step(self, batch, batch_idx):
        a, b = batch[0].T
        return (a * (self.w - b) ** 2 / 2).mean()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=RATE)


def trained(algorithm, rounds=3, records=None, **options):
    records = torch.tensor([CURVATURES, CENTRES]).T if records is None else records
    options = {"clients": 2, "local_steps": 3, "workers": 1} | options
    fit(bowl := Bowl(), records, algorithm=algorithm, rounds=rounds, **options)
    return bowl.w.item()


def descend(x, client, extra=lambda y: 0):
    y = x
    for _ in range(3):
        y -= RATE * (CURVATURES[client] * (y - CENTRES[client]) + extra(y))
    return y


def mean_change(x, **options):
    return (descend(x, 0, **options) + descend(x, 1, **options)) / 2 - x


def test_server_momentum():
    x = velocity = 0
    for _ in range(3):
        velocity = 0.5 * velocity + mean_change(x)
        x += 0.7 * velocity
    assert trained(FedAvg(server_lr=0.7, server_momentum=0.5)) == pytest.approx(x, rel=1e-5)


def test_fedadam():
    x, m, v = 0, 0, 0.1**2
    for _ in range(3):
        m, v = 0.9 * m + 0.1 * mean_change(x), 0.99 * v + 0.01 * mean_change(x) ** 2
        x += 0.5 * m / (v**0.5 + 0.1)
    assert trained(FedAdam(server_lr=0.5, tau=0.1)) == pytest.approx(x, rel=1e-5)


@pytest.mark.parametrize("privacy", ["none", Privacy(Silent(), clip=100)])
def test_fedprox(privacy):
    x = 0
    for _ in range(3):
        x += mean_change(x, extra=lambda y, x=x: 2 * (y - x))
    assert trained(FedProx(mu=2), privacy=privacy) == pytest.approx(x, rel=1e-5)


@pytest.mark.parametrize(
    "options", [{}, {"encryption": "ckks"}, {"privacy": Privacy(Silent(), clip=100)}]
)
def test_scaffold(options):
    x, c, own = 0, 0, [0, 0]
    for _ in range(3):
        ends = [descend(x, i, lambda y, offset=c - own[i]: offset) for i in (0, 1)]
        own = [own[i] - c + (x - ends[i]) / (3 * RATE) for i in (0, 1)]
        x, c = sum(ends) / 2, sum(own) / 2
    assert trained(Scaffold(), **options) == pytest.approx(x, rel=1e-4)


@pytest.mark.parametrize("options", [{}, {"fraction": 0.5}, {"network": Network(packet_loss=0.3)}])
@pytest.mark.filterwarnings("ignore:Too few usable")
def test_scaffold_ends_at_the_optimum_that_fedavg_drifts_from(options):
    assert trained(Scaffold(), rounds=60, **options) == pytest.approx(OPTIMUM, abs=1e-3)
    assert abs(trained(FedAvg(), rounds=30, **options) - OPTIMUM) > 0.05


@pytest.mark.filterwarnings("ignore:Too few usable")
def test_scaffolds_variates_stay_in_step_through_skipped_rounds():
    options = {"encryption": "ckks", "network": Network(packet_loss=0.3)}
    assert trained(Scaffold(), rounds=60, **options) == pytest.approx(OPTIMUM, abs=1e-3)


def test_scaffold_weights_its_variates_by_client_size():
    records = torch.tensor([[1.0, 1.0], [4, -2], [2, 0], [1, 3]])
    optimum = float((records[:, 0] @ records[:, 1]) / records[:, 0].sum())
    found = trained(Scaffold(), 40, records, partition=Shares([1, 3]))
    assert found == pytest.approx(optimum, abs=1e-3)


@pytest.mark.parametrize("algorithm", [Scaffold(), FedAdam()])
def test_their_state_and_the_residuals_resume(algorithm):
    options = {"algorithm": algorithm, "compression": TopK(fraction=0.2), "clients": 2, "rounds": 4}
    crash = {"enable_checkpointing": True, "callbacks": [FailOnce(), ModelCheckpoint(".", "last")]}
    with pytest.raises(RuntimeError, match="cosmic ray"):
        fit(Net(), trainer=crash, **options)
    fit(resumed := Net(), ckpt_path="last.ckpt", **options)
    fit(unbroken := Net(), **options)
    assert weights(resumed).equal(weights(unbroken))


def test_the_baselines_come_from_the_same_command(cli):
    def first_round(baseline="null"):
        job = (*SPIRALS, "privacy=none", "federation.clients=4", "federation.local_steps=2")
        assert cli("train", *job, f"federation.baseline={baseline}", f"out=r{baseline}").code == 0
        return read_metrics(Path(f"r{baseline}", "metrics.csv"))[1]

    federated = first_round()
    central, parallel, alone = map(first_round, ("centralised", "data_parallel", "alone"))
    assert 4 * central["upload_mb"] == pytest.approx(federated["upload_mb"])
    assert alone["upload_mb"] == central["upload_mb"]
    clocks = [run["simulated_seconds"] for run in (parallel, alone, central)]
    assert clocks == sorted(set(clocks))
