"""train, evaluate and predict, from the command line."""

import csv
import json
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import cv2
import pytest
import safetensors.torch
import torch
from lightning import Trainer

from fediod import Classifier, SyntheticData, load_model, save_model
from fediod.privacy.accounting import Accountant, Release
from fediod.privacy.gaussian import Gaussian
from fediod.rotated_boxes.convert import from_corners
from fediod.rotated_boxes.overlap import iou
from toys import FAIL_ONCE, SPIRALS, TINY_SCENES


def test_help_lists_commands_and_groups_without_loading_torch():
    script = "import sys, fediod.cli as c; c.main(); assert not {'torch', 'hydra'} & {*sys.modules}"
    shown = subprocess.check_output([sys.executable, "-c", script, "--help"], text=True)
    assert all(word in shown for word in ("train", "report", "paper_laplace", "cplid", "wandb"))
    assert " method," not in shown  # a folder among the experiments


def test_the_default_run_is_private_and_leaves_a_whole_folder(cli, summary):
    outcome = cli("train", *TINY_SCENES, "out=run")
    assert outcome.code == 0, outcome.err
    assert outcome.out.startswith("Privacy: over all 2 rounds, each training record has")
    assert all(f"run/{name}" in outcome.out for name in ("curves.png", "predictions.png"))

    result = summary("run")
    privacy = result["privacy"]
    assert (result["format"], result["rounds"]) == (1, 2)
    assert set(result["test"]["ap50"]) == set(result["initial"]["ap50"]) == {"insulator", "defect"}
    assert (privacy["unit"], privacy["trust"], privacy["delta"]) == ("record", "local", 1e-5)
    releases = [Release(**entry) for entry in privacy["releases"]]
    assert Accountant(Gaussian(), 1, 1e-5).epsilon(releases) == pytest.approx(3, abs=0.02)
    rows = list(csv.DictReader(Path("run/metrics.csv").read_text().splitlines()))
    assert [row["round"] for row in rows] == ["0", "1", "2"]
    assert not [column for column in rows[0] if column.startswith("train")]

    assert load_model("run/model.safetensors").privacy_spent.to_dict() == privacy
    cli("evaluate", "weights=run/model.safetensors", "data.test_images=4", "out=scored")
    assert summary("scored") == {"format": 1, "test": result["test"]}


@pytest.mark.parametrize("privacy", ["none", "gaussian", "paper_laplace"])
def test_only_the_chosen_weights_change(cli, privacy):
    cli("train", *TINY_SCENES, f"privacy={privacy}", "trainable=['head.objectness.*']", "out=run")
    before, after = (load_model(path).state_dict() for path in ("public", "run/model.safetensors"))
    changed = {name for name in before if not before[name].equal(after[name])} - {
        "score_thresholds"
    }
    assert changed == {name for name in before if name.startswith("head.objectness.")}


def test_fresh_weights_may_differ_from_the_starting_model_and_the_rest_is_kept(cli):
    other = ("model.attention=se", "model.angles=false", "fresh=[neck.attention.*,head.angles.*]")
    outcome = cli("train", *TINY_SCENES, *other, "trainable=[*.attention.*]", "out=run")
    assert outcome.code == 0, outcome.err
    before, after = (load_model(path).state_dict() for path in ("public", "run/model.safetensors"))
    changed = {name for name in after if not before[name].equal(after[name])} - {"score_thresholds"}
    assert changed == {name for name in after if name.startswith("neck.attention.")}


def test_the_shipped_model_finds_insulators_in_turned_images(cli, summary):
    for degrees in (0, 45):
        cli(
            "evaluate",
            "weights=public",
            "data.test_images=8",
            f"turn={degrees}",
            f"out=at{degrees}",
        )
    level, turned = summary("at0")["test"], summary("at45")["test"]
    assert turned != level
    assert turned["ap50"]["insulator"] > 0.7
    assert "-360 to 360" in cli("evaluate", "weights=public", "turn=nan").err


