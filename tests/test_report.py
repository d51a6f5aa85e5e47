import csv
import json
import shutil
from pathlib import Path

import pytest
import yaml

from fediod.report import figures
from fediod.report.cells import make_cells
from fediod.report.names import choice_names
from fediod.report.panels import make_panels
from fediod.report.runs import find_runs
from fediod.runs.files import write_json, write_table
from fediod.runs.folder import RunFolder
from toys import SPIRALS


def table(path):
    return list(csv.DictReader(Path(path).read_text(encoding="utf-8").splitlines()))


def test_seeds_are_averaged_and_nothing_else_is(cli, summary):
    sweep = ("train", "-m", *SPIRALS, "federation.rounds=1", "out=sweep")
    cli(*sweep, "privacy=none,gaussian", "privacy.epsilon=1,3", "seed=0,1")
    cli(*sweep, "privacy=gaussian,paper_laplace", "privacy.unit=client", "privacy.clip=1,2")
    cli(*sweep, "federation.clients=999")
    assert "12 finished runs, 1 unfinished" in cli("report", "runs=sweep").out

    cells = table("sweep/report/cells.csv")
    shown = [(c["guarantee"][:10], c["method"], c["epsilon_asked"], c["runs"]) for c in cells]
    assert shown == [
        ("Per client", "gaussian, privacy.clip=1.0", "3.0", "1"),
        ("Per client", "gaussian, privacy.clip=2.0", "3.0", "1"),
        ("Per record", "gaussian", "1.0", "2"),
        ("Per record", "gaussian", "3.0", "2"),
        ("No formal ", "paper_laplace, privacy.clip=1.0", "3.0", "1"),
        ("No formal ", "paper_laplace, privacy.clip=2.0", "3.0", "1"),
        ("No privacy", "none", "", "2"),
    ]
    assert [bool(cell["epsilon_spent"]) for cell in cells] == [True] * 4 + [False] * 3
    a, b = (summary(run)["test"]["accuracy"] for run in Path("sweep").glob("*epsilon=1*gaussian*"))
    assert float(cells[2]["mean"]) == pytest.approx((a + b) / 2)
    assert float(cells[2]["std"]) == pytest.approx(abs(a - b) / 2**0.5)

    page = Path("sweep/report/report.html").read_text()
    assert page.count('src="data:image/png') == len(list(Path("sweep/report").glob("*.png"))) == 5
    assert "http" not in page.replace("base64,", "\0").split("\0")[0]
    assert "federation.clients=999" in page


def test_users_names_stay_text(cli):
    cli("train", *SPIRALS, "out=runs/plain")
    hostile = Path("runs/=cmd()")
    shutil.copytree("runs/plain", hostile)
    settings = yaml.safe_load((hostile / "config.yaml").read_text())
    settings["model"]["note"] = r"<script>$\broken{$"
    (hostile / "config.yaml").write_text(yaml.safe_dump(settings))
    assert cli("report", "runs=runs").code == 0
    page = Path("runs/report/report.html").read_text()
    assert "<script>" not in page
    assert "&lt;script&gt;" in page
    assert table("runs/report/runs.csv")[0]["run"] == "'=cmd()"


def test_bad_input_is_named(cli):
    assert "no folder" in cli("report", "runs=nowhere").err
    assert "no finished run" in cli("report", "runs=.").err
    cli("train", *SPIRALS, "out=run")
    assert "It has accuracy" in cli("report", "runs=run", "metric=map50").err
    Path("run/summary.json").write_text(json.dumps({"format": 99}))
    assert "upgrade fediod" in cli("report", "runs=run").err
    Path("run/summary.json").write_text("{")
    assert "summary.json is damaged" in cli("report", "runs=run").err


def test_choices_get_short_names():
    krum = {"aggregator._target_": "fediod.MultiKrum", "aggregator.mixing": "nearest"}
    runs = [
        {"aggregator": None, "encryption": "none", "federation.baseline": None},
        krum | {"aggregator.tolerance": 0.1, "algorithm._target_": "fediod.FedProx"},
        krum | {"aggregator.tolerance": 0.2, "compression._target_": "fediod.TopK"},
        {"network._target_": "fediod.Network", "network.name": "poor", "encryption": "ckks"},
    ]
    assert [", ".join(names.values()) for names in choice_names(runs)] == [
        "fedavg, mean, uncompressed, ideal, unencrypted",
        "fedprox, multi_krum tolerance=0.1, uncompressed, ideal, unencrypted",
        "fedavg, multi_krum tolerance=0.2, topk, ideal, unencrypted",
        "fedavg, mean, uncompressed, poor, ckks",
    ]


def test_runs_without_an_attack_are_alike_whatever_their_fraction():
    runs = [{"attack.fraction": 0.1}, {"attack.fraction": 0.2}]
    runs.append({"attack._target_": "fediod.Alie", "attack.fraction": 0.2})
    names = [names["attack"] for names in choice_names(runs)]
    assert names == ["no attack", "no attack", "alie 0.2"]


