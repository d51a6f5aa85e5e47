"""A classifier's runs as plain numbers, tensors and torch layers."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

_RECIPES, _TENSORS = "recipes.json", "work.pt"
_EVALUATION_BATCH = 500


@dataclass(frozen=True)
class Recipe:
    """Federated averaging with plain SGD."""

    rounds: int
    cohort: int
    batch_size: int
    steps: int
    lr: float
    noised_unit: str  # record, client or none
    clip: float
    noise_multiplier: float


@dataclass(frozen=True)
class Work:
    network: nn.Module  # at its starting weights
    images: Tensor  # [clients, records, ...]
    labels: Tensor  # [clients, records]
    test_images: Tensor
    test_labels: Tensor

    def save(self, folder: Path) -> None:
        torch.save(vars(self), folder / _TENSORS)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Mapped, so that a peer's workers share one copy of the images."""
        return cls(**torch.load(folder / _TENSORS, mmap=True, weights_only=False))

    @torch.no_grad()
    def accuracy(self) -> float:
        self.network.eval()
        logits = [self.network(images) for images in self.test_images.split(_EVALUATION_BATCH)]
        return (torch.cat(logits).argmax(1) == self.test_labels).float().mean().item()


def save_recipes(folder: Path, recipes: list[Recipe]) -> None:
    (folder / _RECIPES).write_text(json.dumps([asdict(recipe) for recipe in recipes]))


def load_recipes(folder: Path, setting: dict[str, Any]) -> list[Recipe]:
    """One for each run, or for a trial only the first, cut short."""
    recipes = [Recipe(**recipe) for recipe in json.loads((folder / _RECIPES).read_text())]
    return [replace(recipes[0], rounds=setting["rounds"])] if "rounds" in setting else recipes