def test_mnist_learns_privately(cli, summary, shared_data):
    options = (
        "federation.rounds=20",
        "federation.partition=dirichlet",
        "privacy.noise_seed=0",
        "out=run",
    )
    cli("train", "data=mnist", f"data.root={shared_data('mnist')}", *options)
    assert summary("run")["test"]["accuracy"] > 0.75


def test_other_ranks_train_on_fixed_features_as_rank_0_does(cli, monkeypatch):
    monkeypatch.setattr("fediod.commands.train.rank_and_count", lambda: (1, 2))
    monkeypatch.setattr(Trainer, "fit", fit := Mock())
    outcome = cli("train", "data=mnist", "model.features=scattering", "out=run")
    assert outcome.code == 0, outcome.err
    (module,), data = fit.call_args.args, fit.call_args.kwargs["datamodule"]
    assert data.features is module.features


def test_a_users_own_module_and_data(cli, summary):
    cli(
        "train",
        *SPIRALS,
        "data.records=4000",
        "federation.rounds=10",
        "privacy.noise_seed=0",
        "out=run",
    )
    assert summary("run")["test"]["accuracy"] > 0.85
    cli("evaluate", *SPIRALS[:2], "weights=run/model.safetensors", "out=scored")
    assert summary("scored")["test"] == summary("run")["test"]


@pytest.mark.parametrize("unit", ["record", "client"])
def test_a_users_mechanism_by_target(cli, summary, unit):
    mechanism = "+privacy.mechanism={_target_:logistic_noise.Logistic}"
    outcome = cli("train", *SPIRALS, mechanism, f"privacy.unit={unit}", "out=run")
    assert outcome.code == 0, outcome.err
    assert summary("run")["privacy"]["releases"][0]["distribution"] == "logistic"
    assert 2.9 < summary("run")["privacy"]["epsilon"] <= 3


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("privacy.epsilom=1", "epsilom"),
        ("privacy.epsilon=much", "much"),
        ("privacy.epsilon=-1", "privacy.epsilon"),
        ("privacy.epsilon=nan", "privacy.epsilon"),
        ("privacy.delta=2", "privacy.delta"),
        ("privacy=gauss", "gaussian"),
        ("privacy.mechanism=gauss", "Installed: gaussian"),
        ("privacy.unit=site", "record or client"),
        ("privacy.trust=distributed", "Add encryption=ckks"),
        ("privacy.public_data=true", "privacy=none"),
        ("federation.clients=0", "clients"),
        ("federation.clients=11", "too few"),
        ("federation.rounds=0", "rounds"),
        ("federation.fraction=0", "fraction"),
        ("federation.shares=[1,2,3]", "shares"),
        ("federation.partition=skewed", "dirichlet"),
        ("data.batch_size=0", "batch_size"),
        ("model.attention=se", "weights=null"),
        ("model.size=xl", "n or s"),
        ("optimization.name=lion", "adamw"),
        ("trainable=[hed]", "matches no weight"),
        ("fresh=[hed]", "matches no tensor"),
        ("federation.local_epochs=0.5", "Add federation.local_steps=null"),
        ("federation.local_steps=null federation.local_epochs=0", "local_epochs must be above 0"),
        ("fresh=[neck.attention.*]", "would stay random"),
        ("weights=nowhere", "no weights file"),
        ("+trainer.epochs=3", "epochs"),
        ("federation.workers=0", "at least 1"),
        ("seed=-1", "seed"),
        ("optimization.cooldown=-1", "cooldown"),
        ("model=classifier", "Classifier"),
    ],
)
def test_a_bad_option_gives_one_message_and_leaves_nothing(cli, options, cause):
    outcome = cli("train", *TINY_SCENES, *options.split(), "out=run")
    assert outcome.code == 1
    assert cause in outcome.err
    assert "Traceback" not in outcome.err
    assert not Path("run").exists()


