"""The functions that the YAML files call."""

import hashlib
import re
from typing import TYPE_CHECKING, Any

from omegaconf import DictConfig, OmegaConf

if TYPE_CHECKING:
    from fediod.privacy.settings import Privacy

_MAX_FOLDER_NAME = 160


def register_resolvers() -> None:
    resolvers: dict[str, Any] = {
        "if": lambda condition, then, otherwise: then if condition else otherwise,
        "per_record": _per_record,
        "l1": _l1,
        "sites": _sites,
        "fastest_precision": _fastest_precision,
        "folder_name": _folder_name,
    }
    for name, resolver in resolvers.items():
        OmegaConf.register_new_resolver(f"fediod.{name}", resolver, replace=True)


def _per_record(then: Any, otherwise: Any, *, _root_: DictConfig) -> Any:
    """DP-SGD wants other settings than ordinary training: large batches, few steps and weights."""
    return then if _privacy(_root_).per_record else otherwise


def _l1(then: Any, otherwise: Any, *, _root_: DictConfig) -> Any:
    """Clipping each record in a norm below 2, as Laplace does, leaves signal for few weights."""
    from fediod.privacy.mechanism import Mechanism

    privacy = _privacy(_root_)
    below_two = isinstance(privacy.method, Mechanism) and privacy.method.norm < 2
    return then if privacy.per_record and below_two else otherwise


def _privacy(config: DictConfig) -> "Privacy":
    from hydra.utils import instantiate

    from fediod.privacy.settings import Privacy

    return Privacy(**instantiate(config.privacy, _convert_="all"))


def _sites(*, _root_: DictConfig) -> int:
    """How many sites the folder of `data=folder` has; 0 if it is all one."""
    from fediod.datamodules.layout import Layout

    data = _root_.data
    return len(Layout(data.root, data.labels, data.val_share, data.test_share).sites)


def _fastest_precision() -> str:
    import torch

    from fediod.lightning_modules.precision import fastest_dtype

    device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
    return "bf16-mixed" if fastest_dtype(device) == torch.bfloat16 else "32-true"


def _folder_name(overrides: str) -> str:
    """A job's overrides as one portable name, the same each time that the sweep is run."""
    name = re.sub(r"=[^,]*/(?=[^,/])", "=", overrides)  # a long path would crowd out what varies
    name = re.sub(r"[^\w.,=+-]", "_", name, flags=re.ASCII)[:_MAX_FOLDER_NAME]
    if name != overrides:
        name += "-" + hashlib.sha256(overrides.encode()).hexdigest()[:8]
    return name or "defaults"
