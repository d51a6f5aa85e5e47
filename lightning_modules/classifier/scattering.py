"""The wavelet scattering transform, which suits private training (Tramer and Boneh, 2021)."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from fediod.lightning_modules.classifier.deskew import deskew

_ANGLES = 8
_MAPS = 1 + 2 * _ANGLES + _ANGLES**2  # the image, its edges at two scales, and edges of edges
_MAPS_IN_A_GROUP = 3
_CELL = 4
_MARGIN = 2


class Scattering(nn.Module):
    """81 maps for each channel, at a quarter of the side, standardised for each image by itself."""

    fine: Tensor
    coarse: Tensor
    blur: Tensor
    half_blur: Tensor

    def __init__(self, channels: int, side: int, upright: bool) -> None:
        super().__init__()
        cells = math.ceil(side / _CELL)
        padded = cells * _CELL + 2 * _MARGIN
        self.upright, self.padding = upright, (_MARGIN, padded - side - _MARGIN) * 2
        self.count = channels * _MAPS * cells**2
        self.description = f"scattering {upright}"
        filters = {
            "fine": _morlet_spectra(padded, scale=1),
            "coarse": _morlet_spectra(padded, scale=2),
            "blur": _cell_averages(padded, cells, step=1),
            "half_blur": _cell_averages(padded, cells, step=2),
        }
        for name, values in filters.items():
            self.register_buffer(name, values, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        if self.upright:
            images = deskew(images)
        planes = F.pad(images, self.padding, "reflect").flatten(0, 1)[:, None]
        spectra = torch.fft.fft2(planes)
        fine = _modulus(spectra * self.fine)
        coarse = _modulus(_halve(spectra * self.coarse))
        second = _modulus(_halve(torch.fft.fft2(fine)[:, :, None] * self.coarse)).flatten(1, 2)
        maps = [self.blur @ part @ self.blur.T for part in (planes, fine)]
        maps += [self.half_blur @ part @ self.half_blur.T for part in (coarse, second)]
        groups = torch.cat(maps, dim=1).reshape(
            len(images), -1, _MAPS_IN_A_GROUP * len(self.blur) ** 2
        )
        return F.layer_norm(groups, groups.shape[2:], eps=1e-9).flatten(1)


def _morlet_spectra(side: int, scale: int) -> Tensor:
    """[angles, side, side]: a wave under a Gaussian that is longest along its crests."""
    offsets = torch.fft.fftfreq(side, 1 / side) / scale
    angles = torch.arange(_ANGLES)[:, None, None] * math.pi / _ANGLES
    across = offsets[:, None] * angles.cos() + offsets * angles.sin()
    along = offsets * angles.cos() - offsets[:, None] * angles.sin()
    envelope = torch.exp(-(across**2 + (along / 2) ** 2) / (2 * 0.8**2))
    envelope /= envelope.sum((1, 2), keepdim=True)
    wave = torch.exp(0.75j * math.pi * across)
    wave -= (envelope * wave).sum((1, 2), keepdim=True)  # so that a flat image gives zero
    return torch.fft.fft2(envelope * wave).real


def _cell_averages(side: int, cells: int, step: int) -> Tensor:
    """[cells, side / step]: Gaussian weights around each cell's centre, along one axis."""
    centres = _MARGIN + _CELL * torch.arange(cells) + (_CELL - 1) / 2
    distances = torch.arange(0, side, step) - centres[:, None]
    return (-(distances**2) / (2 * (0.4 * _CELL) ** 2)).softmax(1)


def _halve(spectra: Tensor) -> Tensor:
    """The spectra of every second row and column."""
    top, bottom = spectra.chunk(2, dim=-2)
    left, right = (top + bottom).chunk(2, dim=-1)
    return (left + right) / 4


def _modulus(spectra: Tensor) -> Tensor:
    signal = torch.fft.ifft2(spectra)
    return (signal.real**2 + signal.imag**2).sqrt()  # faster than abs, which guards overflow
