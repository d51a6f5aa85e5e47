"""A run's folder, and the rules for starting and resuming in one."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import yaml
from filelock import FileLock, Timeout

from fediod.runs.files import FORMAT, flatten, is_within, read_stored, write

# What may differ when a run resumes. Nothing here bears on the guarantee.
FREE_SETTINGS = (
    "logger",
    "target",
    "data.root",
    "federation.workers",
    "trainer.accelerator",
    "trainer.devices",
    "trainer.precision",
    "trainer.check_val_every_n_epoch",
)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.config = path / "config.yaml"
        self.checkpoint = path / "checkpoints" / "last.ckpt"
        self.ledger = path / "ledger.json"
        self.metrics = path / "metrics.csv"
        self.model = path / "model.safetensors"
        self.curves = path / "curves.png"
        self.predictions = path / "predictions.png"
        self.summary = path / "summary.json"

    @property
    def is_finished(self) -> bool:
        """The summary is written last."""
        return self.summary.exists()

    @property
    def outputs(self) -> tuple[Path, ...]:
        """What a run writes between its config and its summary."""
        return (
            self.checkpoint,
            self.ledger,
            self.metrics,
            self.model,
            self.curves,
            self.predictions,
        )

    def read_settings(self) -> dict[str, Any]:
        if not self.config.is_file():
            raise FileNotFoundError(f"{self.path} holds no run: it has no {self.config.name}.")
        return read_stored(self.config, yaml.safe_load)

    def write_settings(self, settings: dict[str, Any]) -> None:
        write(self.config, yaml.safe_dump({"format": FORMAT} | settings, sort_keys=False))

    def check_unchanged(self, settings: dict[str, Any]) -> None:
        stored, asked = flatten(self.read_settings(), "."), flatten(settings, ".")
        changes = [
            f"{key} is {stored.get(key)}, not {asked.get(key)}"
            for key in stored | asked
            if stored.get(key) != asked.get(key) and not is_within(key, FREE_SETTINGS)
        ]
        if changes:
            raise ValueError(
                f"The run in {self.path} has other settings: {'; '.join(changes)}. Its results and "
                "its guarantee hold only for those. Start a new run in another folder."
            )

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Two processes in one folder would spend one ledger's budget twice."""
        lock = FileLock(lock_file := self.path / ".lock")
        try:
            lock.acquire(blocking=False)
        except Timeout as error:
            raise ValueError(f"Another process is training in {self.path}.") from error
        try:
            yield
        finally:
            lock.release()
            if set(self.path.iterdir()) <= {lock_file}:  # bad options leave nothing behind
                lock_file.unlink(missing_ok=True)
                with suppress(OSError):  # the working folder, a link or a mount point
                    self.path.rmdir()
