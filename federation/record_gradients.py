"""One gradient for each record, each of which depends on no other record.

Both ways here work on a scratch copy of the module. Whatever `training_step` writes into weights,
buffers or attributes stays on that copy, and so is never uploaded.
"""

import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Any, ClassVar, Protocol

import torch
import torch.nn.functional as F
from opacus.grad_sample.conv import compute_conv_grad_sample
from opacus.grad_sample.grad_sample_module import GradSampleHooks
from torch import Tensor, nn
from torch.utils.data import Dataset, default_collate

from fediod.federation.records import seed_globals
from fediod.federation.replica import Replica

Collate = Callable[[list[Any]], Any]
Draw = tuple[int, int]  # a record's index, and the seed of its augmentation and dropout

_BLOCK = 32
_PROBE_RECORDS = 8


class RecordGradients(Protocol):
    def __call__(self, dataset: Dataset, draws: Sequence[Draw]) -> Iterator[Tensor]:
        """Blocks [records, trainable weights], at the replica's current weights."""


class OneAtATime:
    """Right for any module: each record is alone in its batch, on a copy of its own."""

    def __init__(self, replica: Replica, collate: Collate) -> None:
        self._replica, self._collate = replica, collate

    def __call__(self, dataset: Dataset, draws: Sequence[Draw]) -> Iterator[Tensor]:
        for draw in draws:
            scratch = self._replica.copy()
            weights = _trainable(scratch.module)
            batch = scratch.transfer(self._collate([_load(dataset, draw)]))
            if (loss := scratch.training_step(batch, 0).get("loss")) is not None:
                loss.backward()
            yield torch.cat([_or_zeros(p.grad, p, 1) for p in weights], dim=1)


class Batched:
    """Opacus's hooks, for a module whose loss is a mean of terms of one record each."""

    def __init__(self, replica: Replica, collate: Collate) -> None:
        self._replica, self._collate = replica, collate
        self._scratch = replica.copy()
        self._weights = _trainable(self._scratch.module)
        self._hooks = _Hooks(self._scratch.module, loss_reduction="sum", strict=False)

    def __call__(self, dataset: Dataset, draws: Sequence[Draw]) -> Iterator[Tensor]:
        sources, targets = _state(self._replica.module), _state(self._scratch.module)
        for start in range(0, len(draws), _BLOCK):
            with torch.no_grad():
                torch._foreach_copy_(targets, sources)
            yield self._block([_load(dataset, draw) for draw in draws[start : start + _BLOCK]])

    def _block(self, records: list[Any]) -> Tensor:
        batch = self._scratch.transfer(self._collate(records))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Full backward hook is firing", UserWarning)
            (self._scratch.training_step(batch, 0)["loss"] * len(records)).backward()
        self._scratch.take_metrics()
        gradients = [_or_zeros(vars(p)["grad_sample"], p, len(records)) for p in self._weights]
        for weight in self._weights:
            weight.grad = vars(weight)["grad_sample"] = None
        return torch.cat(gradients, dim=1)


def choose_gradients(replica: Replica, collate: Collate, public: Dataset | None) -> RecordGradients:
    """Batched if the module declares `independent_records`, and `public` records bear that out."""
    if _declares_independence(type(replica.module)):
        if (objection := _objection(replica, collate, public)) is None:
            return Batched(replica, collate)
        warnings.warn(
            f"{type(replica.module).__name__} declares independent_records, but {objection}. "
            "Its records go one at a time, which is as private, and slower.",
            stacklevel=2,
        )
    return OneAtATime(replica, collate)


def _declares_independence(owner: object) -> bool:
    """A subclass has to say it for itself, as it may have changed the loss."""
    return bool(getattr(owner, "__dict__", {}).get("independent_records"))


def _objection(replica: Replica, collate: Collate, public: Dataset | None) -> str | None:
    if collate is not default_collate and not _declares_independence(collate):
        return "its collate_fn doesn't"
    if replica.changes_batches:
        return "a batch transfer hook could mix them"
    count = 0 if public is None else len(public)  # type: ignore[arg-type]
    if public is None or count < 2:
        return "there are no validation records to check that on"
    exact = Replica(replica.module, replace(replica.trainer, autocast=nullcontext))
    spread = {step * count // _PROBE_RECORDS for step in range(_PROBE_RECORDS)}  # over all classes
    draws = [(index, index) for index in spread]
    try:
        alone = torch.cat(list(OneAtATime(exact, collate)(public, draws)))
        together = torch.cat(list(Batched(exact, collate)(public, draws)))
    except Exception as error:  # Opacus fails in many ways, on in-place operations for one
        return f"checking that failed ({error})"
    if ((together - alone).norm(dim=1) <= 1e-3 * alone.norm(dim=1)).all() and alone.any():
        return None
    return "its gradients in a batch differ from those of single records"


def _conv2d_gradients(layer: nn.Conv2d, inputs: list[Tensor], backprops: Tensor) -> Any:
    # Opacus 1.6 unfolds with the strides of a contiguous tensor, and misreads channels_last.
    return compute_conv_grad_sample(layer, [inputs[0].contiguous()], backprops)


def _fixed_norm_gradients(layer: nn.BatchNorm2d, inputs: list[Tensor], backprops: Tensor) -> Any:
    normalised = F.batch_norm(inputs[0], layer.running_mean, layer.running_var, eps=layer.eps)
    return {
        layer.weight: torch.einsum("nc...->nc", normalised * backprops),
        layer.bias: torch.einsum("nc...->nc", backprops),
    }


class _Hooks(GradSampleHooks):
    GRAD_SAMPLERS: ClassVar = GradSampleHooks.GRAD_SAMPLERS | {
        nn.Conv2d: _conv2d_gradients,
        nn.BatchNorm1d: _fixed_norm_gradients,
        nn.BatchNorm2d: _fixed_norm_gradients,
    }


def _load(dataset: Dataset, draw: Draw) -> Any:
    # With one shared stream, a record's presence would change how the next one is augmented.
    index, seed = draw
    seed_globals(seed)
    return dataset[index]


def _trainable(module: nn.Module) -> list[nn.Parameter]:
    return [parameter for parameter in module.parameters() if parameter.requires_grad]


def _state(module: nn.Module) -> list[Tensor]:
    return [*module.parameters(), *module.buffers()]


def _or_zeros(gradients: Tensor | None, weight: Tensor, records: int) -> Tensor:
    if gradients is None:
        return weight.new_zeros(records, weight.numel())
    return gradients.to_dense().reshape(records, weight.numel()).to(weight.dtype)
