"""The machine, and the peers' own virtual environment."""

import os
import platform
import re
import subprocess
import sys
import venv
from importlib.metadata import distributions, version
from pathlib import Path

from benchmarks import ROOT
from benchmarks.process import CommandError

CORES = len(os.sched_getaffinity(0))

_OWN_ENVIRONMENT = ROOT / "benchmarks/.peers"
_REQUIREMENTS = ROOT / "benchmarks/peers/requirements.txt"
_PEER_PACKAGES = ("pfl", "flwr", "ray", "opacus", "ultralytics-opencv-headless", "torch")


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return (
        f"{CORES} cores of {model[1] if model else platform.machine()}, "
        f"Python {platform.python_version()}, torch {version('torch')}, fediod {version('fediod')}"
    )


def peers_python(environment: Path | None) -> Path:
    """The interpreter that has the peers. An environment that the user names is never changed."""
    environment = environment or _install()
    sites = [str(site) for site in environment.glob("lib/python*/site-packages")]
    found = {package.name: package.version for package in distributions(path=sites)}
    if missing := [name for name in _PEER_PACKAGES if name not in found]:
        raise CommandError(f"{environment} lacks {', '.join(missing)}: see {_REQUIREMENTS}.")
    if found["torch"] != version("torch"):
        raise CommandError(f"The peers have torch {found['torch']}, and fediod {version('torch')}.")
    print("Peers:", ", ".join(f"{name} {found[name]}" for name in _PEER_PACKAGES))
    return environment / "bin/python"


def _install() -> Path:
    pip = _OWN_ENVIRONMENT / "bin/pip"
    if not pip.exists():
        print(f"Installing the peers in {_OWN_ENVIRONMENT}", file=sys.stderr)
        venv.create(_OWN_ENVIRONMENT, symlinks=True, with_pip=True)
    torch = f"torch=={version('torch')}"
    subprocess.run([pip, "install", "--quiet", "--requirement", _REQUIREMENTS, torch], check=True)
    return _OWN_ENVIRONMENT
