"""What a run costs: totals, the way to a target, and the machine's use."""

import csv
import multiprocessing
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

from fediod.runs.costs import cost_to_target, totals
from fediod.runs.files import read_metrics
from fediod.runs.usage import UsageMeter, gpu_use
from toys import SPIRALS

ROWS = {
    0: {"val/accuracy": 0.1, "val/loss": 2},
    1: {"seconds": 1, "upload_mb": 10, "skipped": 1},
    2: {"seconds": 2, "upload_mb": 20, "val/accuracy": float(torch.tensor(0.9)), "val/loss": 1},
    3: {"seconds": 4, "upload_mb": 40, "val/accuracy": 0.95},
}


def test_costs_add_up_to_the_first_round_at_the_target():
    unknown = {"simulated_seconds": None, "download_mb": None}
    reached = {"rounds": 2, "seconds": 3, "upload_mb": 30} | unknown
    assert cost_to_target(ROWS, "val/accuracy", 0.9) == reached
    assert cost_to_target(ROWS, "val/loss", 1.5) == reached
    assert cost_to_target(ROWS, "val/accuracy", 0)["upload_mb"] == 0
    assert cost_to_target(ROWS, "val/accuracy", 0.96) is None
    mishaps = {"lost": None, "rejected": None, "skipped": 1}
    assert totals(ROWS) == {"seconds": 7, "upload_mb": 70} | unknown | mishaps


def test_a_class_with_loss_in_its_name_is_no_loss():
    rows = {0: {"val/ap50/disc_loss": 0.1}, 1: {"val/ap50/disc_loss": 0.9}}
    assert cost_to_target(rows, "val/ap50/disc_loss", 0.5)["rounds"] == 1
    rows = {0: {"valid/total/loss": 0.9}, 1: {"valid/total/loss": 0.1}}
    assert cost_to_target(rows, "valid/total/loss", 0.5)["rounds"] == 1


def test_a_run_and_its_report_give_costs_and_use(cli, summary):
    assert "finite" in cli("train", *SPIRALS, "target=nan").err
    assert cli("train", *SPIRALS, "target=0", "out=run").code == 0
    rounds = [row for at, row in read_metrics(Path("run/metrics.csv")).items() if at]
    assert [row["cpu_percent"] % 10 for row in rounds] == [0, 0, 0]
    assert summary("run")["total"]["upload_mb"] == pytest.approx(3 * rounds[0]["upload_mb"])
    assert summary("run")["to_target"]["rounds"] == 0
    assert cli("report", "runs=run", "target=2").code == 0
    (cell,) = csv.DictReader(Path("run/report/cells.csv").read_text().splitlines())
    assert (cell["runs_at_target"], cell["to_target/rounds"]) == ("0", "")


def spin(channel):
    channel.recv()
    while time.process_time() < 0.3:
        pass
    channel.send(None)
    channel.recv()


def test_cpu_use_counts_a_forked_worker():
    ours, theirs = multiprocessing.Pipe()
    worker = multiprocessing.get_context("fork").Process(target=spin, args=(theirs,), daemon=True)
    worker.start()
    logged, meter = {}, UsageMeter(private=False)
    strategy = SimpleNamespace(root_device=torch.device("cpu"))
    trainer = SimpleNamespace(global_step=0, strategy=strategy, callback_metrics={"seconds": 1})
    meter.on_train_start()
    started = time.perf_counter()
    meter.on_train_batch_start(trainer)
    ours.send(None)
    ours.recv()
    trainer.global_step = 1
    meter.on_train_batch_end(trainer, SimpleNamespace(log_dict=lambda m, **_: logged.update(m)))
    ours.send(None)
    assert logged["cpu_percent"] / 100 * (time.perf_counter() - started) > 0.2
    worker.join()


def test_a_gpu_that_tells_nothing_is_left_out(monkeypatch):
    monkeypatch.setattr(torch.cuda, "utilization", lambda device: {0: 37}[device.index])
    assert gpu_use(torch.device("cuda:0")) == {"gpu_percent": 37}
    assert gpu_use(torch.device("cuda:1")) == gpu_use(torch.device("cpu")) == {}
