"""Mechanisms by name: the built-in ones, and those of installed packages."""

from importlib.metadata import entry_points

from fediod.privacy.gaussian import Gaussian
from fediod.privacy.laplace import Laplace
from fediod.privacy.mechanism import Mechanism, NoPrivacy, UploadTransform
from fediod.privacy.papers import PaperGaussian, PaperLaplace

_BUILT_IN = {
    built_in.name: built_in
    for built_in in (Gaussian(), Laplace(), NoPrivacy(), PaperLaplace(), PaperGaussian())
}


def find_mechanism(name: str) -> Mechanism | UploadTransform:
    if name in _BUILT_IN:
        return _BUILT_IN[name]
    plugins = entry_points(group="fediod.mechanisms")
    if name not in plugins.names:
        known = ", ".join([*_BUILT_IN, *sorted(plugins.names)])
        raise ValueError(f"No privacy mechanism is called {name!r}. Installed: {known}.")
    return plugins[name].load()()
