"""A linear layer whose SGD steps are remembered instead of taken.

After a few small batches a client's weight is W + S^T X, where the rows of X are the layer's
inputs so far, and those of S are minus the rate times the gradients of its outputs. Then
x (W + S^T X)^T = x W^T + (x X^T) S: all clients share W, and no step writes a whole weight.
"""

from typing import Any, NamedTuple, TypeGuard

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class History(NamedTuple):
    """Each has a leading dimension of clients, except inside their step."""

    inputs: Tensor  # X [rows, in]
    steps: Tensor  # S [rows, out]
    tap: Tensor  # zeros [batch, out], added to the output to catch its gradient


def pays_off(layer: nn.Module, rows: int) -> TypeGuard[nn.Linear]:
    if type(layer) is not nn.Linear or not layer.weight.requires_grad:
        return False
    return rows * (layer.in_features + layer.out_features) <= layer.weight.numel()


class DeferredLinear:
    """Takes over the layer's `forward`, for one turn of a stack of clients."""

    def __init__(self, layer: nn.Linear, clients: int, rows: int) -> None:
        self._layer, self._rows = layer, 0
        self._weight = layer.weight.detach()
        self._inputs = self._weight.new_empty(clients, rows, layer.in_features)
        self._steps = self._weight.new_empty(clients, rows, layer.out_features)
        self.history: History | None = None  # one client's, during a step
        self.seen: Tensor | None = None
        vars(layer)["forward"] = self._forward

    def so_far(self, batch_size: int) -> History:
        tap = self._steps.new_zeros(len(self._steps), batch_size, self._layer.out_features)
        rows = slice(self._rows)
        return History(self._inputs[:, rows], self._steps[:, rows], tap.requires_grad_())

    def remember(self, inputs: Tensor, steps: Tensor) -> None:
        rows = slice(self._rows, self._rows + inputs.shape[1])
        self._inputs[:, rows], self._steps[:, rows], self._rows = inputs, steps, rows.stop

    def release(self) -> None:
        del self._layer.forward

    def write_change(self, client: int, out: Tensor) -> None:
        rows = slice(self._rows)
        out.copy_(_times_transposed(self._steps[client, rows].T, self._inputs[client, rows].T))

    def _forward(self, input: Tensor) -> Tensor:
        history, self.history = self.history, None
        if history is None or input.shape[:-1] != history.tap.shape[:-1]:
            raise NotImplementedError("A deferred layer takes one row a record, once a step.")
        self.seen = input.detach()
        if torch.is_autocast_enabled(kind := input.device.type):  # it would cast at every step
            self._weight = self._weight.to(torch.get_autocast_dtype(kind))
            output = F.linear(input, self._weight)
        else:
            output = _SharedProduct.apply(input, self._weight)
        if self._layer.bias is not None:
            output = output + self._layer.bias.to(output.dtype)
        if self._rows:
            output = output + input @ history.inputs.T @ history.steps
        return output + history.tap.to(output.dtype)


def _times_transposed(left: Tensor, right: Tensor) -> Tensor:
    # Torch's own float32 product goes through MKL, which on AMD cores is half as fast as oneDNN.
    suits = left.is_cpu and left.dtype == torch.float32 and left.numel()
    if suits and torch.backends.mkldnn.is_available():
        return torch.ops.mkldnn._linear_pointwise(left, right, None, "none", [], "")
    return F.linear(left, right)


class _SharedProduct(torch.autograd.Function):
    """x W^T for a constant W: one large product for a whole stack."""

    @staticmethod
    def forward(inputs: Tensor, weight: Tensor) -> Tensor:
        return _times_transposed(inputs, weight)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Tensor, Tensor], output: Tensor) -> None:
        context.save_for_backward(inputs[1])

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _times_transposed(gradient, context.saved_tensors[0].T), None

    @staticmethod
    def vmap(info: Any, dims: tuple[int, None], inputs: Tensor, weight: Tensor) -> Any:
        return _SharedProduct.apply(inputs.movedim(dims[0], 0), weight), 0