def write_run(score, **settings):
    """A run that gains `score / 4` in each of four rounds."""
    folder = RunFolder(Path("sweep", str(len(list(Path().glob("sweep/*"))))))
    folder.write_settings({"data": {"_target_": "a.B"}, "federation": {"clients": 5}} | settings)
    costs = {"seconds": 1, "simulated_seconds": 3, "upload_mb": 2, "cpu_percent": 150}
    rows = [
        {"round": at, "val/accuracy": score * at / 4} | (costs if at else {}) for at in range(5)
    ]
    write_table(folder.metrics, rows)
    scores = {"initial": {"accuracy": 0}, "test": {"accuracy": score}}
    privacy = {"mechanism": "none", "epsilon": None}
    write_json(folder.summary, {"rounds": 4, "seconds_per_round": 1, "privacy": privacy} | scores)


def test_a_sweep_without_epsilon_is_drawn_and_timed_to_its_target(cli):
    alie = {"_target_": "fediod.Alie", "fraction": 0.2}
    krum = {"_target_": "fediod.Krum", "tolerance": 0.2}
    for aggregator, attack, scores in [
        (None, None, (1, 0.8)),
        (None, alie, (0.2, 0.3)),
        (krum, None, (0.8, 0.8)),
        (krum, alie, (0.6, 0.4)),
    ]:
        for seed, score in enumerate(scores):
            write_run(score, aggregator=aggregator, attack=attack, seed=seed, target=0.5)
    assert cli("report", "runs=sweep").code == 0

    cells = table("sweep/report/cells.csv")
    columns = ("method", "runs_at_target", "to_target/rounds", "to_target/simulated_seconds")
    assert [[cell[column] for column in columns] for cell in cells] == [
        ["mean, no attack", "2", "2.5", "7.5"],
        ["mean, alie 0.2", "0", "", ""],
        ["krum, no attack", "2", "3.0", "9.0"],
        ["krum, alie 0.2", "1", "4.0", "12.0"],
    ]
    assert {(cell["total/upload_mb"], cell["cpu_percent"]) for cell in cells} == {("8.0", "150.0")}
    drawn = {path.stem for path in Path("sweep/report").glob("*.png")}
    assert drawn == {"heat_map", "scores", "curves", "traffic", "time"}
    page = Path("sweep/report/report.html").read_text()
    assert "validation accuracy of 0.5" in page
    assert "<td>7.5</td>" in page
    assert "GPU %" not in page


def test_an_axis_is_the_swept_setting_and_not_the_patterns_that_follow_it():
    for angles, fresh in ((True, []), (False, ["head.angles.*"])):
        for attention in ("se", "eca"):
            write_run(0.5, fresh=fresh, model={"angles": angles, "attention": attention}, seed=0)
    (panel,) = make_panels(make_cells(find_runs(Path("sweep"))[0]), factors=2)
    assert panel.factors == ["model.angles", "model.attention"]


def test_two_folders_of_one_name_are_not_taken_for_seeds():
    for root, score in (("/north/photos", 0.25), ("/south/photos", 0.75)):
        write_run(score, data={"_target_": "a.B", "root": root}, seed=0)
    cells = make_cells(find_runs(Path("sweep"))[0])
    assert [(cell.method, cell.score("accuracy")[0]) for cell in cells] == [
        ("data.root=/north/photos", 0.25),
        ("data.root=/south/photos", 0.75),
    ]


def write_detector_run(name, divergences=(None,), mechanism="none", epsilon=3, **federation):
    folder = RunFolder(Path("sweep", name))
    settings = {"privacy": {"epsilon": epsilon}, "federation": {"clients": 2} | federation}
    folder.write_settings({"data": {"_target_": "a.B"}, "weights": None, "seed": 0} | settings)
    rows = [{"round": at, "kl_divergence": value} for at, value in enumerate(divergences, 1)]
    write_table(folder.metrics, rows)
    scores = {"map50": 0.5, "precision": 0.625, "recall": 0.375, "ap50": {"pole": 0.5}}
    summary = {"rounds": len(rows), "seconds_per_round": 1, "initial": scores, "test": scores}
    write_json(folder.summary, summary | {"privacy": {"mechanism": mechanism, "epsilon": None}})


def test_a_detectors_sweep_shows_precision_recall_and_divergence(cli):
    write_detector_run("a", [6, None, 8, float("nan")], "paper_laplace", epsilon=0.1)
    write_detector_run("b", [0.002, 0.004], "paper_laplace", epsilon=1000)
    assert cli("report", "runs=sweep").code == 0
    page = Path("sweep/report/report.html").read_text()
    assert "<td>0.625</td><td>0.375</td><td>0.500</td><td>7</td>" in page

    cells = make_cells(find_runs(Path("sweep"))[0])
    labels = [axes.get_ylabel() for axes in figures.quality_against_epsilon(cells, "map50").axes]
    assert labels == ["test map50", "test precision", "test recall"]
    (axes,) = figures.divergence(cells, "map50").axes
    assert list(axes.lines[0].get_ydata()) == pytest.approx([7, 0.003])
    assert axes.get_yscale() == "log"


def test_a_site_alone_is_never_drawn_as_a_federation():
    write_detector_run("a", clients=5)
    write_detector_run("b", baseline="alone", shares=[1, 9])
    write_detector_run("c", baseline="alone", shares=[1, 1])
    cells = make_cells(find_runs(Path("sweep"))[0])
    assert [
        label.get_text() for label in figures.ranking(cells, "map50").axes[0].get_yticklabels()
    ] == [
        "5 clients, federated",
        "1 of 2 clients, alone with 10% of the data",
        "1 of 2 clients, alone with 50% of the data",
    ]
    assert figures.heat_maps(cells, "map50") is None
