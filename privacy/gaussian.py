"""The Gaussian mechanism."""

from dp_accounting.pld import privacy_loss_distribution as pld
from torch import Tensor

from fediod.privacy.mechanism import Mechanism
from fediod.privacy.secure_random import SecureRandom


class Gaussian(Mechanism):
    """Normal noise on sums clipped in L2: per record, DP-SGD (Abadi et al., CCS 2016)."""

    name = "gaussian"
    norm = 2

    def sample(self, count: int, random: SecureRandom) -> Tensor:
        return random.normal(count)

    def share(self, count: int, parts: int, random: SecureRandom) -> Tensor:
        return self.sample(count, random) / parts**0.5

    def privacy_loss(
        self, noise_multiplier: float, sampling_rate: float, resolution: float
    ) -> pld.PrivacyLossDistribution:
        return pld.from_gaussian_mechanism(
            noise_multiplier, sampling_prob=sampling_rate, value_discretization_interval=resolution
        )
