"""Clients side by side: worker processes, device threads, GPUs and ranks."""

import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from lightning import Trainer
from lightning.pytorch.accelerators import CUDAAccelerator
from lightning.pytorch.callbacks import LambdaCallback
from lightning.pytorch.plugins.environments import LightningEnvironment
from safetensors.torch import load_file
from torch import nn
from torch.utils.data import DataLoader, Dataset

from fediod import FederatedStrategy, Privacy, Shares
from fediod.federation import cluster
from fediod.federation.client import Client
from fediod.federation.workers.jobs import Runner
from fediod.federation.workers.pool import OnDevice, Pool
from fediod.federation.workers.wire import pack, unpack
from toys import EXAMPLES, QUIET, SPIRALS, Net, Probe, blobs, fit, weights

pytestmark = pytest.mark.filterwarnings("ignore:The noise will drown")
forks = pytest.mark.skipif(
    sys.platform != "linux" or torch.cuda.is_available(), reason="workers are forked"
)
SETTINGS = [
    {},
    {"encryption": "ckks"},
    {"privacy": Privacy(noise_seed=0)},
    {"privacy": Privacy("adaptive_sigma", noise_seed=0), "local_steps": 1},
    {"privacy": Privacy(unit="client", trust="central", epsilon=50, noise_seed=0)},
]


class Jittered(Dataset):
    def __init__(self):
        self.points, self.labels = blobs().tensors

    def __len__(self):
        return len(self.labels)

    def __getitem__(self, index):
        return self.points[index] + torch.rand(4), self.labels[index]


class Stateful(Net):
    def __init__(self, dropout):
        super().__init__(batch_norm=True)
        self.layers[2] = nn.Dropout(dropout)

    def configure_optimizers(self):
        optimizer = torch.optim.SGD(self.parameters(), lr=0.1, momentum=0.9)
        return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.7)]


def trained(dropout=0.3, **options):
    loader = DataLoader(Jittered(), 12, shuffle=True)
    fit(
        net := Stateful(dropout),
        loader,
        clients=5,
        partition=Shares(),
        fraction=0.8,
        rounds=3,
        **options,
    )
    return {name: tensor.cpu() for name, tensor in net.state_dict().items()}


@forks
@pytest.mark.parametrize("options", SETTINGS)
def test_the_number_of_workers_changes_only_rounding(options):
    torch.testing.assert_close(trained(workers=3, **options), trained(workers=1, **options))
    assert not multiprocessing.active_children()


@pytest.mark.parametrize("options", SETTINGS)
def test_device_threads_give_the_same_result(options, monkeypatch):
    alone, cpu = trained(dropout=0, workers=1, **options), torch.device("cpu")

    def two_threads(_, blueprint):
        runners = (Runner(blueprint.client_half(cpu), blueprint.intake) for _ in range(2))
        return Pool([OnDevice(runner, cpu) for runner in runners], blueprint.plan.work)

    monkeypatch.setattr(cluster.Cluster, "_own_pool", two_threads)
    torch.testing.assert_close(trained(dropout=0, **options), alone)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("options", SETTINGS)
def test_gpus_give_the_cpus_result(options):
    on_gpus = trained(dropout=0, trainer={"accelerator": "cuda", "devices": -1}, **options)
    torch.testing.assert_close(on_gpus, trained(dropout=0, **options), atol=1e-4, rtol=1e-3)


@forks
def test_workers_never_share_a_stream_of_noise():
    replies, privacy = [], Privacy(unit="client")
    fit(
        Probe(2000),
        torch.zeros(4, 2000),
        privacy=privacy,
        clients=4,
        workers=4,
        rounds=2,
        on_reply=replies.append,
    )
    correlations = torch.stack([reply.update for reply in replies]).corrcoef()
    assert (correlations - torch.eye(8)).abs().max() < 0.15


def test_workers_get_about_as_many_records():
    sizes = [1, 1, 2, 2, 4]
    hands = Pool([None, None], sizes.__getitem__)._deal([Client(index) for index in range(5)])
    assert [sum(sizes[client.index] for client in hand) for hand in hands] == [5, 5]


@forks
def test_a_workers_error_reaches_the_user():
    class Picky(Net):
        def training_step(self, batch, batch_idx):
            if multiprocessing.parent_process():
                raise KeyError("a bad record")
            return super().training_step(batch, batch_idx)

    with pytest.raises(KeyError, match="a bad record"):
        fit(Picky(), clients=2, workers=2)
    assert not multiprocessing.active_children()


