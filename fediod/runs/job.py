"""One training run, from its settings to its summary."""

import shlex
import signal
import statistics
from collections.abc import Callable
from pathlib import Path
from typing import Any

from lightning import LightningDataModule, Trainer, seed_everything
from lightning.pytorch.callbacks import LambdaCallback, ModelCheckpoint
from lightning.pytorch.loggers import WandbLogger
from lightning.pytorch.utilities.exceptions import SIGTERMException
from omegaconf import DictConfig, OmegaConf

from fediod.federation.strategy import FederatedStrategy
from fediod.lightning_modules.detector.module import Detector
from fediod.privacy.guarantee import Guarantee
from fediod.runs.costs import check_target, cost_to_target, totals
from fediod.runs.files import write_json
from fediod.runs.folder import RunFolder
from fediod.runs.metrics_table import MetricsTable
from fediod.runs.pictures import write_curves, write_prediction_sheet
from fediod.runs.progress import RoundProgress
from fediod.runs.scoring import Scorer, score_table
from fediod.runs.tracking import log_history, log_results, wandb_logger
from fediod.runs.usage import UsageMeter
from fediod.weights import save_model
from fediod.wiring import QUIET, build, build_model_to_train, build_strategy

MakeJob = Callable[[dict[str, Any], RunFolder, WandbLogger | None], "Job"]


def run_job(
    make_job: MakeJob, settings: dict[str, Any], folder: RunFolder, name: str, sweep: str | None
) -> None:
    """Train in `folder`, or carry on from its checkpoint."""
    if settings["logger"] is None:
        summary = make_job(settings, folder, None).run()
    else:
        with wandb_logger(settings, folder.path, name, sweep) as tracker:
            summary = make_job(settings, folder, tracker).run()
            picture = folder.predictions if settings["logger"]["pictures"] else None
            log_results(tracker, summary, picture)
    write_json(folder.summary, summary)

    print(score_table({"initial": summary["initial"], "test": summary["test"]}))
    public = settings["privacy"]["public_data"]
    print(f"{'Privacy:':13}{'public data' if public else Guarantee.from_dict(summary['privacy'])}")
    outputs = {"Model:": folder.model, "Plots:": folder.curves, "Predictions:": folder.predictions}
    for kind, path in (outputs | {"Summary:": folder.summary}).items():
        if path.exists():
            print(f"{kind:13}{path}")


class Job:
    """It writes nothing until every option has been accepted."""

    command = "train"  # the one that resumes it

    def __init__(
        self, settings: dict[str, Any], folder: RunFolder, tracker: WandbLogger | None
    ) -> None:
        self._settings, self._folder = settings, folder
        self._table = MetricsTable(folder.metrics)
        self._tracker = tracker
        config = OmegaConf.create(settings)
        self._strategy = self._build_strategy(config, folder.ledger)
        seed_everything(config.seed, verbose=False)
        self._data = self._build_data(config)
        self._module = build_model_to_train(config, self._data)
        self._trainer_options = build(config.trainer)
        self._scorer = Scorer(self._data, self._trainer_options)
        self._initial_validation = self._scorer.validate(self._module)
        self._headline = next(iter(self._initial_validation), "")
        check_target(settings.get("target"), self._headline)

    def run(self) -> dict[str, Any]:
        """Train, store the model and its pictures, and return the summary."""
        module, trainer = self._module, self._trainer()
        initial = self._scorer.test(module)
        self._fit(trainer)
        self._table.log_metrics(self._scorer.validate(module), step=trainer.global_step - 1)
        test = self._scorer.test(module)
        save_model(module, self._folder.model)
        self._draw()
        seconds = [row["seconds"] for row in self._table.rows.values() if "seconds" in row]
        seconds = seconds or self._strategy.round_seconds  # unlogged if cohorts are secret
        target = self._settings.get("target")
        return {
            "rounds": trainer.global_step,
            "seconds_per_round": statistics.median(seconds[1:] or seconds) if seconds else None,
            "total": totals(self._table.rows),
            "to_target": cost_to_target(self._table.rows, self._headline, target),
            "initial": initial,
            "test": test,
            "privacy": (self._strategy.guarantee or Guarantee(mechanism="none")).to_dict(),
        }

    def _build_strategy(self, config: DictConfig, ledger: Path) -> FederatedStrategy:
        return build_strategy(config, ledger)

    def _build_data(self, config: DictConfig) -> LightningDataModule:
        return build(config.data)

    def _trainer(self) -> Trainer:
        folder, options = self._folder, dict(self._trainer_options)
        callbacks = [
            LambdaCallback(on_train_start=self._begin),
            UsageMeter(private=self._strategy.federation.privacy.is_sound),
            RoundProgress(self._headline),
            ModelCheckpoint(
                folder.checkpoint.parent,
                folder.checkpoint.stem,
                save_on_train_epoch_end=True,
                enable_version_counter=False,
            ),
            *options.pop("callbacks", []),
        ]
        try:
            return Trainer(
                strategy=self._strategy,
                max_epochs=self._settings["federation"]["rounds"],
                default_root_dir=folder.path,
                logger=[self._table, self._tracker] if self._tracker else self._table,
                callbacks=callbacks,
                **QUIET | options,
            )
        except TypeError as error:
            raise ValueError(f"The trainer options are wrong: {error}") from error

    def _fit(self, trainer: Trainer) -> None:
        checkpoint = self._folder.checkpoint if self._folder.checkpoint.exists() else None
        try:
            trainer.fit(self._module, datamodule=self._data, ckpt_path=checkpoint)
        except SystemExit as stop:  # how Lightning ends on Ctrl-C, and with status 0 on SIGTERM
            resume = shlex.quote(f"resume={self._folder.path}")
            print(f"Interrupted. To carry on: fediod {self.command} {resume}")
            cause = signal.SIGTERM if isinstance(stop, SIGTERMException) else signal.SIGINT
            raise SystemExit(128 + cause) from None

    def _begin(self, trainer: Trainer, module: object) -> None:
        self._folder.write_settings(self._settings)
        if trainer.global_step == 0:
            self._table.log_metrics(self._initial_validation, step=-1)
        if self._tracker:
            log_history(self._tracker, self._table.rows, trainer.global_step)

    def _draw(self) -> None:
        shown = (self._headline, "train/loss", "epsilon", "kl_divergence", "seconds")
        write_curves(self._folder.curves, self._table.rows, shown)
        if isinstance(self._module, Detector):
            images, _ = next(iter(self._data.test_dataloader()))
            write_prediction_sheet(self._folder.predictions, self._module, images)
