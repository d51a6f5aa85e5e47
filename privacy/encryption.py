"""Sums under CKKS encryption (Cheon et al., ASIACRYPT 2017), through TenSEAL.

Clients encrypt with a public key, the server adds ciphertexts, and a key holder decrypts the sum.
Values are rounded to a grid far coarser than the scheme's error, so the rounded sum is exact. An
approximate one would let the server, which has the ciphertext, solve for the secret key (Li and
Micciancio, EUROCRYPT 2021).
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, lru_cache
from types import ModuleType
from typing import Any, Self

import torch
from torch import Tensor

GRID = 2.0**-20
MOST_SUMMANDS = 3000  # the scheme's error then reaches half of what rounding removes
LARGEST_SUM = 2.0**18  # sums wrap around at twice this
_RING = 4096
_MODULI = [60, 49]  # 109 bits, the most that gives 128-bit security in this ring
_SCALE = 2.0**40
_CHUNK = _RING // 2 - 1  # the last slot counts the summands


@dataclass(frozen=True)
class Ciphertext:
    """A vector in serialised chunks. Adding two needs no key."""

    chunks: tuple[bytes, ...]

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.chunks))

    def holds(self, length: int) -> bool:
        """Whether it has that many values."""
        sizes = [min(_CHUNK, length - start) + 1 for start in range(0, length, _CHUNK)]
        context, load = _keyless_context(), _tenseal().ckks_vector_from
        try:
            return sizes == [load(context, chunk).size() for chunk in self.chunks]
        except (ValueError, RuntimeError):
            return False

    def __add__(self, other: Self) -> Self:
        context, load = _keyless_context(), _tenseal().ckks_vector_from
        pairs = zip(self.chunks, other.chunks, strict=True)
        return type(self)(
            tuple((load(context, a) + load(context, b)).serialize() for a, b in pairs)
        )


@dataclass(frozen=True)
class PublicKey:
    serialised: bytes
    summands: int  # the most ciphertexts that will be added up

    def encrypt(self, values: Tensor) -> Ciphertext:
        limit = LARGEST_SUM / self.summands
        if not values.abs().max() <= limit:
            raise ValueError(
                f"An update exceeds {limit:g} or isn't finite, so the encrypted sum of "
                f"{self.summands} could overflow. Lower the learning rate, or the noise."
            )
        context, pack = _context_loader(os.getpid())(self.serialised), _tenseal().ckks_vector
        chunks = _to_grid(values.double()).split(_CHUNK)
        return Ciphertext(tuple(pack(context, [*c.tolist(), 1.0]).serialize() for c in chunks))


class KeyHolder:
    """A party apart from the server. It decrypts one sum a round, of `quorum` updates or more.

    That catches a server's mistakes, not its malice: anyone with the public key can pad a sum.
    """

    def __init__(self, quorum: int, summands: int) -> None:
        self._context, self._quorum = _new_context(), quorum
        self._last_round = -1
        serialised = self._context.serialize(save_secret_key=False, save_relin_keys=False)
        self.public_key = PublicKey(serialised, summands)

    def decrypt_sum(self, total: Ciphertext, round_index: int) -> Tensor:
        if round_index <= self._last_round:
            raise PermissionError("The key holder has already decrypted this round's sum.")
        load = _tenseal().ckks_vector_from
        chunks = [
            _to_grid(torch.tensor(load(self._context, chunk).decrypt(), dtype=torch.float64))
            for chunk in total.chunks
        ]
        if min(chunk[-1] for chunk in chunks) < self._quorum:
            raise PermissionError(f"The key holder decrypts only sums of {self._quorum} or more.")
        self._last_round = round_index
        return torch.cat([chunk[:-1] for chunk in chunks])


def _to_grid(values: Tensor) -> Tensor:
    return (values / GRID).round() * GRID


def _new_context() -> Any:
    tenseal = _tenseal()
    # With more threads, TenSEAL would wait for them in vain in a forked worker.
    context = tenseal.context(tenseal.SCHEME_TYPE.CKKS, _RING, -1, _MODULI, n_threads=1)
    context.global_scale = _SCALE
    return context


@cache
def _keyless_context() -> Any:
    context = _new_context()
    context.make_context_public()
    return context


@cache
def _context_loader(process: int) -> Callable[[bytes], Any]:
    """One for each process: a fork that dropped its parent's context would wait for its thread."""
    return lru_cache(maxsize=1)(lambda key: _tenseal().context_from(key, n_threads=1))


def _tenseal() -> ModuleType:
    try:
        import tenseal
    except ImportError as error:
        raise ImportError("encryption=ckks needs fediod's `ckks` extra.") from error
    return tenseal
