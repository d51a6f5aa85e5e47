"""The Laplace mechanism."""

from dp_accounting.pld import privacy_loss_distribution as pld
from torch import Tensor

from fediod.privacy.mechanism import Mechanism
from fediod.privacy.secure_random import SecureRandom


class Laplace(Mechanism):
    """Laplace noise on sums clipped in L1 (Dwork et al., TCC 2006).

    One dimension is the worst case. A shift spread over coordinates is a chain of shifts of one
    coordinate each, and chained trade-off curves of one log-concave noise give the curve of the
    summed shift.
    """

    name = "laplace"
    norm = 1

    def sample(self, count: int, random: SecureRandom) -> Tensor:
        return random.laplace(count)

    def privacy_loss(
        self, noise_multiplier: float, sampling_rate: float, resolution: float
    ) -> pld.PrivacyLossDistribution:
        return pld.from_laplace_mechanism(
            noise_multiplier, sampling_prob=sampling_rate, value_discretization_interval=resolution
        )
