"""Attention blocks that reweight a feature map [batch, channels, height, width]."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn


def _channel_mlp(channels: int, reduction: int = 16) -> nn.Sequential:
    hidden = max(channels // reduction, 8)
    return nn.Sequential(nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels))


class SqueezeExcitation(nn.Module):
    """Hu et al., CVPR 2018."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mlp = _channel_mlp(channels)

    def forward(self, features: Tensor) -> Tensor:
        return features * self.mlp(features.mean((2, 3))).sigmoid()[..., None, None]


class EfficientChannelAttention(nn.Module):
    """Wang et al., CVPR 2020."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        odd_kernel = int((math.log2(channels) + 1) / 2) | 1
        self.conv = nn.Conv1d(1, 1, odd_kernel, padding=odd_kernel // 2, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        weights = self.conv(features.mean((2, 3))[:, None]).sigmoid()
        return features * weights[:, 0, :, None, None]


class CBAM(nn.Module):
    """Channel attention, then spatial attention. Woo et al., ECCV 2018."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mlp = _channel_mlp(channels)
        self.spatial = nn.Conv2d(2, 1, 7, padding=3, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        pooled = torch.stack([features.amax((2, 3)), features.mean((2, 3))], dim=1)
        features = features * self.mlp(pooled).sum(1).sigmoid()[..., None, None]
        pooled = torch.stack([features.amax(1), features.mean(1)], dim=1)
        return features * self.spatial(pooled).sigmoid()


ATTENTION: dict[str, Callable[[int], nn.Module]] = {
    "cbam": CBAM,
    "se": SqueezeExcitation,
    "eca": EfficientChannelAttention,
    "none": nn.Identity,
}
