"""A model's scores on the server's data."""

from collections.abc import Callable, Mapping
from typing import Any

from lightning import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.utilities.model_helpers import is_overridden

from fediod.federation.strategy import FederatedStrategy
from fediod.runs.files import flatten
from fediod.wiring import SILENT


class Scorer:
    """Scores in float32 whatever the training precision, so that figures agree across machines."""

    def __init__(self, data: LightningDataModule, trainer_options: Mapping[str, Any]) -> None:
        self._data = data
        kept = ("accelerator", "devices", "limit_val_batches", "limit_test_batches")
        self._trainer = Trainer(
            strategy=FederatedStrategy(),  # which keeps to the first device, and to this rank
            **SILENT,
            **{key: trainer_options[key] for key in kept if key in trainer_options},
        )

    def validate(self, module: LightningModule) -> dict[str, float]:
        """The logged values. This also chooses a detector's score thresholds."""
        if not self._can(module, "validation_step", "val_dataloader"):
            return {}
        return self._run(self._trainer.validate, module)

    def test(self, module: LightningModule) -> dict[str, Any]:
        """The logged values without their prefix; `a/b` becomes `{"a": {"b": ...}}`."""
        if not self._can(module, "test_step", "test_dataloader"):
            return {}
        logged = self._run(self._trainer.test, module)
        scores: dict[str, Any] = {}
        for key, value in logged.items():
            name = key.removeprefix("test/").removeprefix("test_")
            group, _, member = name.partition("/")
            if member and isinstance(scores.setdefault(group, {}), dict):
                scores[group][member] = value
            else:
                scores[name] = value
        return scores

    def _run(self, loop: Callable[..., Any], module: LightningModule) -> dict[str, float]:
        try:
            by_loader = loop(module, datamodule=self._data, verbose=False)
        except RuntimeError as error:  # how torch reports a shape that doesn't fit
            raise ValueError(f"{type(module).__name__} can't run on this data: {error}") from error
        return {name: value for logged in by_loader for name, value in logged.items()}

    def _can(self, module: LightningModule, step: str, loader: str) -> bool:
        return is_overridden(step, module) and is_overridden(loader, self._data)


def score_table(columns: Mapping[str, Mapping[str, Any]]) -> str:
    """Scores side by side, under the columns' titles."""
    flat = [flatten(scores, "/") for scores in columns.values()]
    names = [name for name in flat[-1] if not name.startswith("class_")]
    width = max(map(len, names), default=0)
    lines = [" " * width + "".join(f"{title:>9}" for title in columns)]
    lines += [f"{n:{width}}" + "".join(f"{scores[n]:9.3f}" for scores in flat) for n in names]
    return "\n".join(lines) if names else "There are no test scores."
