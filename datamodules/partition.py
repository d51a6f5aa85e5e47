"""Ways to deal a data set out to clients: `(dataset, clients, rng) -> indices of each client`."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Dataset, Subset

PAPER_SHARES = {1: (1,), 2: (4, 6), 3: (2, 3, 5), 4: (1, 2, 3, 4), 5: (1, 1, 2, 2, 4)}


@dataclass(frozen=True)
class Shares:
    """IID, with sizes in the given proportions; by default those of Zhang et al. (2024)."""

    shares: Sequence[float] | None = None

    def __call__(self, dataset: Dataset, clients: int, rng: np.random.Generator) -> list[NDArray]:
        shares = PAPER_SHARES.get(clients) if self.shares is None else self.shares
        if shares is None:
            raise ValueError(f"The paper gives shares for 1 to 5 clients, not for {clients}.")
        if len(shares) != clients or not all(0 < share < np.inf for share in shares):
            raise ValueError(f"{clients} clients need as many positive shares, not {list(shares)}.")
        return _deal(rng.permutation(len(dataset)), np.array(shares))  # type: ignore[arg-type]


@dataclass(frozen=True)
class Dirichlet:
    """Each label is dealt in proportions from Dirichlet(alpha): the lower, the more skewed."""

    alpha: float = 0.5

    def __call__(self, dataset: Dataset, clients: int, rng: np.random.Generator) -> list[NDArray]:
        if not 0 < self.alpha < np.inf:
            raise ValueError(f"Dirichlet's alpha must be above 0, not {self.alpha}.")
        labels, order = labels_of(dataset), rng.permutation(len(dataset))  # type: ignore[arg-type]
        first, rest = order[:clients], order[clients:]  # one each, so that no client is empty
        hands = [
            _deal(rest[labels[rest] == label], rng.dirichlet(np.full(clients, self.alpha)))
            for label in np.unique(labels)
        ]
        return [np.concatenate(cards) for cards in zip(first[:, None], *hands, strict=True)]


@dataclass(frozen=True)
class LabelShards:
    """Records sorted by label, cut into equal shards and dealt at random (McMahan et al., 2017)."""

    per_client: int = 2

    def __call__(self, dataset: Dataset, clients: int, rng: np.random.Generator) -> list[NDArray]:
        labels = labels_of(dataset)
        if not clients <= (count := clients * self.per_client) <= len(labels):
            raise ValueError(
                f"With {len(labels)} records and {clients} clients, shards_per_client must be from "
                f"1 to {len(labels) // clients}, not {self.per_client}."
            )
        shards = np.array_split(np.lexsort((rng.random(len(labels)), labels)), count)
        hands = rng.permutation(count).reshape(clients, self.per_client)
        return [np.concatenate([shards[shard] for shard in hand]) for hand in hands]


@dataclass(frozen=True)
class Natural:
    """Each site is a client: the data set's `owners` gives the site of each record.

    With fewer clients than sites, whole sites are dealt out in turn.
    """

    def __call__(self, dataset: Dataset, clients: int, rng: np.random.Generator) -> list[NDArray]:
        sites, owners = np.unique(owners_of(dataset), return_inverse=True)
        if clients > len(sites):
            raise ValueError(
                f"The data has {len(sites)} sites, too few for {clients} clients. Set "
                f"federation.clients={len(sites)}, or mix the sites with federation.partition=iid."
            )
        return [np.flatnonzero(owners % clients == client) for client in range(clients)]


def owners_of(dataset: Dataset) -> NDArray:
    if isinstance(dataset, Subset):
        return owners_of(dataset.dataset)[dataset.indices]
    if (owners := getattr(dataset, "owners", None)) is None:
        raise ValueError("The natural partition needs data with sites, such as one folder a site.")
    return np.asarray(owners)


def _deal(indices: NDArray, shares: NDArray) -> list[NDArray]:
    cuts = np.cumsum(shares[:-1]) / shares.sum() * len(indices)
    return np.split(indices, cuts.round().astype(int))


def labels_of(dataset: Dataset) -> NDArray:
    """`targets`, as torchvision's data sets have, or else the second item of each record."""
    if isinstance(dataset, Subset):
        return labels_of(dataset.dataset)[dataset.indices]
    if hasattr(dataset, "targets"):
        return np.asarray(dataset.targets)
    try:
        return np.array([int(dataset[index][1]) for index in range(len(dataset))])  # type: ignore[arg-type]
    except (TypeError, ValueError, LookupError, RuntimeError) as error:
        raise ValueError(
            f"The records have no class as their second item ({error}). Give the data set "
            "`targets`, with one class for each record."
        ) from error
