"""How clients' gradients are corrected, and how the server steps."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import nn


@dataclass(frozen=True, kw_only=True)
class FedAvg:
    """McMahan et al., AISTATS 2017. With `server_momentum`, FedAvgM (Hsu et al., 2019)."""

    server_lr: float = 1.0
    server_momentum: float = 0.0

    def __post_init__(self) -> None:
        if not (0 < self.server_lr < math.inf and 0 <= self.server_momentum < 1):
            raise ValueError(f"server_lr must be above 0, and server_momentum below 1: {self}.")

    def server_optimizer(self, weights: list[nn.Parameter]) -> torch.optim.Optimizer:
        """Its gradient is minus the round's mean update."""
        return torch.optim.SGD(weights, self.server_lr, self.server_momentum)


@dataclass(frozen=True, kw_only=True)
class FedProx(FedAvg):
    """Li et al., MLSys 2020: a client's loss gains `mu / 2` times its squared drift."""

    mu: float = 0.01

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.mu < math.inf:
            raise ValueError(f"FedProx's mu must be at least 0, not {self.mu}.")


@dataclass(frozen=True, kw_only=True)
class Scaffold(FedAvg):
    """Karimireddy et al., ICML 2020: control variates cancel a client's drift.

    A client's variate is the mean of its gradients in its last turn. Under plain SGD that is the
    paper's option II, and it stays meaningful under any other optimiser.
    """


@dataclass(frozen=True, kw_only=True)
class FedAdam(FedAvg):
    """Reddi et al., ICLR 2021, Algorithm 2. `server_momentum` is its beta 1."""

    server_lr: float = 0.01
    server_momentum: float = 0.9
    beta2: float = 0.99
    tau: float = 1e-3

    def __post_init__(self) -> None:
        super().__post_init__()
        if not (0 <= self.beta2 < 1 and 0 < self.tau < math.inf):
            raise ValueError(f"FedAdam's beta2 must be from 0 to below 1, and tau above 0: {self}.")

    def server_optimizer(self, weights: list[nn.Parameter]) -> torch.optim.Optimizer:
        betas = (self.server_momentum, self.beta2)
        return _UncorrectedAdam(weights, {"lr": self.server_lr, "betas": betas, "tau": self.tau})


class _UncorrectedAdam(torch.optim.Optimizer):
    """Unlike torch's, it has no bias correction, and its second moment starts at tau squared."""

    @torch.no_grad()
    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        for group in self.param_groups:
            (beta1, beta2), tau = group["betas"], group["tau"]
            for weight in (weight for weight in group["params"] if weight.grad is not None):
                state = self.state[weight]
                if not state:
                    state.update(m=torch.zeros_like(weight), v=torch.full_like(weight, tau**2))
                state["m"].lerp_(weight.grad, 1 - beta1)
                state["v"].lerp_(weight.grad.square(), 1 - beta2)
                weight.addcdiv_(state["m"], state["v"].sqrt() + tau, value=-group["lr"])
