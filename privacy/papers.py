"""The two papers' noise, to the letter. Neither is differentially private."""

import math

import torch
from torch import Tensor

from fediod.privacy.mechanism import UploadTransform
from fediod.privacy.secure_random import SecureRandom

_HISTOGRAM_BINS = 100


class PaperLaplace(UploadTransform):
    """Algorithm 2 of Zhang et al. (2024): Laplace noise of scale (max - min) / epsilon.

    The scale is read from the private weights, and a tensor's range doesn't bound how far one
    image can move the model.
    """

    name = "paper_laplace"

    def perturb(
        self, weights: Tensor, epsilon: float, delta: float, random: SecureRandom
    ) -> Tensor:
        noise = random.laplace(weights.numel()).view(weights.shape).to(weights)
        return weights + noise * (weights.max() - weights.min()) / epsilon


class PaperGaussian(UploadTransform):
    """Equations 4 and 5 of Chen et al.: sigma = sqrt(2 ln(1.25 / delta)) / epsilon.

    That sigma suits a sensitivity of 1, but nothing is clipped.
    """

    name = "paper_gaussian"

    def perturb(
        self, weights: Tensor, epsilon: float, delta: float, random: SecureRandom
    ) -> Tensor:
        noise = random.normal(weights.numel()).view(weights.shape).to(weights)
        return weights + noise * math.sqrt(2 * math.log(1.25 / delta)) / epsilon


def histogram_divergence(before: Tensor, after: Tensor) -> float:
    """KL(before || after) of the values' histograms: the first paper's measure of protection."""
    low, high = (float(bound) for bound in torch.cat([before, after]).aminmax())
    p, q = (
        torch.histc(values.double(), _HISTOGRAM_BINS, low, high) + 1 for values in (before, after)
    )
    return float((p / p.sum() * (p / q).log()).sum())
