"""Where a fit's clients run: on this rank's devices, and on the other ranks if there are any."""

from collections.abc import Sequence
from contextlib import closing
from typing import Any

import torch
from lightning import LightningModule
from lightning.pytorch.plugins.environments import ClusterEnvironment

from fediod.federation.blueprint import Blueprint
from fediod.federation.workers.cores import core_workers
from fediod.federation.workers.jobs import Handler, Runner
from fediod.federation.workers.pool import Here, OnDevice, Pool, serve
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

    def open(self, blueprint: Blueprint, module: LightningModule) -> Handler:
        """At rank 0: start this rank's workers, and meet the other ranks."""
        self._pool = self._own_pool(blueprint)  # forks must hold no rank's connection
        self._ranks = self._greet(blueprint, module)
        return Pool([Here(self._pool), *self._ranks], blueprint.plan.work)

    def serve(self, blueprint: Blueprint, module: LightningModule) -> None:
        """At any other rank: run clients until the fit ends, and then take its result."""
        (channel,) = connect(self._environment)
        terms, sample, blueprint.earlier_releases, weights = unpack(channel.recv_bytes())
        if terms != _terms(blueprint):
            raise ValueError("This rank has other options, or another partition, than rank 0.")
        own = blueprint.sample()
        if len(own) != len(sample) or not own.allclose(sample, 0.01, 1e-4, equal_nan=True):
            raise ValueError(
                "This rank has other records than rank 0, so one could be trained on twice and "
                "charged once. Seed any random split, and give every rank the same files."
            )
        module.load_state_dict(weights)
        with closing(self._own_pool(blueprint)) as pool:
            serve(channel, pool)
        weights, spent = unpack(channel.recv_bytes())
        module.load_state_dict(weights)
        record_spend(module, spent)

    def close(self) -> None:
        if self._pool is not None:
            self._pool.close()
        self._pool = None

    def dismiss_ranks(self, blueprint: Blueprint, module: LightningModule) -> None:
        """At rank 0, after a good end. A resumed fit may have had no round left to meet them in."""
        for rank in self._ranks or self._greet(blueprint, module):
            rank.dismiss(pack((module.state_dict(), recorded_spend(module))))
        self._ranks = []

    def _own_pool(self, blueprint: Blueprint) -> Pool:
        """This rank's workers: one for each GPU, or else for each core."""

        def runner(device: torch.device) -> Runner:
            return Runner(blueprint.client_half(device), blueprint.intake)

        devices, plan = self.devices, blueprint.plan
        if len(devices) > 1 and devices[0].type != "cpu":
            return Pool([OnDevice(runner(device), device) for device in devices], plan.work)
        asked = blueprint.federation.workers or (len(devices) if len(devices) > 1 else None)
        clients = -(-plan.cohort_size // self._size)
        return Pool(core_workers(runner(devices[0]), asked, clients), plan.work)

    def _greet(self, blueprint: Blueprint, module: LightningModule) -> list[Rank]:
        """Each rank gets what it must agree with, and the weights that rounds don't carry."""
        channels = connect(self._environment)
        for channel in channels:
            agreed = (_terms(blueprint), blueprint.sample(), blueprint.earlier_releases)
            channel.send_bytes(pack((*agreed, module.state_dict())))
        return [Rank(channel) for channel in channels]


def _terms(blueprint: Blueprint) -> dict[str, Any]:
    """What must agree for every client to be charged for what it really does."""
    plan, federation = blueprint.plan, blueprint.federation
    privacy = vars(plan.privacy) | {"mechanism": plan.privacy.name, "_entry": None}
    schedule = (plan.partition, plan.rounds, plan.batch_size, plan.steps(0), plan.cohort_size)
    parts = ("algorithm", "aggregator", "encryption", "compression", "attack", "network", "seed")
    return {"privacy": privacy, "plan": schedule} | {p: repr(getattr(federation, p)) for p in parts}
