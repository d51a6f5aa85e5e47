"""From a config to the objects that it describes."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
from hydra.utils import instantiate
from lightning import LightningDataModule, LightningModule
from numpy.typing import NDArray
from omegaconf import DictConfig
from torch.utils.data import Dataset

from fediod.datamodules.partition import Dirichlet, LabelShards, Natural, Shares
from fediod.federation.shards import Partition
from fediod.federation.strategy import FederatedStrategy
from fediod.privacy.settings import Privacy
from fediod.weights import load_weights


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
        load_weights(module, config.weights, fit_classes=True)
    return module


def choose_trainable(module: LightningModule, patterns: list[str]) -> None:
    """Freeze each parameter that no pattern matches, and the statistics of frozen layers."""
    names = [name for name, _ in module.named_parameters()]
    for pattern in patterns:
        if not any(fnmatchcase(name, pattern) for name in names):
            raise ValueError(
                f"The trainable pattern {pattern!r} matches no weight. Names look like {names[-1]}."
            )
    for name, parameter in module.named_parameters():
        if not any(fnmatchcase(name, pattern) for pattern in patterns):
            parameter.requires_grad_(False)
    for layer in module.modules():
        own = list(layer.parameters(recurse=False))
        if own and hasattr(layer, "running_mean") and not any(p.requires_grad for p in own):
            layer.eval()


def build_strategy(config: DictConfig, ledger_path: Path | None) -> FederatedStrategy:
    federation = config.federation
    if federation.rounds < 1:
        raise ValueError(f"federation.rounds must be at least 1, not {federation.rounds}.")
    clients, steps, partition = _baseline(federation, _partition(federation))
    return FederatedStrategy(
        clients=clients,
        privacy=Privacy(**build(config.privacy)),
        algorithm=build(config.algorithm),
        aggregator=build(config.aggregator),
        encryption=config.encryption,
        compression=build(config.compression),
        attack=build(config.attack) if "_target_" in (config.attack or ()) else None,
        network=build(config.network),
        fraction=federation.fraction,
        local_epochs=federation.local_epochs,
        local_steps=steps,
        partition=partition,
        keep_optimizer_state=federation.keep_optimizer_state,
        workers=federation.workers,
        seed=config.seed,
        ledger_path=ledger_path,
    )


def _baseline(
    federation: DictConfig, partition: Partition | None
) -> tuple[int, int | None, Partition | None]:
    """The clients, local steps and partition of the federation, or of a baseline in its place."""
    clients, steps = federation.clients, federation.local_steps

    def first_client(data: Dataset, _: int, rng: np.random.Generator) -> Sequence[NDArray]:
        return (partition or Shares([1] * clients))(data, clients, rng)[:1]

    baselines = {
        None: (clients, steps, partition),
        "centralised": (1, steps and steps * clients, None),
        "data_parallel": (clients, 1, None),
        "alone": (1, steps, first_client),
    }
    if federation.baseline not in baselines:
        raise ValueError("federation.baseline is centralised, data_parallel, alone or null.")
    return baselines[federation.baseline]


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
