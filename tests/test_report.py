import csv
import json
import shutil
from pathlib import Path

import pytest
import yaml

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
    assert page.count('src="data:image/png') == len(list(Path("sweep/report").glob("*.png"))) == 4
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
