"""From a config to the objects that it describes."""

from collections.abc import Sequence
from dataclasses import is_dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from hydra.utils import get_class, instantiate
from lightning import LightningDataModule, LightningModule
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from fediod.baselines import baseline_options
from fediod.datamodules.classification import ClassificationData
from fediod.datamodules.partition import Dirichlet, LabelShards, Natural, Shares
from fediod.federation.shards import Partition
from fediod.federation.strategy import FederatedStrategy
from fediod.lightning_modules.classifier import Classifier
from fediod.privacy.settings import Privacy
from fediod.weights import load_weights

# Arguments of a Trainer that prints nothing of its own, and of one that also writes nothing.
QUIET: dict[str, Any] = {
    "enable_progress_bar": False,
    "enable_model_summary": False,
    "enable_autolog_hparams": False,
    "num_sanity_val_steps": 0,
}
SILENT: dict[str, Any] = QUIET | {"logger": False, "enable_checkpointing": False}

_PARTS = ("algorithm", "aggregator", "compression", "attack", "network")
_PLAIN_OPTIONS = (
    "clients",
    "fraction",
    "local_epochs",
    "local_steps",
    "keep_optimizer_state",
    "workers",
)


def build(node: Any, **arguments: Any) -> Any:
    """Instantiate a config node, with plain lists and dicts as its arguments."""
    return instantiate(node, _convert_="all", **arguments)


def build_model(config: DictConfig, data: LightningDataModule) -> LightningModule:
    from_data = {}
    if "class_names" in config.model and config.model.class_names is None:
        if not hasattr(data, "class_names"):
            raise ValueError("The data names no classes: give them as model.class_names=[a,b].")
        from_data["class_names"] = list(data.class_names)
    module = build(config.model, **from_data)
    if config.weights is not None:
        load_weights(module, config.weights, fit_classes=True, fresh=config.get("fresh", ()))
    return module


def build_model_to_train(config: DictConfig, data: LightningDataModule) -> LightningModule:
    """With its other weights frozen. The data then serves a classifier's fixed features."""
    module = build_model(config, data)
    choose_trainable(module, list(config.trainable), list(config.fresh))
    if isinstance(module, Classifier) and isinstance(data, ClassificationData):
        data.features = module.features  # computed once, not at every step
    return module


def choose_trainable(
    module: LightningModule, patterns: list[str], fresh: Sequence[str] = ()
) -> None:
    """Freeze each parameter that no pattern matches, and the statistics of frozen layers."""
    names = [name for name, _ in module.named_parameters()]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise ValueError(
                f"The trainable pattern {pattern!r} matches no weight. Names look like {names[-1]}."
            )
    for name, parameter in module.named_parameters():
        if not any(fnmatchcase(name, pattern) for pattern in patterns):
            if any(fnmatchcase(name, pattern) for pattern in fresh):
                raise ValueError(f"{name} is fresh and would stay random: add it to trainable.")
            parameter.requires_grad_(False)
    for layer in module.modules():
        own = list(layer.parameters(recurse=False))
        if own and hasattr(layer, "running_mean") and not any(p.requires_grad for p in own):
            layer.eval()


def build_strategy(config: DictConfig, ledger_path: Path | None) -> FederatedStrategy:
    return FederatedStrategy(**strategy_options(config), ledger_path=ledger_path)


def strategy_options(config: DictConfig) -> dict[str, Any]:
    federation = config.federation
    if federation.rounds < 1:
        raise ValueError(f"federation.rounds must be at least 1, not {federation.rounds}.")
    options: dict[str, Any] = {name: _part(name, config[name]) for name in _PARTS}
    options |= {name: federation[name] for name in _PLAIN_OPTIONS}
    options |= {
        "privacy": Privacy(**build(config.privacy)),
        "encryption": config.encryption,
        "partition": _partition(federation),
    }
    return options | baseline_options(federation.baseline, options) | {"seed": config.seed}


def _part(name: str, node: DictConfig | None) -> Any:
    """A part of the round, with its settings checked against its class's types."""
    if node is None or "_target_" not in node:
        return None
    if not is_dataclass(kind := get_class(node._target_)):
        return build(node)
    settings = {key: value for key, value in node.items() if key != "_target_"}
    try:
        return OmegaConf.to_object(OmegaConf.merge(OmegaConf.structured(kind), settings))
    except OmegaConfBaseException as error:
        raise ValueError(f"{name}.{error.key}: {str(error).splitlines()[0]}") from None


def _partition(federation: DictConfig) -> Partition | None:
    shares = None if federation.shares is None else Shares(list(federation.shares))
    partitions = {
        "iid": shares,
        "paper": Shares(),
        "dirichlet": Dirichlet(federation.alpha),
        "shards": LabelShards(federation.shards_per_client),
        "natural": Natural(),
    }
    if federation.partition not in partitions:
        raise ValueError(
            f"Unknown partition {federation.partition!r}: choose {', '.join(partitions)}."
        )
    if shares and federation.partition != "iid":
        raise ValueError("federation.shares needs federation.partition=iid.")
    return partitions[federation.partition]
