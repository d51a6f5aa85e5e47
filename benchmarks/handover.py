"""Turn the finished fediod runs below a folder into work for the peers, stored in that folder."""

import json
import math
import sys
from pathlib import Path

import torch
from lightning import LightningDataModule, LightningModule, seed_everything
from omegaconf import DictConfig, OmegaConf
from torch import Tensor
from torch.utils.data import DataLoader

from benchmarks.contenders import run_folders
from benchmarks.peers.work import Recipe, Work, save_recipes
from fediod.wiring import build, build_model, choose_trainable

# The peers implement these values alone.
_ASSUMED = {
    "optimization.name": "sgd",
    "optimization.momentum": 0,
    "optimization.weight_decay": 0,
    "optimization.warmup": 0,
    "optimization.cooldown": 0,
    "federation.partition": "iid",
    "federation.shares": None,
    "federation.local_epochs": 1,
    "trainable": ["*"],
}
_TRUST = {"record": "local", "client": "central"}


def main() -> None:
    reference = Path(sys.argv[1])
    folders = run_folders(reference)
    work = _work(read_config(folders[0]))
    work.save(reference)
    save_recipes(reference, [_recipe(folder, work.labels.shape[1]) for folder in folders])


def read_config(folder: Path) -> DictConfig:
    return OmegaConf.load(folder / "config.yaml")


def starting_point(config: DictConfig) -> tuple[LightningModule, LightningDataModule]:
    """The module, with the weights that the run began with, and its data."""
    seed_everything(config.seed, verbose=False)
    data = build(config.data)
    module = build_model(config, data)
    choose_trainable(module, list(config.trainable))
    data.prepare_data()
    data.setup("fit")
    return module, data


def _work(config: DictConfig) -> Work:
    module, data = starting_point(config)
    images, labels = _tensors(data.train_dataloader())
    clients = config.federation.clients
    if len(labels) % clients:
        sys.exit(f"The peers need equal clients: {clients} don't divide {len(labels)} records.")
    # A trace holds only torch's own layers, so the peers get this very network without fediod.
    network = torch.fx.symbolic_trace(module)
    shards = images.unflatten(0, (clients, -1)), labels.unflatten(0, (clients, -1))
    return Work(network, *shards, *_tensors(data.test_dataloader()))


def _tensors(loader: DataLoader) -> tuple[Tensor, Tensor]:
    images, labels = zip(*loader, strict=True)
    return torch.cat(images), torch.cat(labels)


def _recipe(folder: Path, records: int) -> Recipe:
    config = read_config(folder)
    federation, batch_size = config.federation, config.data.batch_size
    releases = json.loads((folder / "summary.json").read_text())["privacy"]["releases"]
    unit = config.privacy.unit if releases else "none"
    noise = {"privacy.mechanism": "gaussian", "privacy.trust": _TRUST[unit]} if releases else {}
    one_epoch = {} if unit == "record" else {"federation.local_steps": None}
    for key, value in (_ASSUMED | noise | one_epoch).items():
        if OmegaConf.select(config, key) != value:
            sys.exit(f"The peers would do other work than fediod: they need {key}={value}.")
    return Recipe(
        rounds=federation.rounds,
        cohort=round(federation.fraction * federation.clients),
        batch_size=batch_size,
        steps=federation.local_steps or math.ceil(records / batch_size),
        lr=config.optimization.lr,
        noised_unit=unit,
        clip=config.privacy.clip,
        noise_multiplier=releases[0]["noise_multiplier"] if releases else 0.0,
    )


if __name__ == "__main__":
    main()
