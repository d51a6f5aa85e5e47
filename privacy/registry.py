"""Mechanisms by name: the built-in ones, and those of installed packages."""

from importlib.metadata import entry_points
from typing import NamedTuple

from fediod.privacy.gaussian import Gaussian
from fediod.privacy.laplace import Laplace
from fediod.privacy.mechanism import Mechanism, NoPrivacy, UploadTransform
from fediod.privacy.papers import PaperGaussian, PaperLaplace
from fediod.privacy.schedules import AdaptiveClip, AdaptiveSigma, Schedule


class Entry(NamedTuple):
    method: Mechanism | UploadTransform
    schedule: Schedule | None = None


_BUILT_IN = {
    "gaussian": Entry(Gaussian()),
    "laplace": Entry(Laplace()),
    "adaptive_sigma": Entry(Gaussian(), AdaptiveSigma()),
    "adaptive_clip": Entry(Gaussian(), AdaptiveClip()),
    "none": Entry(NoPrivacy()),
    "paper_laplace": Entry(PaperLaplace()),
    "paper_gaussian": Entry(PaperGaussian()),
    "paper_adaptive": Entry(PaperGaussian(), AdaptiveSigma(threshold=100)),
}


def look_up(name: str) -> Entry:
    if name in _BUILT_IN:
        return _BUILT_IN[name]
    plugins = entry_points(group="fediod.mechanisms")
    if name not in plugins.names:
        known = ", ".join([*_BUILT_IN, *sorted(plugins.names)])
        raise ValueError(f"No privacy mechanism is called {name!r}. Installed: {known}.")
    return Entry(plugins[name].load()())
