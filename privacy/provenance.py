"""What a module's weights have spent, kept on the module so that it goes where they go."""

from torch import nn

from fediod.privacy.guarantee import Guarantee

UNKNOWN = Guarantee(mechanism="unknown")
_ATTRIBUTE = "privacy_spent"


def record_spend(module: nn.Module, spent: Guarantee | None) -> None:
    """None means public. Every layer is marked, since any may be reused in another model."""
    for layer in module.modules():
        vars(layer)[_ATTRIBUTE] = spent


def has_record(module: nn.Module) -> bool:
    return any(_ATTRIBUTE in vars(layer) for layer in module.modules())


def recorded_spend(module: nn.Module) -> Guarantee | None:
    """None if no layer has spent anything. Layers from different runs leave no guarantee."""
    spends = {vars(layer).get(_ATTRIBUTE) for layer in module.modules()} - {None}
    return UNKNOWN if len(spends) > 1 else next(iter(spends), None)
