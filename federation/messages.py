"""All that the server half and the client half share: tensors and plain data."""

from dataclasses import dataclass

from torch import Tensor

from fediod.privacy.encryption import Ciphertext, PublicKey
from fediod.privacy.schedules import NoiseLevel


@dataclass(frozen=True)
class Broadcast:
    round_index: int
    weights: dict[str, Tensor]  # the tensors of the layout
    metrics: dict[str, float]  # the server's latest, for schedulers that watch one
    level: NoiseLevel
    public_key: PublicKey | None


@dataclass(frozen=True)
class Reply:
    """`update` is flat, in the order of the layout, and points downhill.

    It is a change of the weights or, with one per-record step a round, minus the sum of the
    clipped gradients. An adaptive clip's vote follows it. Encrypted, it is already weighted, and
    in units of the clip.
    """

    client: int
    update: Tensor | Ciphertext
    metrics: dict[str, float]  # empty under a guarantee, and under encryption
