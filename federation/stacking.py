"""Small clients that take plain SGD steps, many at a time.

`vmap` runs the module's own `training_step` for a stack of clients, and keeps them apart by
construction. It refuses a step that it can't batch, such as one that draws random numbers.
"""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import torch
from lightning.pytorch.utilities.model_helpers import is_overridden
from torch import Tensor, nn
from torch.func import functional_call, vmap
from torch.nn.modules.conv import _ConvNd
from torch.utils._pytree import tree_leaves, tree_map

from fediod.federation.client import Client, Upload, Workbench
from fediod.federation.deferred_linear import DeferredLinear, History, pays_off
from fediod.federation.local_optimizer import LocalOptimizer
from fediod.federation.messages import Broadcast
from fediod.federation.replica import DATA_HOOKS, Replica
from fediod.federation.seeding import python_generators

_STACK_VALUES = {"cpu": 2**22, "accelerator": 2**27}
# A stack has overheads of its own. Either of these pays for them.
_FEWEST_CLIENTS, _FEWEST_DEFERRED = 8, 2**19


def takes_plain_steps(bench: Workbench, optimizer: LocalOptimizer) -> bool:
    """Whether a step is only `weight -= rate * gradient`, for all that is exchanged."""
    module, sgd = bench.replica.module, optimizer.optimizer
    extras = ("momentum", "weight_decay", "maximize")
    return (
        type(sgd) is torch.optim.SGD
        and not any(group[extra] for group in sgd.param_groups for extra in extras)
        and not (optimizer.has_memory or optimizer.correction)
        and not (bench.replica.trainer.gradient_clip_val or bench.replica.changes_batches)
        and not any(is_overridden(h, module) for h in (*DATA_HOOKS, "on_before_optimizer_step"))
        and list(bench.layout.shapes) == bench.layout.parameter_names
    )


def stack_height(bench: Workbench, client: Client, most: int) -> int:
    """How many of `most` clients like this one to stack; 0 if the plain loop is as fast."""
    module, rows = bench.replica.module, _rows(bench, client)
    deferred = [layer.weight.shape for layer in module.modules() if pays_off(layer, rows)]
    shared = sum(shape.numel() for shape in deferred)
    values = 8 * (bench.layout.size - shared) + rows * sum(map(sum, deferred))  # for each client
    on_cpu = module.device.type == "cpu"
    height = min(most, max(_STACK_VALUES["cpu" if on_cpu else "accelerator"] // values, 1))
    if on_cpu and any(isinstance(layer, _ConvNd) for layer in module.modules()):
        height = min(height, 1)  # grouped convolutions are slower there than single ones
    return height if height >= _FEWEST_CLIENTS or shared >= _FEWEST_DEFERRED else 0


class Stack(nn.Module):
    """One turn of clients of one size. It has `replica` until its uploads are taken."""

    def __init__(
        self, bench: Workbench, replica: Replica, clients: Sequence[Client], broadcast: Broadcast
    ) -> None:
        super().__init__()
        self.module = replica.module
        self._bench, self._replica = bench, replica
        self._clients, self._broadcast = clients, broadcast
        self._optimizer = bench.begin(replica, clients[0], broadcast)  # for its rates
        self._start, rows = bench.layout.tensors(replica.module), _rows(bench, clients[0])
        self._deferred = {
            name: DeferredLinear(layer, len(clients), rows)
            for prefix, layer in replica.module.named_modules()
            if pays_off(layer, rows) and (name := f"{prefix}.weight") in self._start
        }
        self._own = {
            name: _repeated(weight, len(clients)).requires_grad_()
            for name, weight in self._start.items()
            if name not in self._deferred
        }
        self._logged: list[dict[str, Tensor]] = []

    def run(self) -> Iterator[Upload]:
        """Trains at once, and forms each update only when it is asked for."""
        bench, index = self._bench, self._broadcast.round_index
        streams = [
            bench.records.batches(bench.shards[c.index], bench.plan, c.index, index)
            for c in self._clients
        ]
        for number, batches in enumerate(zip(*streams, strict=True)):
            self._step(tree_map(_stacked, *map(self._replica.transfer, batches)), number)
        for layer in self._deferred.values():
            layer.release()
        return self._uploads()

    def forward(self, batch: Any, number: int) -> Tensor:
        return self._replica.training_step(batch, number)["loss"]

    def _step(self, batch: Any, number: int) -> None:
        size = tree_leaves(batch)[0].shape[1]
        histories = {name: layer.so_far(size) for name, layer in self._deferred.items()}
        step = partial(self._one_clients_step, number=number)
        run = vmap(step) if len(self._clients) > 1 else partial(_unbatched, step)
        before = python_generators()
        losses, inputs, logged = run(self._own, histories, batch)
        if len(self._clients) > 1 and python_generators() != before:  # vmap sees only torch's
            raise NotImplementedError("The clients would share their random numbers.")
        self._logged.append(logged)

        taps = {name: history.tap for name, history in histories.items()}
        wanted, shared = self._own | taps, [self._start[name] for name in taps]
        found = torch.autograd.grad(losses.sum(), [*wanted.values(), *shared], allow_unused=True)
        if any(gradient is not None for gradient in found[len(wanted) :]):
            raise NotImplementedError("A deferred layer's weight is used outside that layer.")
        groups = self._optimizer.optimizer.param_groups
        rates = {weight: float(group["lr"]) for group in groups for weight in group["params"]}
        for name, gradient in zip(wanted, found, strict=False):
            if gradient is not None and (rate := rates.get(self._start[name])):
                if name in taps:
                    self._deferred[name].remember(inputs[name], -rate * gradient)
                else:
                    self._own[name].data.add_(gradient, alpha=-rate)
        self._optimizer.tick()

    def _one_clients_step(
        self, own: dict[str, Tensor], histories: dict[str, History], batch: Any, number: int
    ) -> tuple[Tensor, dict[str, Any], dict[str, Tensor]]:
        for name, layer in self._deferred.items():
            layer.history, layer.seen = histories[name], None
        loss = functional_call(self, {f"module.{n}": w for n, w in own.items()}, (batch, number))
        inputs = {n: layer.seen for n, layer in self._deferred.items() if layer.seen is not None}
        return loss, inputs, self._replica.take_tensors()

    def _uploads(self) -> Iterator[Upload]:
        layout, logged = self._bench.layout, self._logged
        names = dict.fromkeys(name for step in logged for name in step)
        means = {n: torch.stack([s[n] for s in logged if n in s]).mean(0).tolist() for n in names}
        changes = {
            name: own.detach() - self._start[name].detach() for name, own in self._own.items()
        }
        for place, client in enumerate(self._clients):
            update = torch.empty(layout.size, dtype=layout.dtype, device=self.module.device)
            for name, piece in layout.split(update).items():
                if name in self._deferred:
                    self._deferred[name].write_change(place, piece)
                else:
                    piece.copy_(changes[name][place])
            yield client, update, {name: values[place] for name, values in means.items()}


def _rows(bench: Workbench, client: Client) -> int:
    return bench.plan.steps(client.index) * bench.plan.batch_size


def _repeated(weight: Tensor, count: int) -> Tensor:
    return weight.detach().clone()[None] if count == 1 else torch.stack([weight.detach()] * count)


def _stacked(*tensors: Tensor) -> Tensor:
    return tensors[0][None] if len(tensors) == 1 else torch.stack(tensors)


def _unbatched(step: Any, *arguments: Any) -> Any:
    """What `vmap` would do for a stack of one, but for any step."""
    return tree_map(lambda out: out[None], step(*tree_map(lambda x: x[0], arguments)))
