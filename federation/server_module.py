"""The user's module in its role as the global model, which sees rounds and never a batch."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from lightning import LightningModule, Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden

from fediod.federation.layout import Layout

_CLIENT_HOOKS = (
    "on_train_epoch_start",
    "on_train_batch_start",
    "on_before_optimizer_step",
    "on_train_batch_end",
    "on_train_epoch_end",
)
_UNSUPPORTED_HOOKS = ("optimizer_step", "optimizer_zero_grad", "configure_gradient_clipping")


class Round:
    """The one item in each of the Trainer's epochs."""


def check_supported(module: LightningModule, trainer: Trainer) -> None:
    """Refuse what the clients' loop would otherwise pass over in silence."""
    if not module.automatic_optimization:
        raise ValueError("Federated training steps the optimiser: leave automatic_optimization on.")
    if module._compiler_ctx is not None:
        raise ValueError("Clients can't copy a compiled module: pass it without torch.compile.")
    for hook in _UNSUPPORTED_HOOKS:
        if is_overridden(hook, module):
            raise ValueError(f"Federated training steps the optimiser, and can't call your {hook}.")
    if trainer.accumulate_grad_batches != 1:
        raise ValueError("accumulate_grad_batches is not supported: raise the batch size instead.")
    if trainer.limit_train_batches not in (0, 1):
        raise ValueError("A round is one batch to the Trainer. To shorten it, set local_steps.")
    if trainer.precision not in ("32-true", "64-true", "bf16-mixed"):
        raise ValueError(f"Precision {trainer.precision} is not supported: use bf16-mixed or 32.")


def make_global_model(module: LightningModule) -> None:
    """Hand the step to the strategy, and mute the hooks that belong to the clients' replicas."""
    shadows: dict[str, Any] = dict.fromkeys(_CLIENT_HOOKS, _do_nothing)
    shadows["_on_before_batch_transfer"] = partial(_unless_round, module)
    vars(module).update(shadows)
    module.automatic_optimization = False


@contextmanager
def sealed(module: LightningModule, layout: Layout) -> Iterator[None]:
    """Refuse a round that changes a tensor outside the layout, and undo the change.

    A replica can reach the global model through a closure, which copying doesn't cut.
    """
    named = (*module.named_parameters(), *module.named_buffers())
    before = {name: t.detach().clone() for name, t in named if name not in layout.shapes}
    yield
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        if name in before and not (tensor.equal(before[name]) or before[name].isnan().any()):
            module.load_state_dict(before, strict=False)
            raise ValueError(
                f"A client wrote to the server's {name} with no noise. Look for a lambda or a hook "
                "that closes over the module, and make it a method."
            )


def keep_step_count(trainer: Trainer) -> None:
    """Lightning reads `global_step` from another counter once optimisation is automatic again."""
    loop = trainer.fit_loop.epoch_loop
    steps = loop.manual_optimization.optim_step_progress.state_dict()
    loop.automatic_optimization.optim_progress.optimizer.step.load_state_dict(steps)


def restore_module(module: LightningModule) -> None:
    """Undo `make_global_model`."""
    for name in (*_CLIENT_HOOKS, "_on_before_batch_transfer"):
        vars(module).pop(name, None)
    module.automatic_optimization = True


def _do_nothing(*args: Any, **kwargs: Any) -> None:
    return None


def _unless_round(module: LightningModule, batch: Any, dataloader_idx: int = 0) -> Any:
    if isinstance(batch, Round):
        return batch
    return LightningModule._on_before_batch_transfer(module, batch, dataloader_idx)
