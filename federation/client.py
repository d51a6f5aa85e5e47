"""The client half: a broadcast in, a reply out. Nothing else leaves it."""

import warnings
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

import torch
from lightning.pytorch.utilities.model_helpers import is_overridden
from lightning.pytorch.utilities.seed import isolate_rng
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset

from fediod.federation.batch_norm import fix_statistics
from fediod.federation.layout import Layout
from fediod.federation.local_optimizer import LocalOptimizer
from fediod.federation.messages import Broadcast, Reply
from fediod.federation.plan import Plan, Stream, public_rng
from fediod.federation.record_gradients import choose_gradients
from fediod.federation.records import Records, seed_globals
from fediod.federation.replica import Replica
from fediod.privacy.mechanism import NoPrivacy, UploadTransform
from fediod.privacy.noised_sum import NoisedSum
from fediod.privacy.papers import histogram_divergence
from fediod.privacy.secure_random import SecureRandom
from fediod.privacy.settings import Privacy

_DATA_HOOKS = (
    "on_train_epoch_start",
    "on_train_batch_start",
    "on_before_zero_grad",
    "on_before_backward",
    "backward",
    "on_after_backward",
    "on_train_batch_end",
    "on_train_epoch_end",
)


@dataclass
class Client:
    """What one site holds between rounds."""

    index: int
    shard: NDArray  # indices into the records
    optimizer_state: dict[str, Any] | None = None


@dataclass(frozen=True, kw_only=True)
class Workbench:
    """What all the clients of one process share."""

    replica: Replica
    records: Records
    layout: Layout
    plan: Plan
    privacy: Privacy
    keep_optimizer_state: bool
    earlier_runs: int  # behind the starting weights; a seeded run must not repeat their noise


class LocalTraining(ABC):
    """How a client turns a broadcast into its reply."""

    def __init__(self, bench: Workbench) -> None:
        self.bench = bench

    def respond(self, client: Client, broadcast: Broadcast) -> Reply:
        bench, stream = self.bench, (broadcast.round_index, client.index)
        with isolate_rng(include_cuda=torch.cuda.is_initialized()):
            seed_globals(int(public_rng(bench.plan.seed, Stream.TRAINING, *stream).integers(2**32)))
            random = SecureRandom(bench.privacy.noise_seed, (bench.earlier_runs, *stream))
            return self.reply(client, broadcast, random)

    @abstractmethod
    def reply(self, client: Client, broadcast: Broadcast, random: SecureRandom) -> Reply: ...

    def begin(self, replica: Replica, client: Client, broadcast: Broadcast) -> LocalOptimizer:
        self.bench.layout.load(replica.module, broadcast.weights)
        steps = self.bench.plan.steps(client.index)
        return LocalOptimizer(replica, broadcast, steps, client.optimizer_state)

    def keep(self, client: Client, optimizer: LocalOptimizer) -> None:
        if self.bench.keep_optimizer_state:
            client.optimizer_state = optimizer.state_dict()

    def train(self, replica: Replica, client: Client, broadcast: Broadcast) -> LocalOptimizer:
        """Ordinary training, with the module's hooks in Lightning's order."""
        bench, module = self.bench, replica.module
        optimizer = self.begin(replica, client, broadcast)
        batches = bench.records.batches(
            client.shard, bench.plan, client.index, broadcast.round_index
        )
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

    def update(self, replica: Replica, broadcast: Broadcast) -> Tensor:
        layout = self.bench.layout
        return layout.difference(layout.tensors(replica.module), broadcast.weights)


class Unprotected(LocalTraining):
    """No guarantee: weights pass through an upload transform, and the rest goes as it is."""

    def reply(self, client: Client, broadcast: Broadcast, random: SecureRandom) -> Reply:
        replica = self.bench.replica
        self.keep(client, self.train(replica, client, broadcast))
        metrics = replica.take_metrics()
        if not isinstance(self.bench.privacy.method, NoPrivacy):
            metrics["kl_divergence"] = self._perturb(random)
        return Reply(client.index, self.update(replica, broadcast), metrics)

    @torch.no_grad()
    def _perturb(self, random: SecureRandom) -> float:
        bench, privacy = self.bench, self.bench.privacy
        assert isinstance(privacy.method, UploadTransform)
        tensors = bench.layout.tensors(bench.replica.module)
        weights = [tensors[name] for name in bench.layout.parameter_names]
        before = torch.cat([weight.flatten() for weight in weights])
        for weight in weights:
            weight.copy_(privacy.method.perturb(weight, privacy.epsilon, privacy.delta, random))
        after = torch.cat([weight.flatten() for weight in weights])
        return histogram_divergence(before, after) if after.isfinite().all() else torch.nan


class PerClient(LocalTraining):
    """Ordinary training, then the whole update is clipped and noised.

    Each turn has a new copy of the module and a new optimiser: both hold un-noised traces of the
    data, which must reach neither the next client nor a checkpoint.
    """

    def __init__(self, bench: Workbench, release: NoisedSum) -> None:
        super().__init__(bench)
        self._release = release
        fix_statistics(bench.replica.module)

    def reply(self, client: Client, broadcast: Broadcast, random: SecureRandom) -> Reply:
        replica = self.bench.replica.copy()
        self.train(replica, client, broadcast)
        update = self.update(replica, broadcast)
        return Reply(client.index, self._release([update[None]], update, random), {})


class PerRecord(LocalTraining):
    """DP-SGD. The replica and its optimiser see noised sums only, so both are safe to share."""

    def __init__(self, bench: Workbench, release: NoisedSum, public: Dataset | None) -> None:
        super().__init__(bench)
        self._release = release
        fix_statistics(bench.replica.module)
        if skipped := [hook for hook in _DATA_HOOKS if is_overridden(hook, bench.replica.module)]:
            warnings.warn(
                f"Per-record privacy doesn't call {', '.join(skipped)}: those hooks could write "
                "un-noised data into the weights. on_before_optimizer_step is called.",
                stacklevel=1,
            )
        with isolate_rng(include_cuda=torch.cuda.is_initialized()):
            self._gradients = choose_gradients(bench.replica, bench.records.collate, public)

    def reply(self, client: Client, broadcast: Broadcast, random: SecureRandom) -> Reply:
        replica, layout, plan = self.bench.replica, self.bench.layout, self.bench.plan
        optimizer = self.begin(replica, client, broadcast)
        weights = layout.tensors(replica.module)
        like = torch.empty(layout.parameter_count, dtype=layout.dtype, device=replica.module.device)
        expected_count = plan.sampling_rate * len(client.shard)  # the drawn count is secret
        for _ in range(plan.steps(client.index)):
            drawn = client.shard[random.poisson_sample(len(client.shard), plan.sampling_rate)]
            draws = list(zip(drawn.tolist(), random.integers(len(drawn), 32).tolist(), strict=True))
            noised = self._release(self._gradients(self.bench.records.dataset, draws), like, random)
            for name, gradient in layout.split(noised / expected_count).items():
                weights[name].grad = gradient.to(weights[name].dtype)
            seed_globals(int(random.integers(1, 32)))  # forget which record was seeded last
            optimizer.step()
        self.keep(client, optimizer)
        return Reply(client.index, self.update(replica, broadcast), {})