def test_a_bad_option_is_named_in_a_folder_that_cannot_be_removed(cli, monkeypatch):
    Path("empty").mkdir()
    monkeypatch.chdir("empty")
    assert "rounds must be at least 1" in cli("train", *SPIRALS, "federation.rounds=0", "out=.").err


@pytest.mark.parametrize("data", ["cplid", "mnist"])
def test_a_wrong_data_folder_is_named(cli, data):
    outcome = cli("train", f"data={data}", "data.root=nowhere")
    assert outcome.code == 1
    assert "nowhere lacks" in outcome.err


@pytest.mark.parametrize("folder", ["données (2)", "a=1,b=2", "照片", "it's", "007"])
def test_any_folder_name_will_do(cli, folder):
    assert cli("train", *SPIRALS, FAIL_ONCE, f"out={folder}").code == 1
    assert cli("train", f"resume={folder}").code == cli("report", f"runs={folder}").code == 0


def test_what_would_be_lost_or_ignored_is_refused(cli):
    Path("model.safetensors").write_text("precious")
    assert "would be overwritten" in cli("train", *SPIRALS, "out=.").err
    assert "is a file" in cli("train", *SPIRALS, "out=model.safetensors").err
    assert "its own optimiser" in cli("train", *SPIRALS, "optimization.lr=5").err


def write_bad_weights(kind, path):
    save_model(Classifier(["a", "b"]), path)
    with safetensors.safe_open(path, "pt") as file:
        metadata = file.metadata()
    changes = {"future": {"format": "99"}, "code": {"model": '"os.system"'}}
    if kind in changes:
        safetensors.torch.save_file({"x": torch.zeros(1)}, path, metadata | changes[kind])
    elif kind == "foreign":
        safetensors.torch.save_file({"x": torch.zeros(1)}, path)
    elif kind == "pickle":
        torch.save({}, path)
    elif kind == "cut":
        path.write_bytes(path.read_bytes()[:-100])


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("future", "upgrade fediod"),
        ("code", "can't rebuild"),
        ("foreign", "not written by fediod"),
        ("pickle", "not written by fediod"),
        ("cut", "damaged"),
        ("classifier", "needs a detector"),
    ],
)
def test_bad_weights_are_refused(cli, tmp_path, kind, cause):
    write_bad_weights(kind, tmp_path / "bad.safetensors")
    outcome = cli("predict", "weights=bad.safetensors", "source=.")
    assert (outcome.code, outcome.err.count("\n")) == (1, 1)
    assert cause in outcome.err


def test_predict_answers_in_source_pixels_and_carries_on_past_a_bad_file(cli):
    pixels, labels = SyntheticData(style="public").sources("test")[1].read()
    Path("photos/site").mkdir(parents=True)
    Path("photos/broken.jpg").write_text("not a photo")
    Path("photos/empty.jpg").touch()
    cv2.imwrite("photos/site/large.PNG", cv2.resize(pixels[..., ::-1], None, fx=3, fy=3))
    outcome = cli("predict", "weights=public", "source=photos", "out=found")
    assert outcome.code == 1
    assert "broken.jpg" in outcome.err

    found = json.loads(Path("found/predictions.json").read_text())
    best = next(entry for entry in found if entry["class"] == "insulator")
    assert set(best) == {"image", "class", "score", "polygon"}
    assert cv2.imread(f"found/{best['image']}").shape == (1248, 1248, 3)
    assert iou(from_corners(torch.tensor(best["polygon"]) / 3), labels[:, 1:]).max() > 0.7


def test_predict_never_draws_over_its_photos(cli):
    cv2.imwrite("photo.png", torch.zeros(8, 8, 3, dtype=torch.uint8).numpy())
    outcome = cli("predict", "weights=public", "source=photo.png", "out=.")
    assert outcome.code == 1
    assert "would be overwritten" in outcome.err
