"""Clients that train as usual, and then protect their whole update, or don't."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from fediod.federation.batch_norm import fix_statistics
from fediod.federation.client import Client, ClientHalf, Upload, Workbench
from fediod.federation.local_optimizer import LocalOptimizer
from fediod.federation.messages import Broadcast
from fediod.federation.replica import Replica, declares_independence
from fediod.privacy.mechanism import NoPrivacy, UploadTransform
from fediod.privacy.noised_sum import NoisedSum
from fediod.privacy.papers import histogram_divergence


def train(
    bench: Workbench, replica: Replica, client: Client, broadcast: Broadcast
) -> LocalOptimizer:
    """One turn of ordinary training, with the module's hooks in Lightning's order."""
    module, optimizer = replica.module, bench.begin(replica, client, broadcast)
    shard = bench.shards[client.index]
    batches = bench.records.batches(shard, bench.plan, client.index, broadcast.round_index)
    module.on_train_epoch_start()
    for index, batch in enumerate(map(replica.transfer, batches)):
        if module.on_train_batch_start(batch, index) == -1:
            break
        outputs = replica.training_step(batch, index)
        module.on_before_zero_grad(optimizer.optimizer)
        if "loss" in outputs:
            module.on_before_backward(outputs["loss"])
            module.backward(outputs["loss"])
            module.on_after_backward()
        optimizer.step()
        module.on_train_batch_end(outputs, batch, index)
    module.on_train_epoch_end()
    return optimizer


class Unprotected(ClientHalf):
    """No guarantee: weights pass through an upload transform, and the rest goes as it is."""

    def uploads(self, clients: Sequence[Client], broadcast: Broadcast) -> Iterator[Upload]:
        bench, replica = self.bench, self.bench.replica
        for client in clients:
            bench.keep(client, train(bench, replica, client, broadcast))
            update, metrics = bench.update(replica, broadcast), replica.take_metrics()
            if not isinstance(bench.plan.privacy.method, NoPrivacy):
                metrics["kl_divergence"] = self._perturb(update, client, broadcast)
            yield client, update, metrics

    def _perturb(self, update: Tensor, client: Client, broadcast: Broadcast) -> float:
        """Change `update` as the transform changes the weights. Returns their divergence."""
        layout, privacy = self.bench.layout, self.bench.plan.privacy
        assert isinstance(privacy.method, UploadTransform)
        random, changes = self.bench.secure_random(broadcast, client), layout.split(update)
        epsilon = privacy.epsilon / broadcast.level.multiplier
        trained, sent = [], []
        for name in layout.parameter_names:
            start = broadcast.weights[name].to(update.device)
            trained.append(start + changes[name])
            sent.append(privacy.method.perturb(trained[-1].clone(), epsilon, privacy.delta, random))
            changes[name].copy_(sent[-1] - start)
        before, after = (torch.cat([w.flatten() for w in weights]) for weights in (trained, sent))
        return histogram_divergence(before, after) if after.isfinite().all() else torch.nan


class PerClient(ClientHalf):
    """Ordinary training, then the whole update is clipped and noised.

    A module and an optimiser that have trained hold un-noised traces of the data, which must reach
    neither the next client nor a checkpoint. So each turn has a new optimiser, and a new copy of
    the module unless that declares that it keeps no state.
    """

    def __init__(self, bench: Workbench, release: NoisedSum) -> None:
        super().__init__(bench)
        self._release = release
        fix_statistics(bench.replica.module)
        reusable = declares_independence(type(bench.replica.module))
        self._scratch = bench.replica.copy() if reusable else None

    def uploads(self, clients: Sequence[Client], broadcast: Broadcast) -> Iterator[Upload]:
        bench = self.bench
        for client in clients:
            replica = self._scratch or bench.replica.copy()
            replica.restore(bench.replica, skipping=bench.layout.shapes)
            train(bench, replica, client, broadcast)
            update, random = (
                bench.update(replica, broadcast),
                bench.secure_random(broadcast, client),
            )
            yield client, self._release.at_client([[update[None]]], broadcast.level, random), {}
