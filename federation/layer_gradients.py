"""Each record's gradient, from what goes into and comes back to each layer, by Opacus's rules.

The backward pass stops at the layers' outputs, so it never computes the batch's own gradient.
"""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from opacus.grad_sample.conv import compute_conv_grad_sample
from opacus.grad_sample.functorch import ft_compute_per_sample_gradient
from opacus.grad_sample.grad_sample_module import GradSampleHooks
from torch import Tensor, nn
from torch.autograd.graph import GradientEdge, get_gradient_edge

from fediod.privacy.clipping import Block, Outer

Gradients = dict[Any, Any]  # from a weight to its Tensor [records, ...] or Outer


@dataclass(frozen=True)
class _Call:
    layer: nn.Module
    inputs: list[Tensor]
    output: GradientEdge  # which outlives an in-place activation


class LayerGradients:
    """Watches a module's forward pass, and turns its loss into a block of gradients."""

    def __init__(self, module: nn.Module) -> None:
        self._weights = [weight for weight in module.parameters() if weight.requires_grad]
        calls: list[_Call] = []
        self._calls = calls
        self.values_per_record = 1  # in the last block

        def note(layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
            if output.requires_grad and layer in watched:  # and not Opacus's copy of it
                calls.append(_Call(layer, [x.detach() for x in inputs], get_gradient_edge(output)))

        watched = set(module.modules())
        for layer in watched:
            if any(weight.requires_grad for weight in layer.parameters(recurse=False)):
                layer.register_forward_hook(note)

    def __call__(self, mean_loss: Tensor, records: int) -> Block:
        calls = self._calls
        outputs = [call.output for call in calls]
        backprops = list(torch.autograd.grad(mean_loss * records, outputs, allow_unused=True))
        found, values = defaultdict(list), 0
        while calls:  # popped, so that each layer's activations are freed in turn
            call, backprop = calls.pop(), backprops.pop()
            if backprop is not None:
                rule = _RULES.get(type(call.layer), ft_compute_per_sample_gradient)
                for weight, gradient in rule(call.layer, call.inputs, backprop).items():
                    found[weight].append(gradient)
                values += call.inputs[0].numel() + backprop.numel()
        block = [_total(found[weight], weight, records) for weight in self._weights]
        values += sum(part.numel() for part in block if isinstance(part, Tensor))
        self.values_per_record = max(values // records, 1)
        return block


def as_rows(gradients: Tensor | None, weight: Tensor, records: int) -> Tensor:
    """[records, size], in float32 or better."""
    dtype = torch.promote_types(weight.dtype, torch.float32)
    if gradients is None:
        return weight.new_zeros(records, weight.numel(), dtype=dtype)
    return gradients.to_dense().reshape(records, weight.numel()).to(dtype)


def dense(part: Tensor | Outer) -> Tensor:
    if isinstance(part, Outer):
        return (part.left[:, :, None] * part.right[:, None]).flatten(1)
    return part


def _total(gradients: list[Tensor | Outer], weight: Tensor, records: int) -> Tensor | Outer:
    """A weight's gradients, over all the calls of its layers."""
    if len(gradients) == 1 and isinstance(gradients[0], Outer):
        return gradients[0]
    rows = [as_rows(dense(gradient), weight, records) for gradient in gradients]
    return sum(rows[1:], rows[0]) if rows else as_rows(None, weight, records)


def _linear(layer: nn.Linear, inputs: list[Tensor], backprops: Tensor) -> Gradients:
    if backprops.dim() > 2:
        return GradSampleHooks.GRAD_SAMPLERS[nn.Linear](layer, inputs, backprops)
    left, right = (x.to(torch.promote_types(x.dtype, torch.float32)) for x in (backprops, *inputs))
    return {layer.weight: Outer(left, right), layer.bias: left}


def _conv2d(layer: nn.Conv2d, inputs: list[Tensor], backprops: Tensor) -> Gradients:
    # Opacus 1.6 unfolds with the strides of a contiguous tensor, and misreads channels_last.
    return compute_conv_grad_sample(layer, [inputs[0].contiguous()], backprops)


def _fixed_norm(layer: nn.BatchNorm2d, inputs: list[Tensor], backprops: Tensor) -> Gradients:
    normalised = F.batch_norm(inputs[0], layer.running_mean, layer.running_var, eps=layer.eps)
    return {
        layer.weight: torch.einsum("nc...->nc", normalised * backprops),
        layer.bias: torch.einsum("nc...->nc", backprops),
    }


_RULES = GradSampleHooks.GRAD_SAMPLERS | {
    nn.Linear: _linear,
    nn.Conv2d: _conv2d,
    nn.BatchNorm1d: _fixed_norm,
    nn.BatchNorm2d: _fixed_norm,
}
