"""Fixed features: a function of one image at a time that never trains."""

import hashlib
from typing import Any, Self

import torch
from torch import Tensor, nn

from fediod.lightning_modules.classifier.backbone import Backbone
from fediod.lightning_modules.classifier.scattering import Scattering

_REVISION = 1  # raise it when features change but their description and weights don't
_CHUNK = 16  # images whose activations fit the CPU's cache


class FixedFeatures:
    """Images [n, channels, side, side] from 0 to 1, to features [n, count].

    It is no `nn.Module`, so its owner's parameters and checkpoints leave it out, and copies of its
    owner share it. A round then costs the same whatever the backbone's size.
    """

    def __init__(self, extractor: Backbone | Scattering) -> None:
        self._extractor = extractor.eval().requires_grad_(False)
        self.count = extractor.count

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        extractor: nn.Module = self._extractor.to(images.device)
        with torch.autocast(images.device.type, enabled=False):
            return torch.cat([extractor(chunk) for chunk in images.float().split(_CHUNK)])

    def fingerprint(self) -> str:
        """Equal for two extractors only if they compute the same features."""
        digest = hashlib.sha256(f"{_REVISION} {self._extractor.description}".encode())
        for tensor in self.state_dict().values():
            digest.update(tensor.cpu().float().numpy().tobytes())
        return digest.hexdigest()

    def state_dict(self) -> dict[str, Tensor]:
        return self._extractor.state_dict()
