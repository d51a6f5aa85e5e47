"""Label shards, and the picture of who holds what."""

import csv
from pathlib import Path

import numpy as np
import pytest
import torch
from torch.utils.data import TensorDataset

from fediod import SyntheticData
from fediod.datamodules.partition import LabelShards
from fediod.federation import blueprint
from toys import SPIRALS


def test_a_client_holds_as_many_labels_as_shards_at_most():
    labels = torch.arange(600) % 10
    hands = LabelShards(2)(TensorDataset(labels, labels), 15, np.random.default_rng(0))
    assert sorted(np.concatenate(hands)) == list(range(600))
    assert {len(hand) for hand in hands} == {40}
    assert max(len(labels[hand].unique()) for hand in hands) == 2


def test_shards_deal_the_detectors_images():
    scenes = SyntheticData(train_images=8, image_size=64).load("train")
    hands = LabelShards(1)(scenes, 2, np.random.default_rng(0))
    low, high = sorted(sorted(np.array(scenes.targets)[hand]) for hand in hands)
    assert low + high == sorted(scenes.targets)


@pytest.mark.parametrize(
    ("labels", "shards", "cause"),
    [((9,), 0, "from 1 to 4, not 0"), ((9,), 5, "from 1 to 4"), ((9, 2), 1, "no class")],
)
def test_unfit_shards_are_refused(labels, shards, cause):
    with pytest.raises(ValueError, match=cause):
        LabelShards(shards)(TensorDataset(*[torch.zeros(labels)] * 2), 2, np.random.default_rng(0))


def test_inspect_draws_the_clients_that_a_run_has_and_a_run_does_not(cli, monkeypatch):
    dealt, deal = [], blueprint.Shards
    monkeypatch.setattr(
        blueprint, "Shards", lambda *a: dealt.append((a[0], deal(*a))) or dealt[-1][1]
    )
    options = (*SPIRALS, "federation.partition=dirichlet", "seed=3", "privacy=none")
    assert cli("train", *options, "out=run").code == 0
    outcome = cli("inspect", *options, "out=seen")
    assert outcome.code == 0, outcome.err

    data, shards = dealt[0]
    _, *rows = csv.reader(Path("seen/clients.csv").read_text().splitlines())
    assert len(rows) == 5
    for client, *counts in (map(int, row) for row in rows):
        labels = [int(data[index][1]) for index in shards[client]]
        assert counts == np.bincount(labels, minlength=len(counts)).tolist()
    assert Path("seen/clients.png").exists()
    assert not list(Path("run").glob("clients*"))
    assert "holds a run" in cli("inspect", *options, "out=run").err


def test_inspect_reads_an_experiments_own_data(cli):
    outcome = cli("inspect", "experiment=mnist_private", "data.root=nowhere")
    assert "nowhere lacks" in outcome.err
    assert "fediod.FolderData" in cli("inspect", "--cfg", "job", "seed=1").out
