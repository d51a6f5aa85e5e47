"""A privacy mechanism in a package of its own."""

import math

from dp_accounting.pld import privacy_loss_distribution as pld
from dp_accounting.pld.common import DifferentialPrivacyParameters
from torch import Tensor

import fediod


class Logistic(fediod.Mechanism):
    """Logistic noise on sums clipped in L1.

    Its log-density changes by at most 1 for each unit of shift, so a release at noise multiplier z
    has pure epsilon 1 / z. Sampling at rate q lowers that to log(1 + q (exp(1 / z) - 1)).
    """

    name = "logistic"
    norm = 1

    def sample(self, count: int, random: fediod.SecureRandom) -> Tensor:
        return random.uniform(count).logit()

    def privacy_loss(
        self, noise_multiplier: float, sampling_rate: float, resolution: float
    ) -> pld.PrivacyLossDistribution:
        epsilon = math.log1p(sampling_rate * math.expm1(1 / noise_multiplier))
        return pld.from_privacy_parameters(DifferentialPrivacyParameters(epsilon), resolution)
