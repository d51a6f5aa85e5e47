"""The one place where a mechanism meets data."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from fediod.privacy.clipping import clipped_sum
from fediod.privacy.mechanism import Mechanism
from fediod.privacy.secure_random import SecureRandom


@dataclass(frozen=True)
class NoisedSum:
    """One release: clip each contribution, add them up, add noise."""

    mechanism: Mechanism
    clip: float
    noise_multiplier: float

    def __call__(
        self, contributions: Iterable[Tensor], like: Tensor, random: SecureRandom
    ) -> Tensor:
        """`contributions` come in blocks [n, size]. With none at all, the noise is released."""
        noise = self.mechanism.sample(len(like), random) * self.noise_multiplier * self.clip
        total = noise.to(like.device, torch.float64)
        for block in contributions:
            total += clipped_sum(block, self.clip, self.mechanism.norm)
        return total.to(like.dtype)
