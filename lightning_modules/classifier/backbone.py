"""A public timm model as a feature extractor."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fediod.lightning_modules.precision import fastest_dtype


class Backbone(nn.Module):
    """The model's pooled output, standardised for each image by itself.

    Args:
        choice: `NAME`, or `NAME@SIDE` to scale images to another side than it was trained at.
    """

    def __init__(self, choice: str, pretrained: bool) -> None:
        super().__init__()
        name, _, side = choice.partition("@")
        try:
            import timm
        except ImportError as error:
            raise ImportError(f"The features {name!r} need fediod's `timm` extra.") from error
        try:
            config = timm.get_pretrained_cfg(name) if timm.is_model(name) else None
        except RuntimeError:  # an unknown tag after the dot
            config = None
        if config is None:
            raise ValueError(f"Unknown features {name!r}: choose scattering, or a timm model.")
        if side and not (side.isdecimal() and 32 <= int(side) <= 1024):
            raise ValueError(f"The side in {choice!r} must be from 32 to 1024 pixels.")
        self.side = int(side or config.input_size[-1])
        sized: dict[str, Any] = {"img_size": self.side} if config.fixed_input_size else {}
        model: Any = timm.create_model(name, pretrained=pretrained, num_classes=0, **sized)
        self.model = model.bfloat16()  # rounded here, so that every machine has the same weights
        self.mean, self.std = config.mean, config.std
        self.count: int = model.head_hidden_size
        self.description = f"{name} {self.side} {fastest_dtype(torch.device('cpu'))}"

    def forward(self, images: Tensor) -> Tensor:
        dtype = fastest_dtype(images.device)
        mean, std = images.new_tensor([self.mean, self.std])[..., None, None]
        scaled = F.interpolate(images, self.side, mode="bicubic").clamp(0, 1)
        inputs = ((scaled - mean) / std).to(dtype, memory_format=torch.channels_last)
        return F.layer_norm(self.model.to(dtype)(inputs).float(), [self.count])
