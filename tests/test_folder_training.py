"""Training and evaluating on a user's folder, from the command line."""

from pathlib import Path

import pytest
import yaml

from fediod import load_model
from labelled import fill, put

TINY = ("data=folder", "data.root=d", "data.image_size=64", "federation.rounds=1")


def test_sites_train_privately_on_their_own_classes(cli, summary):
    fill("d/north", numbers=range(10))
    fill("d/south", kind="rolabelimg", numbers=range(10, 20), size=(120, 200))
    outcome = cli("train", *TINY, "out=run")
    assert outcome.code == 0, outcome.err
    assert "PUBLIC" in outcome.err
    federation = yaml.safe_load(Path("run/config.yaml").read_text())["federation"]
    assert (federation["clients"], federation["partition"]) == (2, "natural")
    assert summary("run")["privacy"]["epsilon"] == pytest.approx(3, abs=0.05)
    assert load_model("run/model.safetensors").class_names == ["nest", "pole"]

    put("d/classes.txt", "pole\nnest")  # the weights' order wins
    cli("evaluate", "weights=run/model.safetensors", *TINY[:2], "out=scored")
    assert summary("scored")["test"] == summary("run")["test"]
    assert "'pole' is not one of" in cli("evaluate", "weights=public", *TINY[:2]).err


def test_broken_files_stop_a_run_before_it_starts(cli):
    fill("d")
    put("d/2.txt", "oops")
    assert "2.txt:1:" in cli("train", *TINY, "out=run").err
    assert "data.root=DIR" in cli("train", "data=folder", "out=run").err
    assert not Path("run").exists()
