"""Which client holds which records."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, is_dataclass

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Dataset

from fediod.federation.plan import Stream, public_rng

Partition = Callable[[Dataset, int, np.random.Generator], Sequence[NDArray]]


@dataclass(frozen=True)
class Separate:
    """Real sites: each has a data set of its own, and trains on all of it."""

    sizes: tuple[int, ...]
    digest: str = ""

    def __getitem__(self, client: int) -> NDArray:
        return np.arange(self.sizes[client])


class Shards:
    """The sorted indices of each client, in one array. Equal random shares by default."""

    def __init__(self, data: Dataset, clients: int, partition: Partition | None, seed: int) -> None:
        count, rng = len(data), public_rng(seed, Stream.PARTITION)  # type: ignore[arg-type]
        if clients > count:
            raise ValueError(f"{count} training records are too few for {clients} clients.")
        if partition is None:
            dealt = rng.permutation(count)
            sizes = count // clients + (np.arange(clients) < count % clients)
        else:
            hands = partition(data, clients, rng)
            if len(hands) != clients or not all(len(hand) for hand in hands):
                raise ValueError(f"The partition must give each of {clients} clients some records.")
            dealt, sizes = np.concatenate(hands), np.array([len(hand) for hand in hands])
        if dealt.min() < 0 or len(np.unique(dealt)) < len(dealt):
            raise ValueError("The partition must deal each index once at most, and none below 0.")
        self._indices = dealt[np.lexsort((dealt, np.arange(clients).repeat(sizes)))].astype("<i8")
        self._bounds = np.concatenate([[0], sizes.cumsum()]).astype("<i8")
        self.sizes: tuple[int, ...] = tuple(sizes.tolist())
        # Not of the indices: a deal by label would give away the labels to whoever tries them.
        rule = repr(partition) if is_dataclass(partition) else getattr(partition, "__name__", "")
        self.digest = hashlib.sha256(repr((self.sizes, seed, rule)).encode()).hexdigest()[:16]

    def __getitem__(self, client: int) -> NDArray:
        return self._indices[self._bounds[client] : self._bounds[client + 1]]


# Either gives a client's indices in the data set of the process that runs it.
Holdings = Shards | Separate
