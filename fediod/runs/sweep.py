"""What a job knows of its sweep, and what the sweep says of its jobs at the end."""

import shlex
import sys
import traceback
from pathlib import Path
from typing import Any

from hydra.conf import HydraConf
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override
from hydra.experimental.callback import Callback
from omegaconf import DictConfig, OmegaConf

from fediod.runs.files import write

FAILURE_NOTE = "error.txt"


def note_failure(job: HydraConf, message: str) -> None:
    """Jobs may run in other processes, so a file is their way to tell the sweep."""
    write(Path(job.runtime.output_dir, FAILURE_NOTE), f"{message}\n\n{traceback.format_exc()}")


def overridden_keys(job: HydraConf) -> list[str]:
    return [override.key_or_group for override in _parse(job.overrides.task)]


def job_name(job: HydraConf, mechanism: str) -> str:
    """The mechanism, then the job's values of the other settings that its sweep varies."""
    whole: Any = OmegaConf.load(Path(job.sweep.dir, "multirun.yaml"))
    recipe = whole.hydra.sweeper.get("params") or {}
    asked = [*(f"{key}={values}" for key, values in recipe.items()), *whole.hydra.overrides.task]
    varied = {override.key_or_group for override in _parse(asked) if override.is_sweep_override()}
    own = (o for o in _parse(job.overrides.task) if o.key_or_group in varied - {"privacy"})
    return " ".join([mechanism, *(str(override.input_line) for override in own)])


class NameFailures(Callback):
    def on_multirun_start(self, config: DictConfig, **kwargs: Any) -> None:
        self._earlier = _notes(config)

    def on_multirun_end(self, config: DictConfig, **kwargs: Any) -> None:
        if config.hydra.job.config_name == "train":
            runs = shlex.quote(f"runs={config.hydra.sweep.dir}")
            print(f"\nCompare the runs: fediod report {runs}")
        notes = sorted(note for note, _ in _notes(config) - self._earlier)
        lines = [f"  {note.parent}: {note.read_text('utf-8').splitlines()[0]}" for note in notes]
        if lines:
            sys.exit("\n".join([f"error: {len(lines)} of the sweep's jobs failed:", *lines]))


def _notes(config: DictConfig) -> set[tuple[Path, int]]:
    notes = Path(config.hydra.sweep.dir).glob(f"*/{FAILURE_NOTE}")
    return {(note, note.stat().st_mtime_ns) for note in notes}


def _parse(overrides: list[str]) -> list[Override]:
    return OverridesParser.create().parse_overrides(overrides)
