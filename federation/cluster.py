"""Where a fit's clients run: on this rank's devices, and on the other ranks if there are any."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.plugins.environments import ClusterEnvironment

from fediod.federation.sites import Sites
from fediod.federation.workers.jobs import Handler
from fediod.federation.workers.pool import Here, Pool, serve
from fediod.federation.workers.ranks import Rank, connect
from fediod.federation.workers.wire import pack, unpack
from fediod.privacy.provenance import record_spend, recorded_spend


class Cluster:
    def __init__(self, environment: ClusterEnvironment, devices: Sequence[torch.device]) -> None:
        self._environment, self._size = environment, environment.world_size()
        # A launcher starts a rank for each device, as it does for Lightning's own strategies.
        own = devices[environment.local_rank() % len(devices)]
        self.devices = [own] if self._size > 1 else list(devices)
        self.is_server = environment.global_rank() == 0
        self._pool: Pool | None = None
        self._ranks: list[Rank] = []

    def open(self, sites: Sites, module: LightningModule) -> Handler:
        """At rank 0: start the workers, and give the other ranks the weights that never travel."""
        self._pool = sites.pool(self.devices, self._size)  # forks must hold no rank's connection
        for channel in connect(self._environment):
            start = (_terms(sites), sites.earlier_releases, module.state_dict())
            channel.send_bytes(pack(start))
            self._ranks.append(Rank(channel))
        return Pool([Here(self._pool), *self._ranks], sites.plan.work)

    def serve(self, sites: Sites, module: LightningModule) -> None:
        """At any other rank: run clients until the fit ends, and then take its result."""
        (channel,) = connect(self._environment)
        terms, sites.earlier_releases, weights = unpack(channel.recv_bytes())
        if terms != _terms(sites):
            raise ValueError("This rank has other data or options than rank 0.")
        module.load_state_dict(weights)
        with closing(sites.pool(self.devices, self._size)) as pool:
            serve(channel, pool)
        weights, spent = unpack(channel.recv_bytes())
        module.load_state_dict(weights)
        record_spend(module, spent)

    def close(self, result: LightningModule | None) -> None:
        """Stop the workers. `result` is None if the fit has failed."""
        if self._pool is not None:
            self._pool.close()
        if result is not None:
            for rank in self._ranks:
                rank.dismiss(pack((result.state_dict(), recorded_spend(result))))
        self._pool, self._ranks = None, []


def _terms(sites: Sites) -> dict[str, Any]:
    """What must agree for every client to be charged for what it really does."""
    plan, federation = sites.plan, sites.federation
    privacy = vars(plan.privacy) | {"mechanism": plan.privacy.name, "_entry": None}
    schedule = (plan.partition, plan.rounds, plan.batch_size, plan.steps(0), plan.cohort_size)
    parts = ("algorithm", "aggregator", "encryption", "compression", "attack", "network", "seed")
    return {"privacy": privacy, "plan": schedule} | {p: repr(getattr(federation, p)) for p in parts}
