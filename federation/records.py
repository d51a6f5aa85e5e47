"""A training loader, taken apart so that clients can draw their own batches from it."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import (
    ConcatDataset,
    DataLoader,
    Dataset,
    RandomSampler,
    SequentialSampler,
    Subset,
    SubsetRandomSampler,
    TensorDataset,
    default_collate,
)

from fediod.federation.plan import Plan, Stream, public_rng
from fediod.federation.seeding import seed_globals, seeded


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

    @cached_property
    def _columns(self) -> tuple[Sequence[Tensor], NDArray | None] | None:
        """Tensors that a batch can be cut from in one step, and which of their rows are ours."""
        dataset: Any = self.dataset
        rows = None
        if type(dataset) is Subset:  # a subclass, here and below, may read otherwise
            dataset, rows = dataset.dataset, np.asarray(dataset.indices)
        plain = type(dataset) is TensorDataset and self.collate is default_collate
        return (dataset.tensors, rows) if plain else None

    def fetch(self, indices: NDArray, seeds: Sequence[int]) -> Any:
        """A batch. It leaves the global generators seeded by the last of `seeds`.

        Each record is read under its own seed. With one shared stream, a record's presence would
        change how the next one is augmented.
        """
        if self._columns is not None:
            seed_globals(seeds[-1])
            return self._cut(indices)
        examples = []
        for index, seed in zip(indices.tolist(), seeds, strict=True):
            with seeded(seed):
                examples.append(self.dataset[index])
        return self.collate(examples)

    def batches(self, shard: NDArray, plan: Plan, client: int, round_index: int) -> Iterator[Any]:
        """A turn's batches, for ordinary training. Each turn carries on through the epochs."""
        turn = public_rng(plan.seed, Stream.TRAINING, round_index, client)
        seed_globals(int(turn.integers(2**32)))
        return (self._read(batch, turn) for batch in self._order(shard, plan, client, round_index))

    def _order(self, shard: NDArray, plan: Plan, client: int, turn: int) -> Iterator[NDArray]:
        steps, order = plan.steps(client), None
        for step in range(turn * steps, (turn + 1) * steps):
            epoch, position = divmod(step, plan.batches_per_epoch(client))
            if order is None or position == 0:
                rng = public_rng(plan.seed, Stream.ORDER, client, epoch)
                order = rng.permutation(shard) if self.shuffle else shard
            yield order[position * self.batch_size : (position + 1) * self.batch_size]

    def _read(self, indices: NDArray, turn: np.random.Generator) -> Any:
        if self._columns is not None:
            return self._cut(indices)
        with seeded(int(turn.integers(2**32))):
            return self.collate([self.dataset[index] for index in indices.tolist()])

    def _cut(self, indices: NDArray) -> list[Tensor]:
        assert self._columns is not None
        columns, rows = self._columns
        chosen = torch.from_numpy(indices if rows is None else rows[indices]).long()
        return [column.index_select(0, chosen.to(column.device)) for column in columns]


def _origin(dataset: Dataset, index: int) -> tuple[int, int]:
    """The underlying data set's identity, and the index in it."""
    if isinstance(dataset, Subset):
        return _origin(dataset.dataset, int(dataset.indices[index]))
    if isinstance(dataset, ConcatDataset):
        part = bisect_right(dataset.cumulative_sizes, index)
        return _origin(dataset.datasets[part], index - [0, *dataset.cumulative_sizes][part])
    return id(dataset), index
