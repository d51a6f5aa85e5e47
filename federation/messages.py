"""All that the server half and the client half share: tensors and plain data."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor


@dataclass(frozen=True)
class Broadcast:
    round_index: int
    weights: dict[str, Tensor]  # the tensors of the layout
    metrics: dict[str, float]  # the server's latest, for schedulers that watch one


@dataclass(frozen=True)
class Reply:
    client: int
    update: Tensor  # flat, in the order of the layout
    metrics: dict[str, float]  # empty under a guarantee


class Clients(Protocol):
    """A way of running clients. It holds no privacy logic."""

    def exchange(self, broadcast: Broadcast, cohort: Sequence[int]) -> Iterator[Reply]: ...
