"""A run survives an interruption at any moment."""

import errno
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch
from lightning import Callback

from fediod.runs.folder import RunFolder
from toys import EXAMPLES, FAIL_ONCE, REPOSITORY, SPIRALS

SEEDED = (*SPIRALS, "privacy.noise_seed=1", "federation.fraction=0.6")


class SignalOnce(Callback):
    """Sends this process a signal in the second round of its first life."""

    def __init__(self, number):
        self.number = number

    def on_train_batch_end(self, trainer, *args):
        if trainer.global_step == 2 and not Path("signalled").exists():
            Path("signalled").touch()
            os.kill(os.getpid(), self.number)


def assert_same_weights(first, second):
    stored = (safetensors.torch.load_file(f"{run}/model.safetensors") for run in (first, second))
    torch.testing.assert_close(*stored, atol=0, rtol=0)


def fill_the_disk_at(monkeypatch, write_number):
    """Make the n-th write of a file fail before it is complete. Returns the count so far."""
    writes, fsync = [], os.fsync

    def failing(descriptor):
        writes.append(descriptor)
        if len(writes) == write_number:
            os.ftruncate(descriptor, 5)
            raise OSError(errno.ENOSPC, "No space left on device")
        fsync(descriptor)

    monkeypatch.setattr(os, "fsync", failing)
    return writes


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_after_a_signal_a_seeded_run_ends_as_an_unbroken_one(cli, summary, number):
    callback = f"+trainer.callbacks=[{{_target_:test_resume.SignalOnce,number:{int(number)}}}]"
    path = os.pathsep.join([str(REPOSITORY / "tests"), str(EXAMPLES / "own_project")])
    command = [sys.executable, "-m", "fediod", "train", *SEEDED, callback, "out=broken"]
    died = subprocess.run(command, env=os.environ | {"PYTHONPATH": path}, capture_output=True)
    assert died.returncode in (128 + number, -signal.SIGKILL), died.stderr

    assert cli("train", "resume=broken").code == cli("train", *SEEDED, "out=whole").code == 0
    assert_same_weights("broken", "whole")
    assert summary("broken")["privacy"] == summary("whole")["privacy"]


def test_a_full_disk_at_any_write_loses_nothing(cli, summary, monkeypatch):
    options = (*SEEDED, "federation.rounds=2")
    with monkeypatch.context() as patch:
        writes = fill_the_disk_at(patch, 0)
        cli("train", *options, "out=whole")
    assert len(writes) > 10
    for number in range(2, len(writes) + 1):  # the first is config.yaml: no run exists before it
        with monkeypatch.context() as patch:
            fill_the_disk_at(patch, number)
            assert "No space left" in cli("train", *options, f"out=run{number}").err
        assert cli("train", f"resume=run{number}").code == 0
        assert_same_weights(f"run{number}", "whole")
        assert summary(f"run{number}")["privacy"] == summary("whole")["privacy"]


@pytest.fixture
def interrupted(cli):
    """A run with fresh noise that died in its second round, after that round was charged."""
    assert "cosmic ray" in cli("train", *SPIRALS, FAIL_ONCE, "out=run").err
    assert list(json.loads(Path("run/ledger.json").read_text())["turns"].values()) == [[2] * 5]


@pytest.mark.usefixtures("interrupted")
def test_the_ledger_never_forgets(cli, summary):
    cli("train", "resume=run")
    assert summary("run")["rounds"] == 2
    assert summary("run")["privacy"]["releases"][0]["count"] == 3
    assert summary("run")["privacy"]["epsilon"] <= 3


@pytest.mark.usefixtures("interrupted")
@pytest.mark.parametrize(
    "change",
    [
        "privacy.epsilon=8",
        "privacy=none",
        "federation.rounds=9",
        "seed=1",
        "data=mnist",
        "experiment=w1",
    ],
)
def test_changed_settings_are_refused(cli, change):
    outcome = cli("train", "resume=run", change)
    assert outcome.code == 1
    assert "has other settings" in outcome.err


def test_naming_the_same_experiment_keeps_the_runs_free_settings(cli, monkeypatch):
    def stop(make_job, settings, folder, **_):
        roots.append(settings["data"]["root"])
        folder.write_settings(settings)

    roots = []
    monkeypatch.setattr("fediod.commands.train.run_job", stop)
    cli("train", "experiment=w1", "data.root=digits", "out=run")
    cli("train", "experiment=w1", "resume=run")
    assert roots == [str(Path("digits").resolve())] * 2


@pytest.mark.usefixtures("interrupted")
def test_a_run_in_progress_is_neither_restarted_nor_shared(cli):
    assert "resume=run" in cli("train", *SPIRALS, "out=run").err
    with RunFolder(Path("run")).locked():
        assert "Another process" in cli("train", "resume=run").err


@pytest.mark.usefixtures("interrupted")
def test_a_checkpoint_that_holds_code_is_not_run(cli):
    class Payload:
        def __reduce__(self):
            return Path.touch, (Path("executed"),)

    torch.save({"state_dict": Payload()}, "run/checkpoints/last.ckpt")
    outcome = cli("train", "resume=run")
    assert "last.ckpt is damaged" in outcome.err
    assert not Path("executed").exists()


def test_a_finished_run_is_never_overwritten(cli):
    cli("train", *SPIRALS, "out=run")
    before = {path: path.read_bytes() for path in Path("run").rglob("*.*")}
    attempts = [("train", *SPIRALS, "out=run"), ("train", "resume=run")]
    attempts.append(("evaluate", *SPIRALS[:2], "weights=run/model.safetensors", "out=run"))
    assert [cli(*attempt).code for attempt in attempts] == [1, 1, 1]
    assert {path: path.read_bytes() for path in Path("run").rglob("*.*")} == before
