"""The optimiser and learning-rate schedule that the built-in modules share."""

from dataclasses import dataclass
from importlib.util import find_spec

import torch
from lightning import LightningModule
from lightning.pytorch.utilities.types import OptimizerLRScheduler


@dataclass(frozen=True, kw_only=True)
class Optimization:
    """`name` is sgd, adamw or muon (which needs timm).

    The rate climbs to `lr` over the first `warmup` of all steps, and falls linearly to zero over
    the last `cooldown` of them.
    """

    name: str = "adamw"
    lr: float = 1e-3
    momentum: float = 0.9
    weight_decay: float = 0.0
    warmup: float = 0.0
    cooldown: float = 0.0

    def __post_init__(self) -> None:
        if self.name not in ("sgd", "adamw", "muon"):
            raise ValueError(f"Unknown optimiser {self.name!r}: choose sgd, adamw or muon.")
        if self.name == "muon" and not find_spec("timm"):
            raise ImportError("The optimiser muon needs fediod's `timm` extra.")
        if not self.lr > 0:
            raise ValueError(f"The learning rate must be above 0, not {self.lr}.")
        if not (0 <= self.warmup <= 1 and 0 <= self.cooldown <= 1):
            raise ValueError("warmup and cooldown are fractions of the run, from 0 to 1.")

    def configure(self, module: LightningModule) -> OptimizerLRScheduler:
        optimizer = self._optimizer([p for p in module.parameters() if p.requires_grad])
        if not (self.warmup or self.cooldown):
            return {"optimizer": optimizer}
        steps = module.trainer.estimated_stepping_batches
        scheduler = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda at: self._factor(at, steps))
        return {
            "optimizer": optimizer,
            "lr_scheduler": {"scheduler": scheduler, "interval": "step"},
        }

    def _factor(self, step: int, steps: float) -> float:
        rising = (step + 1) / max(self.warmup * steps, 1)
        falling = (steps - step) / (self.cooldown * steps) if self.cooldown else 1.0
        return max(min(rising, falling, 1.0), 0.0)

    def _optimizer(self, weights: list[torch.nn.Parameter]) -> torch.optim.Optimizer:
        if self.name == "sgd":
            return torch.optim.SGD(weights, self.lr, self.momentum, weight_decay=self.weight_decay)
        if self.name == "adamw":
            betas = (self.momentum, 0.99)
            return torch.optim.AdamW(weights, self.lr, betas, weight_decay=self.weight_decay)
        from timm.optim import Muon  # torch's own Muon takes no convolutions

        return Muon(weights, self.lr, self.weight_decay, self.momentum, nesterov=True)
