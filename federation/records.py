"""A training loader, taken apart so that clients can draw their own batches from it."""

import random
from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    Dataset,
    RandomSampler,
    SequentialSampler,
    Subset,
    SubsetRandomSampler,
)

from fediod.federation.plan import Plan, Stream, public_rng

Partition = Callable[[Dataset, int, np.random.Generator], Sequence[NDArray]]


@dataclass(frozen=True)
class Records:
    dataset: Dataset
    collate: Callable[[list[Any]], Any]
    batch_size: int
    shuffle: bool
    drop_last: bool

    @classmethod
    def from_loader(cls, loader: object) -> Self:
        samplers = (SequentialSampler, RandomSampler, SubsetRandomSampler)
        if not (
            isinstance(loader, DataLoader)
            and loader.batch_size is not None
            and type(loader.sampler) in samplers
        ):
            raise ValueError(
                "Federated training splits a data set by index and draws its own batches. It needs "
                "a DataLoader over a map-style data set, with a batch_size and no custom sampler."
            )
        dataset, sampler = loader.dataset, loader.sampler
        if isinstance(sampler, SubsetRandomSampler):
            dataset = Subset(dataset, sampler.indices)
        shuffle = not isinstance(sampler, SequentialSampler)
        return cls(dataset, loader.collate_fn, loader.batch_size, shuffle, loader.drop_last)

    def __len__(self) -> int:
        return len(self.dataset)  # type: ignore[arg-type]

    def check_distinct(self) -> None:
        """A record that stands twice would move a clipped sum twice as far."""
        if isinstance(self.dataset, Subset | ConcatDataset):
            origins = {_origin(self.dataset, index) for index in range(len(self))}
            if len(origins) < len(self):
                raise ValueError(
                    "The training data repeats records, which would multiply their epsilon. "
                    "Weight their loss instead."
                )

    def split(self, clients: int, partition: Partition | None, seed: int) -> Sequence[NDArray]:
        """The sorted indices of each client; equal random shares unless `partition` is given."""
        if clients > len(self):
            raise ValueError(f"{len(self)} training records are too few for {clients} clients.")
        rng = public_rng(seed, Stream.PARTITION)
        if partition is None:
            shards: Sequence[NDArray] = np.array_split(rng.permutation(len(self)), clients)
        else:
            shards = partition(self.dataset, clients, rng)
        if len(shards) != clients or not all(len(shard) for shard in shards):
            raise ValueError(f"The partition must give each of {clients} clients some records.")
        dealt = np.concatenate(shards)
        if dealt.min() < 0 or len(np.unique(dealt)) < len(dealt):
            raise ValueError("The partition must deal each index once at most, and none below 0.")
        return [np.sort(shard) for shard in shards]

    def batches(self, shard: NDArray, plan: Plan, client: int, round_index: int) -> Iterator[Any]:
        """A turn's batches. Each turn carries on through the client's epochs."""
        steps, order = plan.steps(client), None
        for step in range(round_index * steps, (round_index + 1) * steps):
            epoch, position = divmod(step, plan.batches_per_epoch(client))
            if order is None or position == 0:
                rng = public_rng(plan.seed, Stream.ORDER, client, epoch)
                order = rng.permutation(shard) if self.shuffle else shard
            indices = order[position * self.batch_size : (position + 1) * self.batch_size]
            yield self.collate([self.dataset[index] for index in indices.tolist()])


def _origin(dataset: Dataset, index: int) -> tuple[int, int]:
    """The underlying data set's identity, and the index in it."""
    if isinstance(dataset, Subset):
        return _origin(dataset.dataset, int(dataset.indices[index]))
    if isinstance(dataset, ConcatDataset):
        part = bisect_right(dataset.cumulative_sizes, index)
        return _origin(dataset.datasets[part], index - [0, *dataset.cumulative_sizes][part])
    return id(dataset), index


def seed_globals(seed: int) -> None:
    """Seed the generators that augmentation and dropout use, from 32 bits."""
    random.seed(seed)
    np.random.seed(seed)
    torch.default_generator.manual_seed(seed)
    if torch.cuda.is_initialized():
        torch.cuda.manual_seed_all(seed)
