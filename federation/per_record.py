"""DP-SGD. Replicas and optimisers here see noised sums only, so they are safe to share."""

import warnings
from collections.abc import Iterator, Sequence

import torch
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor
from torch.utils.data import Dataset

from fediod.federation.batch_norm import fix_statistics
from fediod.federation.client import Client, ClientHalf, Upload, Workbench
from fediod.federation.messages import Broadcast
from fediod.federation.record_gradients import Guarded, choose_gradients
from fediod.federation.replica import DATA_HOOKS
from fediod.federation.seeding import isolated_globals, seed_globals
from fediod.privacy.noised_sum import NoisedSum
from fediod.privacy.secure_random import SecureRandom


class PerRecord(ClientHalf):
    def __init__(
        self, bench: Workbench, release: NoisedSum, public: Dataset | None, *, guarded: bool
    ) -> None:
        super().__init__(bench)
        self._release = release
        fix_statistics(bench.replica.module)
        if skipped := [hook for hook in DATA_HOOKS if is_overridden(hook, bench.replica.module)]:
            warnings.warn(
                f"Per-record privacy doesn't call {', '.join(skipped)}: those hooks could write "
                "un-noised data into the weights. on_before_optimizer_step is called.",
                stacklevel=1,
            )
        with isolated_globals():
            self._gradients = (
                Guarded(bench.replica)
                if guarded
                else choose_gradients(bench.replica, bench.records, public)
            )

    def uploads(self, clients: Sequence[Client], broadcast: Broadcast) -> Iterator[Upload]:
        bench = self.bench
        bench.layout.load(bench.replica.module, broadcast.weights)
        for client in clients:
            random = bench.secure_random(broadcast, client)
            if bench.plan.sends_gradients:
                total = self._noised_sum(client, broadcast, random)
                total[: self._release.size].neg_()
                yield client, total, {}
            else:
                yield client, self._train(client, broadcast, random), {}

    def _noised_sum(self, client: Client, broadcast: Broadcast, random: SecureRandom) -> Tensor:
        shard = self.bench.shards[client.index]
        drawn = shard[random.poisson_sample(len(shard), self.bench.plan.sampling_rate)]
        seeds = random.integers(len(drawn), 32).tolist()
        blocks = self._gradients(self.bench.records, drawn, seeds)
        total = self._release.at_client(blocks, broadcast.level, random)
        return total.to(self.bench.replica.module.device)

    def _train(self, client: Client, broadcast: Broadcast, random: SecureRandom) -> Tensor:
        bench, size, steps = self.bench, self._release.size, self.bench.plan.steps(client.index)
        optimizer = bench.begin(bench.replica, client, broadcast)
        expected_count = bench.plan.sampling_rate * bench.plan.sizes[client.index]
        votes = []
        for _ in range(steps):
            mean = self._noised_sum(client, broadcast, random) / expected_count
            votes.append(mean[size:].clone())
            seed_globals(int(random.integers(1, 32)))  # forget which record was seeded last
            bench.descend(optimizer, mean[:size], broadcast)
        update = bench.finish(bench.replica, client, broadcast, optimizer)
        return torch.cat([update, torch.stack(votes).mean(0)])
