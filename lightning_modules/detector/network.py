"""YOLOv5's backbone and neck: images to feature maps at strides 8, 16 and 32."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.utils.fusion import fuse_conv_bn_eval

from fediod.lightning_modules.detector.attention import ATTENTION

STRIDES = (8, 16, 32)
STEM_CHANNELS = {"n": 16, "s": 32}


class Conv(nn.Sequential):
    def __init__(self, inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, kernel, stride, (kernel - 1) // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs, eps=1e-3, momentum=0.03)
        self.activation = nn.SiLU()

    def fold_norm(self) -> None:
        self.conv = fuse_conv_bn_eval(self.conv, self.norm)
        del self.norm
        self.activation.inplace = True


class Bottleneck(nn.Module):
    def __init__(self, channels: int, residual: bool) -> None:
        super().__init__()
        self.convs = nn.Sequential(Conv(channels, channels), Conv(channels, channels, 3))
        self.residual = residual

    def forward(self, features: Tensor) -> Tensor:
        refined: Tensor = self.convs(features)
        return features + refined if self.residual else refined


class CrossStage(nn.Module):
    """YOLOv5's C3: half of the channels pass through bottlenecks, and half around them."""

    def __init__(self, inputs: int, outputs: int, depth: int = 1, residual: bool = True) -> None:
        super().__init__()
        half = outputs // 2
        bottlenecks = (Bottleneck(half, residual) for _ in range(depth))
        self.through = nn.Sequential(Conv(inputs, half), *bottlenecks)
        self.around = Conv(inputs, half)
        self.merge = Conv(outputs, outputs)

    def forward(self, features: Tensor) -> Tensor:
        return self.merge(torch.cat([self.through(features), self.around(features)], dim=1))


class PyramidPooling(nn.Module):
    """YOLOv5's SPPF: each cell also sees the maxima of its 5, 9 and 13 cell neighbourhoods."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.reduce = Conv(channels, channels // 2)
        self.merge = Conv(channels * 2, channels)

    def forward(self, features: Tensor) -> Tensor:
        pyramid = [self.reduce(features)]
        for _ in range(3):
            pyramid.append(F.max_pool2d(pyramid[-1], 5, stride=1, padding=2))
        return self.merge(torch.cat(pyramid, dim=1))


class CspBackbone(nn.Module):
    def __init__(self, stem: int) -> None:
        super().__init__()
        self.stem = Conv(3, stem, 6, stride=2)
        self.stages = nn.ModuleList(
            nn.Sequential(Conv(width // 2, width, 3, stride=2), CrossStage(width, width, depth))
            for width, depth in ((2 * stem, 1), (4 * stem, 2), (8 * stem, 3), (16 * stem, 1))
        )
        self.channels = [4 * stem, 8 * stem, 16 * stem]

    def forward(self, images: Tensor) -> list[Tensor]:
        maps = [self.stem(images)]
        for stage in self.stages:
            maps.append(stage(maps[-1]))
        return maps[-3:]


class TimmBackbone(nn.Module):
    """A timm model's feature maps, under the input normalisation that it was trained with."""

    def __init__(self, name: str, pretrained: bool) -> None:
        super().__init__()
        try:
            import timm
        except ImportError as error:
            raise ImportError(f"The backbone {name!r} needs fediod's `timm` extra.") from error
        if not timm.is_model(name):
            raise ValueError(f"timm has no model called {name!r}.")
        model: Any = timm.create_model(
            name, pretrained=pretrained, features_only=True, out_indices=(-3, -2, -1)
        )
        self.model, levels = model, model.feature_info
        if tuple(levels.reduction()) != STRIDES:
            raise ValueError(f"{name!r} ends at strides {levels.reduction()}, not {STRIDES}.")
        self.channels: list[int] = levels.channels()
        self.mean, self.std = (model.pretrained_cfg[key] for key in ("mean", "std"))

    def forward(self, images: Tensor) -> list[Tensor]:
        mean, std = images.new_tensor([self.mean, self.std])[..., None, None]
        return self.model((images - mean) / std)


class Neck(nn.Module):
    """Attention and pooling on the deepest map, then a top-down and a bottom-up pass (PANet)."""

    def __init__(self, inputs: list[int], stem: int, attention: str) -> None:
        super().__init__()
        fine, middle, coarse = self.channels = [4 * stem, 8 * stem, 16 * stem]
        self.attention = ATTENTION[attention](inputs[2])
        self.pooling = PyramidPooling(inputs[2])
        self.lateral32 = Conv(inputs[2], middle)
        self.down16 = CrossStage(middle + inputs[1], middle, residual=False)
        self.lateral16 = Conv(middle, fine)
        self.out8 = CrossStage(fine + inputs[0], fine, residual=False)
        self.shrink8 = Conv(fine, fine, 3, stride=2)
        self.out16 = CrossStage(2 * fine, middle, residual=False)
        self.shrink16 = Conv(middle, middle, 3, stride=2)
        self.out32 = CrossStage(2 * middle, coarse, residual=False)

    def forward(self, maps: list[Tensor]) -> list[Tensor]:
        lateral32 = self.lateral32(self.pooling(self.attention(maps[2])))
        lateral16 = self.lateral16(self.down16(_enlarge_onto(lateral32, maps[1])))
        out8 = self.out8(_enlarge_onto(lateral16, maps[0]))
        out16 = self.out16(torch.cat([self.shrink8(out8), lateral16], dim=1))
        out32 = self.out32(torch.cat([self.shrink16(out16), lateral32], dim=1))
        return [out8, out16, out32]


def _enlarge_onto(coarse: Tensor, fine: Tensor) -> Tensor:
    return torch.cat([F.interpolate(coarse, size=fine.shape[2:]), fine], dim=1)
