"""Simulated faulty clients, to measure the aggregators against."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.stats import norm
from torch import Tensor
from torch.utils.data import Dataset, TensorDataset

from fediod.federation.messages import Broadcast
from fediod.federation.plan import Plan, Stream, public_rng
from fediod.federation.tally import Clients, Tally


@dataclass(frozen=True, kw_only=True)
class Attack:
    """`fraction` of all the clients are faulty, for the whole run."""

    fraction: float = 0.2

    def __post_init__(self) -> None:
        if not 0 <= self.fraction < 1:
            raise ValueError(f"attack.fraction must be from 0 to below 1, not {self.fraction}.")

    def faulty(self, plan: Plan) -> frozenset[int]:
        order = public_rng(plan.seed, Stream.FAULTS).permutation(len(plan.sizes))
        count = math.floor(self.fraction * len(order) + 0.5)
        if self.fraction and not count:
            raise ValueError(f"attack.fraction={self.fraction} of {len(order)} clients is none.")
        return frozenset(order[:count].tolist())

    def forge(self, own: Tensor, honest: Tensor, rng: np.random.Generator) -> Tensor:
        """What the faulty send in place of `own` [f, size], knowing the `honest` [n - f, size]."""
        return own


@dataclass(frozen=True, kw_only=True)
class LabelFlip(Attack):
    """They train on label `classes - 1 - y` in place of `y`."""


@dataclass(frozen=True, kw_only=True)
class SignFlip(Attack):
    """They send minus `scale` times their update."""

    scale: float = 4.0

    def forge(self, own: Tensor, honest: Tensor, rng: np.random.Generator) -> Tensor:
        return -self.scale * own


@dataclass(frozen=True, kw_only=True)
class Noise(Attack):
    """They send normal noise, `scale` times as large as the honest updates."""

    scale: float = 20.0

    def forge(self, own: Tensor, honest: Tensor, rng: np.random.Generator) -> Tensor:
        noise = torch.from_numpy(rng.standard_normal(own.shape, np.float32)).to(own)
        return self.scale * honest.square().mean().sqrt() * noise


@dataclass(frozen=True, kw_only=True)
class Alie(Attack):
    """A Little Is Enough (Baruch et al., NeurIPS 2019): the honest mean less `z` deviations.

    Without a `z`, it is the paper's: the largest that a majority would still lie beyond.
    """

    z: float | None = 1.5

    def forge(self, own: Tensor, honest: Tensor, rng: np.random.Generator) -> Tensor:
        count = len(own) + len(honest)
        supporters = max(math.floor(count / 2 + 1) - len(own), 1)
        z = norm.ppf(max(1 - supporters / len(honest), 0.5)) if self.z is None else self.z
        return (honest.mean(0) - z * honest.std(0, correction=0)).expand_as(own)


@dataclass(frozen=True, kw_only=True)
class InnerProduct(Attack):
    """Inner product manipulation (Xie et al., UAI 2019): minus `scale` times the honest mean."""

    scale: float = 2.0

    def forge(self, own: Tensor, honest: Tensor, rng: np.random.Generator) -> Tensor:
        return (-self.scale * honest.mean(0)).expand_as(own)


@dataclass(frozen=True)
class WithFaults:
    """Clients of which some forge the first `size` values of their update: the parameters."""

    clients: Clients
    attack: Attack
    faulty: Collection[int]
    plan: Plan
    size: int

    def exchange(self, broadcast: Broadcast, cohort: Sequence[int]) -> Tally:
        tally = self.clients.exchange(broadcast, cohort)
        replies = sorted(tally.held, key=lambda reply: reply.client)
        is_faulty = torch.tensor([reply.client in self.faulty for reply in replies])
        if is_faulty.any():
            scales = torch.tensor([self.plan.scale(reply.client) for reply in replies])[:, None]
            updates = torch.stack([reply.plain.cpu() for reply in replies])
            alike = updates[:, : self.size] * scales
            own, honest = alike[is_faulty], alike if is_faulty.all() else alike[~is_faulty]
            rng = public_rng(self.plan.seed, Stream.FAULTS, broadcast.round_index)
            updates[is_faulty, : self.size] = (
                self.attack.forge(own, honest, rng) / scales[is_faulty]
            )
            tally.held = [replace(r, update=u) for r, u in zip(replies, updates, strict=True)]
        return tally

    def acknowledge(self, used: Collection[int], rejected: Collection[int]) -> None:
        self.clients.acknowledge(used, rejected)


def with_flipped_labels(dataset: Dataset, indices: NDArray, classes: int) -> Dataset:
    """A record's label is its second item. If that is a table of objects, its first column."""
    if type(dataset) is TensorDataset and dataset.tensors[1].dim() == 1:
        inputs, labels, *rest = dataset.tensors
        flipped = labels.clone()
        flipped[indices] = classes - 1 - labels[indices]
        return TensorDataset(inputs, flipped, *rest)
    return _Flipped(dataset, frozenset(indices.tolist()), classes)


@dataclass(frozen=True)
class _Flipped(Dataset[Any]):
    dataset: Dataset
    indices: Collection[int]
    classes: int

    def __len__(self) -> int:
        return len(self.dataset)  # type: ignore[arg-type]

    def __getitem__(self, index: int) -> Any:
        inputs, label, *rest = record = self.dataset[index]
        if index not in self.indices:
            return record
        if isinstance(label, Tensor) and label.dim() == 2:
            return inputs, torch.cat([self.classes - 1 - label[:, :1], label[:, 1:]], 1), *rest
        return inputs, self.classes - 1 - label, *rest
