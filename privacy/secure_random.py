"""Randomness that an observer can't predict."""

import hashlib
import secrets

import numpy as np
import torch
from cryptography.hazmat.primitives.ciphers import Cipher, algorithms, modes
from torch import Tensor

_MANTISSA_BITS = 52


class SecureRandom:
    """An AES-256 counter stream, keyed by the operating system.

    With a `seed`, the key is derived from it and from the `stream` labels instead. That is
    repeatable, and so is no secret from anyone who knows the seed.
    """

    def __init__(self, seed: int | None = None, stream: tuple[int, ...] = ()) -> None:
        if seed is None:
            key = secrets.token_bytes(32)
        else:
            key = hashlib.sha256(repr((seed, *stream)).encode()).digest()
        self._keystream = Cipher(algorithms.AES(key), modes.CTR(bytes(16))).encryptor()

    def integers(self, count: int, bits: int) -> Tensor:
        """Uniform on [0, 2**bits), for at most 63 bits."""
        words = np.frombuffer(self._keystream.update(bytes(8 * count)), "<u8")
        return torch.from_numpy((words >> (64 - bits)).view(np.int64))

    def uniform(self, count: int) -> Tensor:
        """Float64, symmetric about one half and never 0 or 1, so inverse CDFs stay finite."""
        return self.integers(count, _MANTISSA_BITS).double().add_(0.5).mul_(2.0**-_MANTISSA_BITS)

    def normal(self, count: int) -> Tensor:
        return self._signed(count).erfinv_().mul_(2**0.5)

    def laplace(self, count: int) -> Tensor:
        signed = self._signed(count)
        return -signed.sign() * torch.log1p(-signed.abs())

    def poisson_sample(self, population: int, rate: float) -> list[int]:
        """The indices that come up when each is drawn independently with chance `rate`."""
        return (self.uniform(population) < rate).nonzero()[:, 0].tolist()

    def _signed(self, count: int) -> Tensor:
        return self.uniform(count).mul_(2).sub_(1)
