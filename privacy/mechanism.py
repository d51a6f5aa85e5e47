"""The two things that the registry offers: sound mechanisms, and transforms with no guarantee."""

from abc import ABC, abstractmethod
from typing import ClassVar

from dp_accounting.pld.privacy_loss_distribution import PrivacyLossDistribution
from torch import Tensor

from fediod.privacy.secure_random import SecureRandom


class Mechanism(ABC):
    """Additive noise with a known cost. The framework clips, scales, samples and keeps accounts.

    Attributes:
        name: What ledgers and summaries call this distribution.
        norm: The p of the Lp norm in which one contribution is bounded.
    """

    name: ClassVar[str]
    norm: ClassVar[float]

    @abstractmethod
    def sample(self, count: int, random: SecureRandom) -> Tensor:
        """`count` noise values at scale 1, drawn from `random` and from nothing else."""

    @abstractmethod
    def privacy_loss(
        self, noise_multiplier: float, sampling_rate: float, resolution: float
    ) -> PrivacyLossDistribution:
        """A pessimistic privacy loss distribution of one release, on a grid of `resolution`.

        The release is a sum of contributions of norm at most 1, each included with chance
        `sampling_rate`, plus `noise_multiplier` times `sample`.
        """

    def share(self, count: int, parts: int, random: SecureRandom) -> Tensor:
        """Values of which `parts` independent draws add up to the law of `sample`.

        Distributed trust needs this, and is refused without it.
        """
        raise NotImplementedError

    @property
    def has_shares(self) -> bool:
        return type(self).share is not Mechanism.share


class UploadTransform(ABC):
    """A change to the weights that a client uploads. It gives no formal guarantee."""

    name: ClassVar[str]

    @abstractmethod
    def perturb(
        self, weights: Tensor, epsilon: float, delta: float, random: SecureRandom
    ) -> Tensor:
        """One weight tensor as it is uploaded. `epsilon` and `delta` are nominal."""


class NoPrivacy(UploadTransform):
    name = "none"

    def perturb(
        self, weights: Tensor, epsilon: float, delta: float, random: SecureRandom
    ) -> Tensor:
        return weights
