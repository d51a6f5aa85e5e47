"""Clients that train as usual, and then protect their whole update, or don't."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from itertools import groupby

import torch
from torch import Tensor

from fediod.federation.batch_norm import fix_statistics
from fediod.federation.client import Client, ClientHalf, Upload, Workbench
from fediod.federation.local_optimizer import LocalOptimizer
from fediod.federation.messages import Broadcast
from fediod.federation.replica import Replica, declares_independence
from fediod.federation.stacking import Stack, stack_height, takes_plain_steps
from fediod.privacy.mechanism import NoPrivacy, UploadTransform
from fediod.privacy.noised_sum import NoisedSum
from fediod.privacy.papers import histogram_divergence


class LocalTraining(ClientHalf):
    """Ordinary training: in stacks where that is the same and faster, and else one by one."""

    def __init__(self, bench: Workbench) -> None:
        super().__init__(bench)
        self._tallest: int | None = None  # the most clients that have not failed in one stack
        self._scratch: Replica | None = None

    def trained(self, clients: Sequence[Client], broadcast: Broadcast) -> Iterator[Upload]:
        bench = self.bench
        if self._tallest is None:
            optimizer = bench.begin(bench.replica, clients[0], broadcast)
            self._tallest = len(bench.plan.sizes) if takes_plain_steps(bench, optimizer) else 0
        for _, group in groupby(clients, lambda client: bench.plan.sizes[client.index]):
            waiting = list(group)
            count = len(waiting)
            while waiting:
                if count := min(count, len(waiting), self._tallest):
                    count = stack_height(bench, waiting[0], count)
                if count == 0:
                    yield self.alone(waiting.pop(0), broadcast)
                elif uploads := self._try_stack(waiting[:count], broadcast):
                    yield from uploads
                    del waiting[:count]

    @abstractmethod
    def alone(self, client: Client, broadcast: Broadcast) -> Upload: ...

    def train(self, replica: Replica, client: Client, broadcast: Broadcast) -> LocalOptimizer:
        """One turn, with the module's hooks in Lightning's order."""
        bench, module = self.bench, replica.module
        optimizer, shard = bench.begin(replica, client, broadcast), bench.shards[client.index]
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

    def scratch(self) -> Replica:
        """A replica with no trace of any client: a new one, unless the module keeps no state."""
        original = self.bench.replica
        if self._scratch is None or not declares_independence(type(original.module)):
            self._scratch = original.copy()
        else:
            self._scratch.restore(original, skipping=self.bench.layout.shapes)
        return self._scratch

    def _try_stack(self, clients: list[Client], broadcast: Broadcast) -> Iterator[Upload] | None:
        try:
            return Stack(self.bench, self.scratch(), clients, broadcast).run()
        except Exception:  # if it is the user's own error, the plain loop raises it again
            self._tallest, self._scratch = 1 if len(clients) > 1 else 0, None
            return None


class Unprotected(LocalTraining):
    """No guarantee: weights pass through an upload transform, and the rest goes as it is."""

    def uploads(self, clients: Sequence[Client], broadcast: Broadcast) -> Iterator[Upload]:
        for client, update, metrics in self.trained(clients, broadcast):
            if not isinstance(self.bench.plan.privacy.method, NoPrivacy):
                metrics["kl_divergence"] = self._perturb(update, client, broadcast)
            yield client, update, metrics

    def alone(self, client: Client, broadcast: Broadcast) -> Upload:
        bench, replica = self.bench, self.bench.replica
        optimizer = self.train(replica, client, broadcast)
        return client, bench.finish(replica, client, broadcast, optimizer), replica.take_metrics()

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


class PerClient(LocalTraining):
    """Ordinary training, then the whole update is clipped and noised.

    A module and an optimiser that have trained hold un-noised traces of the data, which must reach
    neither the next client nor a checkpoint. So each turn has a new optimiser, and a scratch
    replica.
    """

    def __init__(self, bench: Workbench, release: NoisedSum) -> None:
        super().__init__(bench)
        self._release = release
        fix_statistics(bench.replica.module)

    def uploads(self, clients: Sequence[Client], broadcast: Broadcast) -> Iterator[Upload]:
        for client, update, _ in self.trained(clients, broadcast):
            random = self.bench.secure_random(broadcast, client)
            yield client, self._release.at_client([[update[None]]], broadcast.level, random), {}

    def alone(self, client: Client, broadcast: Broadcast) -> Upload:
        self.train(replica := self.scratch(), client, broadcast)
        return client, self.bench.update(replica, broadcast), {}
