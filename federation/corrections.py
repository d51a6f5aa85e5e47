"""What FedProx and SCAFFOLD add to a client's gradients before each of its steps."""

import torch
from torch import Tensor, nn


class Proximal:
    def __init__(self, weights: list[nn.Parameter], mu: float) -> None:
        self._weights, self._mu = weights, mu
        self._start = [weight.detach().clone() for weight in weights]

    @torch.no_grad()
    def __call__(self) -> None:
        for weight, start in zip(self._weights, self._start, strict=True):
            _add_to_gradient(weight, self._mu * (weight - start))


class Controlled:
    """`offset` is the server's control variate less the client's, flat."""

    def __init__(self, weights: list[nn.Parameter], offset: Tensor) -> None:
        self._weights, sizes = weights, [weight.numel() for weight in weights]
        self._offsets = offset.split(sizes)
        self._total, self._steps = torch.zeros_like(offset), 0
        self._totals = self._total.split(sizes)

    @property
    def mean_gradient(self) -> Tensor:
        return self._total / max(self._steps, 1)

    def __call__(self) -> None:
        self._steps += 1
        for weight, offset, total in zip(self._weights, self._offsets, self._totals, strict=True):
            if weight.grad is not None:
                total += weight.grad.to_dense().flatten()
            _add_to_gradient(weight, offset.view(weight.shape))


def _add_to_gradient(weight: nn.Parameter, term: Tensor) -> None:
    gradient = torch.zeros_like(weight) if weight.grad is None else weight.grad.to_dense()
    weight.grad = gradient.add_(term)
