"""All that the server half and the client half share: tensors and plain data."""

from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from fediod.privacy.encryption import Ciphertext, PublicKey
from fediod.privacy.schedules import NoiseLevel


@dataclass(frozen=True)
class Broadcast:
    round_index: int
    weights: dict[str, Tensor]  # the tensors of the layout
    metrics: dict[str, float]  # the server's latest, for schedulers that watch one
    level: NoiseLevel
    control: Tensor | None  # SCAFFOLD's variate
    public_key: PublicKey | None

    @cached_property
    def nbytes(self) -> int:
        return sum(t.nbytes for t in (*self.weights.values(), self.control) if t is not None)


@dataclass(frozen=True)
class Compressed:
    parameters: bytes
    rest: Tensor  # lossy running statistics could turn a variance negative

    @property
    def nbytes(self) -> int:
        return len(self.parameters) + self.rest.nbytes


@dataclass(frozen=True)
class Reply:
    """`update` is flat, in the order of the layout, and points downhill.

    It is a change of the weights or, with one per-record step a round, minus the sum of the
    clipped gradients. An adaptive clip's vote follows it, and then the change of SCAFFOLD's
    variate. Encrypted, it is already weighted, and in units of the clip.
    """

    client: int
    update: Tensor | Compressed | Ciphertext
    metrics: dict[str, float]  # empty under a guarantee, and under encryption

    @property
    def summand(self) -> Tensor | Ciphertext:
        assert not isinstance(self.update, Compressed), "the intake decodes it"
        return self.update

    @property
    def plain(self) -> Tensor:
        assert isinstance(self.update, Tensor), "what reads updates is refused under encryption"
        return self.update
