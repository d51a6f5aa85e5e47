"""The module's own optimiser and schedulers, for one turn of one client."""

import warnings
from collections.abc import Callable
from typing import Any

from lightning.pytorch.core.optimizer import _init_optimizers_and_lr_schedulers
from torch.nn.utils import clip_grad_norm_, clip_grad_value_

from fediod.federation.messages import Broadcast
from fediod.federation.replica import Replica

OptimizerState = dict[str, Any]


class LocalOptimizer:
    """Schedules follow the run, not the client: one that sat out rounds catches up."""

    def __init__(
        self, replica: Replica, broadcast: Broadcast, steps: int, state: OptimizerState | None
    ) -> None:
        self._module, self._trainer = replica.module, replica.trainer
        trainer = replica.trainer
        trainer.callback_metrics = broadcast.metrics
        trainer.current_epoch, trainer.num_training_batches = broadcast.round_index, steps
        trainer.global_step = broadcast.round_index * steps
        trainer.optimizers, self._schedules = _init_optimizers_and_lr_schedulers(replica.module)
        trainer.lr_scheduler_configs = self._schedules
        (self.optimizer,) = trainer.optimizers

        self.correction: Callable[[], None] | None = None  # of the gradients, by the algorithm
        self._clock = {"epoch": 0, "step": 0}
        if state is not None:
            self._clock = dict(state["clock"])
            self.optimizer.load_state_dict(state["optimizer"])
            for schedule, saved in zip(self._schedules, state["schedulers"], strict=True):
                schedule.scheduler.load_state_dict(saved)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Detected call of `lr_scheduler.step", UserWarning)
            self._advance("epoch", trainer.current_epoch)
            self._advance("step", trainer.global_step)

    def step(self) -> None:
        trainer = self._trainer
        self._module.on_before_optimizer_step(self.optimizer)
        if trainer.gradient_clip_val:
            by_value = trainer.gradient_clip_algorithm == "value"
            clip = clip_grad_value_ if by_value else clip_grad_norm_
            clip(self._module.parameters(), trainer.gradient_clip_val)
        if self.correction is not None:
            self.correction()
        self.optimizer.step()
        self.optimizer.zero_grad()
        self.tick()

    def tick(self) -> None:
        """Count a step as taken."""
        trainer = self._trainer
        vars(self.optimizer)["_opt_called"] = True  # or a scheduler would warn that none was
        trainer.global_step += 1
        if trainer.global_step < trainer.estimated_stepping_batches:
            self._advance("step", trainer.global_step)

    @property
    def follows_the_clock(self) -> bool:
        """Whether it has schedulers, and they need nothing but the step and the round."""
        return bool(self._schedules) and not self._watches_a_metric

    @property
    def has_memory(self) -> bool:
        """Whether a new optimiser would go on differently."""
        return any(self.optimizer.state.values()) or self._watches_a_metric

    def state_dict(self) -> OptimizerState:
        return {
            "clock": self._clock,
            "optimizer": self.optimizer.state_dict(),
            "schedulers": [schedule.scheduler.state_dict() for schedule in self._schedules],
        }

    @property
    def _watches_a_metric(self) -> bool:
        return any(schedule.reduce_on_plateau for schedule in self._schedules)

    def _advance(self, interval: str, now: int) -> None:
        for schedule in self._schedules:
            metric = self._trainer.callback_metrics.get(schedule.monitor or "")
            if schedule.interval != interval or (schedule.reduce_on_plateau and metric is None):
                continue
            due = now // schedule.frequency - self._clock[interval] // schedule.frequency
            # One reading of a metric is one observation, however many rounds were missed.
            for _ in range(min(due, 1) if schedule.reduce_on_plateau else due):
                self._module.lr_scheduler_step(
                    schedule.scheduler, metric if schedule.reduce_on_plateau else None
                )
        self._clock[interval] = now
