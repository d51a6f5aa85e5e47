"""Multirun, its launchers, and Weights & Biases."""

import gc
import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from lightning import LightningModule, Trainer
from wandb.proto.wandb_internal_pb2 import Record

from fediod.conf.resolvers import _folder_name
from fediod.datamodules import synthetic
from toys import EXAMPLES, FAIL_ONCE, REPOSITORY, SPIRALS, TINY_SCENES, offline


def finished(folder):
    return sorted(path.parent for path in Path(folder).glob("*/summary.json"))


def run_offline(*arguments):
    path = os.pathsep.join([str(REPOSITORY / "tests"), str(EXAMPLES / "own_project")])
    environment = os.environ | {"PYTHONPATH": path, "HOME": str(Path.cwd())}
    environment = {key: value for key, value in environment.items() if "WANDB" not in key}
    command = offline(sys.executable, "-m", "fediod", "train", *arguments)
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def test_a_cell_gives_the_same_result_as_a_run_of_its_own(cli, summary):
    options = (*SPIRALS, "privacy.noise_seed=0")
    outcome = cli(
        "train", *options, "out=sweep", "-m", "privacy=none,gaussian", "privacy.epsilon=1,3"
    )
    assert (outcome.code, len(finished("sweep"))) == (0, 4)
    assert "[4] gaussian privacy.epsilon=3\n" in outcome.out
    cli("train", *options, "out=alone")
    (cell,) = Path("sweep").glob("*privacy.epsilon=3*privacy=gaussian")
    untimed = {"seconds_per_round": 0, "total": 0}
    assert summary(cell) | untimed == summary("alone") | untimed


def test_failed_cells_are_named_and_a_second_pass_completes_the_sweep(cli, summary):
    sweep = ("train", "-m", *SPIRALS, FAIL_ONCE, "out=sweep")
    first = cli(*sweep, "federation.clients=2,999,3")
    assert first.code == 1
    ending = first.err.partition("2 of the sweep's jobs failed")[2]
    assert "RuntimeError: cosmic ray" in ending
    assert "too few for 999 clients" in ending
    (done,) = finished("sweep")
    written = (done / "summary.json").stat().st_mtime_ns

    second = cli(*sweep, "federation.clients=2,3", "logger=csv")
    (still_failed,) = Path("sweep").glob("*/error.txt")
    assert "999" in still_failed.read_text()
    assert second.code == 0
    assert "federation.clients=3: already finished" in second.out
    assert [summary(cell)["rounds"] for cell in finished("sweep")] == [2, 3]  # one round was lost
    assert (done / "summary.json").stat().st_mtime_ns == written


def test_a_cells_name_shortens_paths_and_stays_its_own():
    names = [_folder_name(f"data.root=/{site}/{'long/' * 50}photos/,seed=1") for site in "ab"]
    assert all(name.startswith("data.root=photos_,seed=1-") for name in names)
    assert names[0] != names[1]


def test_a_sweep_of_any_command_fails_if_its_jobs_do(cli):
    outcome = cli("evaluate", "-m", "weights=nowhere,nothing")
    assert outcome.code == 1
    assert "2 of the sweep's jobs failed" in outcome.err


def test_jobs_share_decoded_data_and_keep_nothing_else(cli, monkeypatch):
    def alive():
        gc.collect()
        return sum(
            type(it) is Trainer or issubclass(type(it), LightningModule) for it in gc.get_objects()
        )

    drawn, draw = [], synthetic.draw_scene
    monkeypatch.setattr(synthetic, "draw_scene", lambda *args: drawn.append(1) or draw(*args))
    before = alive()
    grid = (
        "data.image_size=160",
        "federation.workers=1",
        "seed=0,1,2",
    )  # a fork's cache is its own
    cli("train", "-m", *TINY_SCENES, *grid, "out=sweep")
    assert len(finished("sweep")) == 3
    assert len(drawn) == 10 + 4 + 4
    assert alive() <= before


def wandb_records(folder):
    """What the real client wrote, as one list of records for each time the run was opened."""
    logs = sorted(Path(folder).glob("wandb/offline-*/*.wandb"))
    return [[Record.FromString(data) for data in read_log(path.read_bytes())] for path in logs]


def read_log(content, header=7, block=32768):
    """The records of a LevelDB log: fragments with a checksum, a length and a kind."""
    at, record = header, b""
    while at + header <= len(content):
        _, length, kind = struct.unpack_from("<IHB", content, at)
        record += content[at + header : at + header + length]
        at += header + length
        if -at % block < header:
            at += -at % block
        if kind in (1, 4):  # a whole record, or its last fragment
            yield record
            record = b""


def of_kind(records, kind):
    return [getattr(record, kind) for record in records if record.HasField(kind)]


def items(entries):
    return {entry.key or entry.nested_key[0]: json.loads(entry.value_json) for entry in entries}


def test_each_job_is_one_wandb_run_that_fails_and_resumes_with_it():
    sweep = ("-m", *SPIRALS, FAIL_ONCE, "logger=wandb", "privacy.epsilon=1,3", "out=study")
    assert run_offline(*sweep).returncode == 1
    assert run_offline(*sweep).returncode == 0
    (failed, resumed), (second,) = (wandb_records(cell) for cell in finished("study"))

    runs = [of_kind(records, "run")[0] for records in (failed, resumed, second)]
    assert runs[0].run_id == runs[1].run_id != runs[2].run_id
    assert [run.display_name for run in runs[1:]] == [
        f"gaussian privacy.epsilon={e}" for e in (1, 3)
    ]
    assert {run.run_group for run in runs} == {"study"}
    assert items(runs[2].config.update)["privacy"]["epsilon"] == 3
    assert [of_kind(life, "exit")[0].exit_code for life in (failed, resumed, second)] == [1, 0, 0]

    assert {items(row.item)["round"] for row in of_kind(resumed, "history")} == {0, 1, 2}
    assert of_kind(second, "metric")[-1].step_metric == "round"
    history = [items(row.item) for row in of_kind(second, "history")]
    rounds = [row for row in history if "epsilon" in row]
    assert [row["round"] for row in rounds] == [1, 2, 3]
    assert {"upload_mb", "download_mb", "seconds", "cpu_percent"} <= set(rounds[0])
    assert [row["round"] for row in history if "val/accuracy" in row] == [0, 1, 2, 3]


def test_wandb_gets_no_picture_unless_asked():
    options = ("-m", *TINY_SCENES, "logger=wandb", "out=sweep")
    assert run_offline(*options, "seed=0").returncode == 0
    assert run_offline(*options, "seed=1", "logger.pictures=true").returncode == 0
    assert [len(list(cell.glob("wandb/offline-*/**/*.png"))) for cell in finished("sweep")] == [
        0,
        1,
    ]


@pytest.mark.parametrize(
    "launcher",
    [
        ("hydra/launcher=joblib", "hydra.launcher.n_jobs=2"),
        ("hydra/launcher=ray", "+hydra.launcher.ray.init={num_cpus:2,include_dashboard:false}"),
    ],
    ids=["joblib", "ray"],
)
def test_parallel_launchers(launcher):
    grid = ("federation.clients=2,3,999", "logger=wandb", "+data.workers=1", "out=sweep")
    outcome = run_offline("-m", *SPIRALS, *launcher, *grid)
    assert "1 of the sweep's jobs failed" in outcome.stderr, outcome.stderr
    assert [len(wandb_records(cell)) for cell in finished("sweep")] == [1, 1]
