"""One progress bar for the whole run. Lightning's own would start again at every round."""

import sys
from typing import Any

from lightning import Callback, LightningModule, Trainer
from tqdm import tqdm

_LOG_INTERVAL = 30  # seconds between lines, when the output is a file


class RoundProgress(Callback):
    def __init__(self, headline: str) -> None:
        self._shown = (headline, "epsilon")
        self._bar: tqdm | None = None

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        self._bar = tqdm(
            total=trainer.max_epochs,
            initial=trainer.global_step,
            mininterval=0.1 if sys.stderr.isatty() else _LOG_INTERVAL,
            smoothing=0.1,
            bar_format="Round {n}/{total} |{bar:20}| {elapsed} gone, {remaining} left{postfix}",
        )

    def on_train_epoch_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        assert self._bar is not None
        logged = trainer.callback_metrics
        shown = (f"{name} {logged[name]:.3f}" for name in self._shown if name in logged)
        self._bar.set_postfix_str(", ".join(shown), refresh=False)
        self._bar.update(trainer.global_step - self._bar.n)

    def on_train_end(self, *args: Any) -> None:
        if self._bar is not None:
            self._bar.close()

    def on_exception(self, *args: Any) -> None:
        self.on_train_end()
