"""What a federation is compared with: its data in one place, in lockstep, or one share alone."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch.utils.data import Dataset

from fediod.datamodules.partition import Shares
from fediod.federation.shards import Partition


@dataclass(frozen=True)
class FirstShare:
    partition: Partition
    of: int

    def __call__(self, data: Dataset, _: int, rng: np.random.Generator) -> Sequence[NDArray]:
        return self.partition(data, self.of, rng)[:1]


def baseline_options(name: str | None, options: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments of `FederatedStrategy` that the baseline changes."""
    clients, steps, privacy = options["clients"], options["local_steps"], options["privacy"]
    # A single party has nobody to send to, to hide from or to defend against.
    single = dict.fromkeys(("aggregator", "compression", "attack", "network"))
    single |= {"clients": 1, "encryption": "none", "privacy": replace(privacy, trust="local")}
    if name is None:
        return {}
    if name == "centralised":
        return single | {"local_steps": steps and steps * clients, "partition": None}
    if name == "alone":
        partition = options["partition"] or Shares([1] * clients)
        return single | {"partition": FirstShare(partition, clients)}
    if name != "data_parallel":
        raise ValueError("federation.baseline is centralised, data_parallel, alone or null.")
    if privacy.per_client:
        raise ValueError(
            "data_parallel spreads each client's records over all the workers, so it can't protect "
            "a client. Set privacy.unit=record."
        )
    return {"local_steps": 1, "partition": None}
