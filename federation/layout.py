"""Which of a module's tensors are exchanged, and where each lies in a flat update."""

from functools import reduce

import torch
from torch import Tensor, nn


class Layout:
    """The trainable parameters first, and then, if asked for, the buffers."""

    def __init__(self, module: nn.Module, *, with_buffers: bool) -> None:
        parameters = {name: p for name, p in module.named_parameters() if p.requires_grad}
        saved = module.state_dict().keys() if with_buffers else ()
        buffers = {name: buffer for name, buffer in module.named_buffers() if name in saved}
        self.parameter_names = list(parameters)
        self.parameter_count = sum(parameter.numel() for parameter in parameters.values())
        self.shapes = {name: tensor.shape for name, tensor in (parameters | buffers).items()}
        self.size = sum(shape.numel() for shape in self.shapes.values())
        dtypes = (parameter.dtype for parameter in parameters.values())
        self.dtype = reduce(torch.promote_types, dtypes, torch.float32)

    def check_unchanged(self, module: nn.Module) -> None:
        trainable = [name for name, p in module.named_parameters() if p.requires_grad]
        if trainable != self.parameter_names:
            raise ValueError("Weights can't be frozen or unfrozen during a federated fit.")

    def tensors(self, module: nn.Module) -> dict[str, Tensor]:
        """The module's own tensors, not copies."""
        everything = named_tensors(module)
        return {name: everything[name] for name in self.shapes}

    @torch.no_grad()
    def load(self, module: nn.Module, weights: dict[str, Tensor]) -> None:
        for name, tensor in self.tensors(module).items():
            tensor.copy_(weights[name])

    @torch.no_grad()
    def difference(self, after: dict[str, Tensor], before: dict[str, Tensor]) -> Tensor:
        changes = (
            _as_number(after[name]) - _as_number(before[name]).to(after[name].device)
            for name in self.shapes
        )
        return torch.cat([change.flatten().to(self.dtype) for change in changes])

    def split(self, flat: Tensor) -> dict[str, Tensor]:
        pieces = flat.split([shape.numel() for shape in self.shapes.values()])
        return {
            name: piece.view(shape)
            for (name, shape), piece in zip(self.shapes.items(), pieces, strict=True)
        }


def named_tensors(module: nn.Module) -> dict[str, Tensor]:
    return dict(module.named_parameters()) | dict(module.named_buffers())


def add_change(buffer: Tensor, change: Tensor) -> None:
    """Add in the buffer's own type, so that an integer never passes through a float."""
    buffer.copy_(buffer + (change if buffer.is_floating_point() else change.round().long()))


def _as_number(tensor: Tensor) -> Tensor:
    return tensor if tensor.is_floating_point() else tensor.long()
