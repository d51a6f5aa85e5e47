"""The installed package, away from the checkout."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from toys import EXAMPLES, REPOSITORY, SPIRALS, TINY_SCENES

PIP = (sys.executable, "-m", "pip", "--quiet")
NO_NETWORK = ("--no-deps", "--no-index", "--no-build-isolation")


@pytest.fixture(scope="module")
def clone(tmp_path_factory):
    """A git repository of what the checkout would commit."""
    folder = tmp_path_factory.mktemp("clone")
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=REPOSITORY, text=True).split("\0"):
        if (REPOSITORY / name).is_file():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPOSITORY / name, folder / name)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
    for command in (["init", "-q"], ["add", "."], [*author, "commit", "-qm", "test"]):
        subprocess.run(["git", *command], cwd=folder, check=True)
    return folder


def install(*requirements):
    subprocess.run([*PIP, "install", *NO_NETWORK, "--target=site", *requirements], check=True)
    return os.environ | {"PYTHONPATH": str(Path("site").resolve())}


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_installed_copy_runs_the_main_job(clone, source):
    requirement = f"git+{clone.as_uri()}"
    if source == "wheel":
        subprocess.run([*PIP, "wheel", *NO_NETWORK, "--wheel-dir=.", clone], check=True)
        (requirement,) = Path().glob("fediod-*.whl")
    environment = install(requirement)
    installed = {path.relative_to("site/fediod") for path in Path("site/fediod").rglob("*")}
    for folder in ("conf", "datamodules", "fediod"):
        root = clone / folder if folder == "fediod" else clone
        assert {path.relative_to(root) for path in (clone / folder).rglob("*.*")} <= installed
    assert {path.name for path in Path("site").iterdir() if "-" not in path.name} == {
        "bin",
        "fediod",
    }
    assert Path("site/fediod/pretrained/detector.safetensors").stat().st_size <= 8e6

    subprocess.run(
        ["site/bin/fediod", "train", *TINY_SCENES, "out=run"], env=environment, check=True
    )
    assert json.loads(Path("run/summary.json").read_text())["initial"]["map50"] > 0


def test_a_plugin_by_name_in_a_project_with_folders_named_like_ours(clone):
    environment = install(clone / "examples" / "logistic_noise")
    shutil.copytree(EXAMPLES / "own_project", ".", dirs_exist_ok=True)
    for name in ("conf", "datamodules", "lightning_modules", "privacy"):
        Path(name).mkdir(exist_ok=True)
        Path(name, "__init__.py").write_text("raise RuntimeError('the user\\'s own package')")

    command = [sys.executable, "-m", "fediod", "train", "--config-dir=conf", *SPIRALS[1:]]
    subprocess.run([*command, "privacy=logistic", "out=run"], env=environment, check=True)
    assert json.loads(Path("run/summary.json").read_text())["privacy"]["mechanism"] == "logistic"
    printed = subprocess.check_output([sys.executable, "train.py"], text=True)
    assert printed.endswith("per record, local trust\n")
