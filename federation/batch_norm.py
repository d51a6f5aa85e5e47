"""BatchNorm under a guarantee, where statistics of private data may not be used or shared."""

from torch import nn
from torch.nn.modules.batchnorm import _NormBase


def fix_statistics(module: nn.Module) -> None:
    """Make norm layers use the statistics that they came with. Scale and shift still train.

    A layer is in evaluation mode for its own forward alone: a call of `train()` can't undo that.
    """
    for layer in module.modules():
        if isinstance(layer, _NormBase):
            layer.register_forward_pre_hook(lambda layer, _: setattr(layer, "training", False))
            layer.register_forward_hook(lambda layer, *_: setattr(layer, "training", True))
