"""How busy the machine was during each round."""

import time
from contextlib import suppress
from typing import Any

import psutil
import torch
from lightning import Callback, LightningModule, Trainer


class UsageMeter(Callback):
    """Logs `cpu_percent` of this process and its children (100 is one core), and `gpu_percent`.

    Memory is left out, because its peak would tell the exact size of a secretly drawn batch.

    Args:
        private: Round to tens. With a round's duration, exact use would give its processor time,
            which follows the number of records drawn more closely than the duration does.
    """

    def __init__(self, private: bool) -> None:
        self._digits = -1 if private else 0

    def on_train_start(self, *args: Any) -> None:
        self._children = psutil.Process().children(recursive=True)

    def on_train_batch_start(self, trainer: Trainer, *args: Any) -> None:
        self._round = trainer.global_step
        self._started, self._used = time.perf_counter(), self._cpu_seconds()

    def on_train_batch_end(self, trainer: Trainer, pl_module: LightningModule, *args: Any) -> None:
        if trainer.global_step == self._round:  # the budget allowed no further round
            return
        if "seconds" not in trainer.callback_metrics:  # like that, it would show a secret cohort
            return
        self._children = psutil.Process().children(recursive=True)
        cores = (self._cpu_seconds() - self._used) / (time.perf_counter() - self._started)
        usage = {"cpu_percent": 100 * max(cores, 0)} | gpu_use(trainer.strategy.root_device)
        rounded = {name: float(round(value, self._digits)) for name, value in usage.items()}
        pl_module.log_dict(rounded, batch_size=1)

    def _cpu_seconds(self) -> float:
        ended = psutil.Process().cpu_times()
        seconds = time.process_time() + ended.children_user + ended.children_system
        for child in self._children:
            with suppress(psutil.Error):  # it has just ended
                times = child.cpu_times()
                seconds += times.user + times.system + times.children_user + times.children_system
        return seconds


def gpu_use(device: torch.device) -> dict[str, float]:
    """The driver's latest sample, for the whole card."""
    if device.type == "cuda":
        with suppress(Exception):  # some cards and containers don't tell, which must not end a run
            return {"gpu_percent": torch.cuda.utilization(device)}
    return {}
