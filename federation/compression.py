"""Smaller uploads. They are made after the noise, so they cost no privacy."""

import math
import zlib
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

_BUCKET = 512  # values that share one scale


class Compression(ABC):
    feeds_back: ClassVar[bool]  # whether a client adds what it left out to its next update

    @abstractmethod
    def encode(self, values: Tensor, rng: np.random.Generator) -> bytes:
        """`values` are flat, float32 and on the CPU."""

    @abstractmethod
    def decode(self, content: bytes, size: int) -> Tensor:
        """Raises ValueError unless `content` holds just `size` values."""


class Sparse(Compression):
    """A deflated bitmap of the positions that are sent, then their values in bfloat16."""

    feeds_back = True  # Stich et al., NeurIPS 2018

    @abstractmethod
    def choose(self, magnitudes: Tensor) -> Tensor:
        """A mask of the values to send."""

    def encode(self, values: Tensor, rng: np.random.Generator) -> bytes:
        mask = self.choose(values.abs()) | values.isnan()  # so the server learns of a divergence
        kept = values[mask].bfloat16().view(torch.int16).numpy().astype("<i2")
        return zlib.compress(bytes(np.packbits(mask.numpy()))) + kept.tobytes()

    def decode(self, content: bytes, size: int) -> Tensor:
        inflater, length = zlib.decompressobj(), math.ceil(size / 8)
        try:
            bitmap = np.frombuffer(inflater.decompress(content, length + 1), np.uint8)
        except zlib.error as error:
            raise ValueError("The bitmap is damaged.") from error
        mask = torch.from_numpy(np.unpackbits(bitmap, count=size)).bool()
        kept = torch.from_numpy(np.frombuffer(inflater.unused_data, "<i2").astype(np.int16))
        if not inflater.eof or len(bitmap) != length or len(kept) != mask.sum():
            raise ValueError("The update has the wrong size.")
        return torch.zeros(size).masked_scatter_(mask, kept.view(torch.bfloat16).float())


@dataclass(frozen=True, kw_only=True)
class TopK(Sparse):
    """Sends the largest `fraction` of the values."""

    fraction: float = 0.05

    def __post_init__(self) -> None:
        if not 0 < self.fraction <= 1:
            raise ValueError(f"TopK's fraction must be above 0 and at most 1, not {self.fraction}.")

    def choose(self, magnitudes: Tensor) -> Tensor:
        largest = magnitudes.topk(math.ceil(self.fraction * len(magnitudes)), sorted=False).indices
        return torch.zeros_like(magnitudes, dtype=torch.bool).index_fill_(0, largest, True)


@dataclass(frozen=True, kw_only=True)
class Threshold(Sparse):
    """Sends the values that reach `threshold` times the root mean square, and the largest."""

    threshold: float = 2.0

    def __post_init__(self) -> None:
        if not 0 <= self.threshold < math.inf:
            raise ValueError(f"The threshold must be at least 0, not {self.threshold}.")

    def choose(self, magnitudes: Tensor) -> Tensor:
        least = (self.threshold * magnitudes.square().mean().sqrt()).minimum(magnitudes.max())
        return (magnitudes >= least) & (magnitudes > 0)


@dataclass(frozen=True, kw_only=True)
class Quantize(Compression):
    """Rounds to `bits` at random, without bias (after Alistarh et al., NeurIPS 2017).

    Each bucket's lowest value and step come first in float32, then every value's level.
    """

    feeds_back = False
    bits: int = 4

    def __post_init__(self) -> None:
        if self.bits not in range(1, 9):
            raise ValueError(f"bits must be from 1 to 8, not {self.bits}.")

    def encode(self, values: Tensor, rng: np.random.Generator) -> bytes:
        padded = F.pad(values[None], (0, -len(values) % _BUCKET), "replicate")
        buckets, top = padded.view(-1, _BUCKET), 2**self.bits - 1
        low, high = buckets.aminmax(dim=1, keepdim=True)
        step = (high - low) / top
        dither = torch.from_numpy(rng.random(buckets.shape, np.float32))
        levels = ((buckets - low) / step + dither).nan_to_num().clamp(0, top).byte().flatten()
        bits = np.unpackbits(levels[: len(values), None].numpy(), 1, self.bits, "little")
        return torch.cat([low, step], 1).numpy().astype("<f4").tobytes() + bytes(np.packbits(bits))

    def decode(self, content: bytes, size: int) -> Tensor:
        head = 8 * math.ceil(size / _BUCKET)
        if len(content) != head + math.ceil(size * self.bits / 8):
            raise ValueError("The update has the wrong size.")
        scales = torch.tensor(np.frombuffer(content[:head], "<f4")).view(-1, 2)
        low, step = scales.repeat_interleave(_BUCKET, 0)[:size].T
        bits = np.unpackbits(np.frombuffer(content[head:], np.uint8), count=size * self.bits)
        levels = np.packbits(bits.reshape(size, -1), 1, "little")[:, 0]
        return low + step * torch.from_numpy(levels)
