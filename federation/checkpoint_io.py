"""Checkpoints that survive a crash in mid-write, and that run no code when they load."""

import io
from collections.abc import Mapping
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from boltons.fileutils import atomic_save
from lightning.pytorch.plugins import TorchCheckpointIO

from fediod.privacy.guarantee import Guarantee
from fediod.privacy.provenance import UNKNOWN


class AtomicCheckpointIO(TorchCheckpointIO):
    """Lightning's own writes to the system's temporary folder, then may have to copy it over."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: str | Path, storage_options: Any = None
    ) -> None:
        content = io.BytesIO()  # torch.save reports a full disk as a RuntimeError with no cause
        torch.save(checkpoint, content)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with atomic_save(str(path), overwrite_part=True) as file:
            file.write(content.getbuffer())

    def load_checkpoint(
        self, path: str | Path, map_location: Any = "cpu", weights_only: bool | None = None
    ) -> dict[str, Any]:
        try:
            return super().load_checkpoint(path, map_location, weights_only is not False)
        except (UnpicklingError, RuntimeError, EOFError) as error:
            raise ValueError(f"{path} is damaged, or holds more than tensors and data.") from error


def checkpoint_spend(checkpoint: Mapping[str, Any]) -> Guarantee | None:
    """What the weights in a checkpoint have spent; None if they are public."""
    if "privacy_spent" not in checkpoint:
        return UNKNOWN
    return checkpoint["privacy_spent"] and Guarantee.from_dict(checkpoint["privacy_spent"])
