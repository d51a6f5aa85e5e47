"""The one place where a mechanism meets data."""

from collections.abc import Iterable
from dataclasses import dataclass

import torch
from torch import Tensor

from fediod.privacy.clipping import Block, clipped_sum
from fediod.privacy.mechanism import Mechanism
from fediod.privacy.schedules import NoiseLevel
from fediod.privacy.secure_random import SecureRandom

_COARSE_STEP = 2.0**-8  # of the noise's scale


@dataclass(frozen=True, kw_only=True)
class NoisedSum:
    """One release: clip each contribution, add them up, add noise.

    Attributes:
        size: The length of a contribution.
        shares: How many clients' noise adds up to the whole; None if the server adds it.
        vote_share: If above 0, the sum has one more coordinate: each contribution's vote of
            plus or minus the clip, for whether it fitted. The vote takes this share of the norm's
            p-th power, so that both together are one release.
        grid: The step, in clips, to which a client's part is rounded on its way to the server.
        dtype: That of a contribution, which an empty sum must share or give itself away.
        is_coarse: Whether to round the result. Near zero, floats are finer than the steps of
            the noise, so a value between two steps would prove that something was added to it.
    """

    mechanism: Mechanism
    size: int
    shares: int | None = 1
    vote_share: float = 0.0
    grid: float = 0.0
    dtype: torch.dtype = torch.float32
    is_coarse: bool = False

    @property
    def length(self) -> int:
        return self.size + bool(self.vote_share)

    def at_client(self, blocks: Iterable[Block], level: NoiseLevel, random: SecureRandom) -> Tensor:
        """The clipped sum with a client's part of the noise. It may be of no blocks at all."""
        sums = (self._clipped(block, level.clip) for block in blocks)
        if (total := next(sums, None)) is None:
            total = torch.zeros(self.length, dtype=self.dtype)
        for more in sums:
            total += more
        if self.shares is None:
            return total
        if self.shares == 1:
            return self._noised(total, self.mechanism.sample(self.length, random), level)
        return self._noised(total, self.mechanism.share(self.length, self.shares, random), level)

    def at_server(self, total: Tensor, level: NoiseLevel, random: SecureRandom) -> Tensor:
        """The sum of the clients' parts, with the server's part of the noise."""
        if self.shares is not None:
            return total
        # Rounding before the noise can add a step to each coordinate of a contribution.
        sensitivity = 1 + self.grid * self.length ** (1 / self.mechanism.norm)
        return self._noised(total, sensitivity * self.mechanism.sample(self.length, random), level)

    def _clipped(self, block: Block, clip: float) -> Tensor:
        total, lengths = clipped_sum(block, clip, self.mechanism.norm)
        if not self.vote_share:
            return total
        votes = torch.where(lengths <= clip, 1, -1) * lengths.isfinite()
        return torch.cat([total, clip * votes.sum(0, keepdim=True)])

    def _noised(self, total: Tensor, noise: Tensor, level: NoiseLevel) -> Tensor:
        noised = self._scaled(noise.to(total.device, torch.float64), level).add_(total)
        if self.is_coarse:
            step = self._scaled(torch.full_like(noised, _COARSE_STEP), level)
            noised.div_(step).round_().mul_(step)
        return noised.to(total.dtype)

    def _scaled(self, noise: Tensor, level: NoiseLevel) -> Tensor:
        noise = noise * (level.multiplier * level.clip)
        if self.vote_share:
            noise[:-1] /= (1 - self.vote_share) ** (1 / self.mechanism.norm)
            noise[-1] /= self.vote_share ** (1 / self.mechanism.norm)
        return noise
