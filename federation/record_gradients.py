"""One gradient for each record, each of which depends on no other record.

Each way here works on a scratch copy of the module. Whatever `training_step` writes into weights,
buffers or attributes stays on that copy, and so is never uploaded.
"""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import Protocol

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.utils.data import Dataset, default_collate

from fediod.federation.layer_gradients import LayerGradients, as_rows, dense
from fediod.federation.records import Records
from fediod.federation.replica import Replica, declares_independence
from fediod.privacy.clipping import Block

_PROBE_RECORDS = 8
_BLOCK_RECORDS = (32, 2048)
_BLOCK_VALUES = {"cpu": 2**21, "accelerator": 2**27}  # a CPU is fastest within its cache


class RecordGradients(Protocol):
    def __call__(self, records: Records, drawn: NDArray, seeds: Sequence[int]) -> Iterator[Block]:
        """The gradients of the trainable weights, at the replica's current values.

        `seeds` are those of each record's augmentation and dropout.
        """


class OneAtATime:
    """Right for any module: each record is alone in its batch, on a copy of its own."""

    def __init__(self, replica: Replica) -> None:
        self._replica = replica

    def __call__(self, records: Records, drawn: NDArray, seeds: Sequence[int]) -> Iterator[Block]:
        for index, seed in zip(drawn[:, None], seeds, strict=True):
            scratch = self._replica.copy()
            weights = [weight for weight in scratch.module.parameters() if weight.requires_grad]
            batch = scratch.transfer(records.fetch(index, [seed]))
            if (loss := scratch.training_step(batch, 0).get("loss")) is not None:
                loss.backward()
            yield [as_rows(weight.grad, weight, 1) for weight in weights]


class Guarded(OneAtATime):
    """For weights from a server that may have chosen them to expose a record.

    Such weights could magnify the rounding by which a batch's size shows in its gradients, so
    there are no batches. A record that raises counts as zero, as an error would give it away.
    """

    def __call__(self, records: Records, drawn: NDArray, seeds: Sequence[int]) -> Iterator[Block]:
        for index, seed in zip(drawn[:, None], seeds, strict=True):
            try:
                yield from super().__call__(records, index, [seed])
            except Exception as error:
                warnings.warn(f"A record failed, and counts as zero: {error}", stacklevel=1)


class Batched:
    """Layer by layer, for a module whose loss is a mean of terms of one record each."""

    def __init__(self, replica: Replica, block_size: int) -> None:
        self._replica, self._scratch, self._block_size = replica, replica.copy(), block_size
        self.layers = LayerGradients(self._scratch.module)

    def __call__(self, records: Records, drawn: NDArray, seeds: Sequence[int]) -> Iterator[Block]:
        for start in range(0, len(drawn), self._block_size):
            part = slice(start, start + self._block_size)
            self._scratch.restore(self._replica)
            batch = self._scratch.transfer(records.fetch(drawn[part], seeds[part]))
            yield self.layers(self._scratch.training_step(batch, 0)["loss"], len(drawn[part]))


def choose_gradients(replica: Replica, records: Records, public: Dataset | None) -> RecordGradients:
    """Batched if the module declares `independent_records`, and `public` records bear that out."""
    if declares_independence(type(replica.module)):
        try:
            values = _probe(replica, records, public)
        except _ObjectionError as objection:
            warnings.warn(
                f"{type(replica.module).__name__} declares independent_records, but {objection}. "
                "Its records go one at a time, which is as private, and slower.",
                stacklevel=2,
            )
        else:
            room = _BLOCK_VALUES["cpu" if replica.module.device.type == "cpu" else "accelerator"]
            return Batched(replica, int(np.clip(room // values, *_BLOCK_RECORDS)))
    return OneAtATime(replica)


class _ObjectionError(Exception):
    pass


def _probe(replica: Replica, records: Records, public: Dataset | None) -> int:
    """Compare the two ways on public records. Returns the values that a record takes up."""
    if records.collate is not default_collate and not declares_independence(records.collate):
        raise _ObjectionError("its collate_fn doesn't")
    if replica.changes_batches:
        raise _ObjectionError("a batch transfer hook could mix them")
    count = 0 if public is None else len(public)  # type: ignore[arg-type]
    if public is None or count < 2:
        raise _ObjectionError("there are fewer than two validation records to check that on")
    exact = Replica(replica.module, replace(replica.trainer, autocast=nullcontext))
    spread = np.unique(np.arange(_PROBE_RECORDS) * count // _PROBE_RECORDS)  # over all classes
    sample = (replace(records, dataset=public), spread, spread.tolist())
    try:
        batched = Batched(exact, _PROBE_RECORDS)
        with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
            alone, together = (flat_rows(way(*sample)) for way in (OneAtATime(exact), batched))
    except Exception as error:  # a user's layers can fail in many ways
        raise _ObjectionError(f"checking that failed ({error})") from error
    if not (((together - alone).norm(dim=1) <= 1e-3 * alone.norm(dim=1)).all() and alone.any()):
        raise _ObjectionError("its gradients in a batch differ from those of single records")
    return batched.layers.values_per_record


def flat_rows(blocks: Iterator[Block]) -> Tensor:
    """[records, trainable weights]"""
    return torch.cat([torch.cat([dense(part) for part in block], dim=1) for block in blocks])