@forks
def test_a_killed_worker_fails_the_fit():
    kill = LambdaCallback(on_train_epoch_end=lambda *_: multiprocessing.active_children()[0].kill())
    with pytest.raises(ConnectionError, match="worker process"):
        fit(Net(), clients=2, workers=2, rounds=2, trainer={"callbacks": [kill]})


def test_tensors_cross_between_processes_as_they_are():
    image = torch.rand(2, 3, 4, 5).to(memory_format=torch.channels_last)
    tensors = [
        image,
        image.bfloat16(),
        image[:, 1, ::2, 0],
        torch.tensor(7),
        torch.zeros(0, 2),
        image > 0.5,
    ]
    copies = unpack(pack(tensors))
    torch.testing.assert_close(copies, tensors, atol=0, rtol=0)
    assert copies[0].stride() == image.stride()


def test_a_client_with_nothing_to_remember_keeps_no_state():
    fit(Net(), clients=4).save_checkpoint("plain.ckpt")
    assert torch.load("plain.ckpt")["federation"]["clients"] == {}


def test_new_optimisers_follow_the_runs_schedule():
    class Halving(Probe):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            return [optimizer], [torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)]

    fit(probe := Halving(1), torch.ones(4, 1), clients=4, fraction=0.5, rounds=4, workers=1)
    assert weights(probe).tolist() == [-(1 + 1 / 2 + 1 / 4 + 1 / 8)]


def test_the_first_gpu_is_chosen_before_lightning_sets_it_up(monkeypatch):
    monkeypatch.setattr(CUDAAccelerator, "is_available", staticmethod(lambda: True))
    monkeypatch.setattr(CUDAAccelerator, "parse_devices", staticmethod(lambda devices: devices))
    trainer = Trainer(
        strategy=FederatedStrategy(), **QUIET | {"accelerator": "cuda", "devices": [1, 2]}
    )
    assert trainer.strategy.root_device == torch.device("cuda", 1)


@pytest.mark.parametrize(
    ("other", "cause"),
    [({"data": blobs(seed=1)}, "other records"), ({"seed": 1}, "other options")],
)
def test_a_rank_that_differs_from_rank_0_refuses_to_serve(other, cause, monkeypatch):
    sent = []
    line = SimpleNamespace(peer=1, send_bytes=sent.append, recv_bytes=lambda: sent[0])
    monkeypatch.setattr(cluster, "connect", lambda _: [line])
    fit(Net(), rounds=1)  # its one client stays at rank 0
    monkeypatch.setattr(LightningEnvironment, "global_rank", lambda _: 1)
    with pytest.raises(ValueError, match=cause):
        fit(Net(), **other)


def launch_ranks(*arguments):
    """Two ranks on loopback, with the variables that torchrun sets."""
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    shared = os.environ | {
        "PYTHONPATH": str(EXAMPLES / "own_project"),
        "TORCHELASTIC_RUN_ID": "test",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "GLOO_SOCKET_IFNAME": "lo",
        "WORLD_SIZE": "2",
        "OMP_NUM_THREADS": "1",
    }
    command = [sys.executable, "-m", "fediod", "train", *arguments]
    places = ({"RANK": rank, "LOCAL_RANK": rank, "GROUP_RANK": "0"} for rank in "01")
    return [
        subprocess.Popen(command, env=shared | p, stderr=subprocess.PIPE, text=True) for p in places
    ]


@pytest.mark.skipif(sys.platform != "linux", reason="names Linux's loopback")
def test_a_run_on_two_ranks_loses_one_resumes_and_ends_as_it_would_alone(cli):
    job = (*SPIRALS, "federation.rounds=40", "privacy.noise_seed=0", "trainer.accelerator=cpu")
    server, other = launch_ranks(*job, "out=ranks")
    while not Path("ranks/checkpoints/last.ckpt").exists():
        assert server.poll() is None, server.stderr.read()
        time.sleep(0.01)
    other.send_signal(signal.SIGKILL)
    assert "error: Rank 1 is gone" in server.communicate(timeout=60)[1]
    assert server.returncode == 1

    for rank in launch_ranks("resume=ranks"):
        _, errors = rank.communicate(timeout=120)
        assert rank.returncode == 0, errors
    assert cli("train", *job, "out=alone").code == 0
    torch.testing.assert_close(
        *(load_file(f"{run}/model.safetensors") for run in ("ranks", "alone"))
    )
