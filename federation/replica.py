"""A copy of the user's module that trains at a client, with no Trainer around it."""

from collections import defaultdict
from collections.abc import Callable, Container, Mapping
from contextlib import AbstractContextManager, nullcontext
from copy import deepcopy
from dataclasses import dataclass, field
from functools import cached_property
from inspect import signature
from typing import Any, Self

import torch
from lightning import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.loggers.logger import DummyLogger
from lightning.pytorch.profilers import PassThroughProfiler
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor
from torchmetrics import Metric

from fediod.federation.layout import named_tensors

DATA_HOOKS = (
    "on_train_epoch_start",
    "on_train_batch_start",
    "on_before_zero_grad",
    "on_before_backward",
    "backward",
    "on_after_backward",
    "on_train_batch_end",
    "on_train_epoch_end",
)
_TRANSFER_HOOKS = (
    "on_before_batch_transfer",
    "transfer_batch_to_device",
    "on_after_batch_transfer",
)


@dataclass
class ClientTrainer:
    """What a replica finds as `self.trainer`. An epoch is a round, and its logger leads nowhere."""

    max_epochs: int
    datamodule: LightningDataModule | None = None
    autocast: Callable[[], AbstractContextManager[Any]] = nullcontext
    convert_input: Callable[[Any], Any] = lambda batch: batch
    gradient_clip_val: float | None = None
    gradient_clip_algorithm: str | None = None
    current_epoch: int = 0
    global_step: int = 0
    num_training_batches: int = 0
    optimizers: list[torch.optim.Optimizer] = field(default_factory=list)
    callback_metrics: dict[str, float] = field(default_factory=dict)  # the server's
    lr_scheduler_configs: list[Any] = field(default_factory=list)

    logger = DummyLogger()
    loggers = (logger,)
    profiler = PassThroughProfiler()
    progress_bar_callback = None
    training, is_global_zero, sanity_checking = True, True, False
    global_rank, local_rank, world_size, accumulate_grad_batches = 0, 0, 1, 1

    @classmethod
    def like(cls, trainer: Trainer) -> Self:
        limits = [limit for limit in (trainer.max_epochs, trainer.max_steps) if limit and limit > 0]
        if not limits:
            raise ValueError(
                "Federated training needs a number of rounds: set Trainer(max_epochs=N)."
            )
        return cls(
            max_epochs=min(limits),
            datamodule=getattr(trainer, "datamodule", None),
            autocast=trainer.precision_plugin.train_step_context,
            convert_input=trainer.precision_plugin.convert_input,
            gradient_clip_val=trainer.gradient_clip_val,
            gradient_clip_algorithm=trainer.gradient_clip_algorithm,
        )

    @property
    def estimated_stepping_batches(self) -> int:
        return self.max_epochs * self.num_training_batches

    @property
    def max_steps(self) -> int:
        return self.estimated_stepping_batches


class Replica:
    """Runs `training_step`, and keeps what the module logs to itself."""

    def __init__(self, module: LightningModule, trainer: ClientTrainer) -> None:
        self.trainer = trainer
        self.module = deepcopy(module)
        self.module.trainer = trainer  # type: ignore[assignment]
        vars(self.module).update(
            # Plain functions, which the next deepcopy doesn't follow back to this replica.
            log=lambda name, value, *_, **__: self._log(name, value),
            optimizers=lambda *_, **__: trainer.optimizers[0],
        )
        self._takes_index = len(signature(module.training_step).parameters) > 1
        self._logged: dict[str, list[Any]] = defaultdict(list)

    @property
    def changes_batches(self) -> bool:
        owners = (self.module, self.trainer.datamodule)
        return any(is_overridden(hook, owner) for hook in _TRANSFER_HOOKS for owner in owners)

    def copy(self) -> Self:
        return type(self)(self.module, self.trainer)

    @torch.no_grad()
    def restore(self, original: Self, skipping: Container[str] = ()) -> None:
        """Go back to the weights and buffers of the replica that this is a copy of."""
        ours, theirs = named_tensors(self.module), named_tensors(original.module)
        for name, tensor in theirs.items():
            if name not in skipping:
                ours[name].copy_(tensor)
        self._logged.clear()

    def transfer(self, batch: Any) -> Any:
        """Take a batch to the device through Lightning's three hooks."""
        before, to_device, after = self._transfer_hooks
        return after(
            to_device(before(self.trainer.convert_input(batch), 0), self.module.device, 0), 0
        )

    def training_step(self, batch: Any, index: int) -> dict[str, Any]:
        """The step's outputs; they have no `loss` if the module skips the batch."""
        arguments = (batch, index) if self._takes_index else (batch,)
        with self.trainer.autocast():
            outputs = self.module.training_step(*arguments)
        if outputs is None:
            return {}
        return dict(outputs) if isinstance(outputs, Mapping) else {"loss": outputs}

    def take_metrics(self) -> dict[str, float]:
        """The mean of each value logged since the last call."""
        logged, self._logged = self._logged, defaultdict(list)
        return {name: _reduce(values) for name, values in logged.items()}

    def take_tensors(self) -> dict[str, Tensor]:
        """The same as tensors, for a step under `vmap`."""
        logged, self._logged = self._logged, defaultdict(list)
        return {name: torch.as_tensor(sum(v) / len(v)).reshape(()) for name, v in logged.items()}

    def _log(self, name: str, value: Any) -> None:
        self._logged[name].append(value.detach() if isinstance(value, Tensor) else value)

    @cached_property
    def _transfer_hooks(self) -> list[Callable[..., Any]]:
        datamodule = self.trainer.datamodule
        return [
            getattr(datamodule if is_overridden(name, datamodule) else self.module, name)
            for name in _TRANSFER_HOOKS
        ]


def declares_independence(owner: object) -> bool:
    """A subclass has to say it for itself, as it may have changed the loss."""
    return bool(getattr(owner, "__dict__", {}).get("independent_records"))


def _reduce(values: list[Any]) -> float:
    if isinstance(metric := values[-1], Metric):
        value = float(metric.compute())
        metric.reset()
        return value
    return float(sum(values) / len(values))
