"""A job under torchrun or SLURM. Only rank 0 has the run's folder, its scores and its loggers."""

from typing import Any

from lightning import Trainer, seed_everything
from lightning.pytorch.plugins.environments import SLURMEnvironment, TorchElasticEnvironment
from omegaconf import OmegaConf

from fediod.wiring import SILENT, build, build_model_to_train, build_strategy


def rank_and_count() -> tuple[int, int]:
    for launcher in (TorchElasticEnvironment, SLURMEnvironment):
        if launcher.detect():
            return launcher().global_rank(), launcher().world_size()
    return 0, 1


def serve_rank(settings: dict[str, Any]) -> None:
    """Run this rank's part of the clients, until rank 0 ends the fit."""
    config = OmegaConf.create(settings)
    seed_everything(config.seed, verbose=False)  # as at rank 0, for any random split of the data
    data = build(config.data)
    module = build_model_to_train(config, data)
    trainer = Trainer(
        strategy=build_strategy(config, ledger_path=None),
        max_epochs=config.federation.rounds,
        **build(config.trainer) | SILENT | {"callbacks": None, "limit_val_batches": 0},
    )
    trainer.fit(module, datamodule=data)
