"""`fediod train`: decide whether to start, resume or skip a run, and in which folder."""

import gc
from pathlib import Path
from typing import Any

from hydra.conf import HydraConf
from hydra.core.hydra_config import HydraConfig
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from fediod.privacy.settings import Privacy
from fediod.runs.files import refuse_to_overwrite
from fediod.runs.folder import RunFolder
from fediod.runs.job import Job, MakeJob, run_job
from fediod.runs.ranks import rank_and_count, serve_rank
from fediod.runs.sweep import FAILURE_NOTE, job_name, overridden_keys
from fediod.weights import PUBLIC
from fediod.wiring import build


def run(config: DictConfig, make_job: MakeJob = Job) -> None:
    hydra = HydraConfig.get()
    folder = RunFolder(_nearby(Path(hydra.runtime.output_dir)))
    rank, ranks = rank_and_count()
    if ranks > 1 and hydra.mode == RunMode.MULTIRUN:
        raise ValueError("A sweep can't span ranks. Spread its jobs with hydra/launcher=ray.")
    if rank > 0:
        resumed = config.resume and _resumed_settings(config, folder, hydra)
        serve_rank(resumed or _settings(config, hydra))
        return
    try:
        with folder.locked():
            if hydra.mode == RunMode.MULTIRUN:
                _run_in_sweep(config, folder, hydra, make_job)
            else:
                _run_alone(config, folder, hydra, make_job)
            (folder.path / FAILURE_NOTE).unlink(missing_ok=True)
    finally:
        gc.collect()  # a Trainer and its module refer to each other


def _run_alone(config: DictConfig, folder: RunFolder, hydra: HydraConf, make_job: MakeJob) -> None:
    if folder.is_finished:
        raise ValueError(
            f"{folder.path} holds a finished run, which is never overwritten. To train it further, "
            f"start a new run with weights={folder.model}."
        )
    if config.resume:
        settings = _resumed_settings(config, folder, hydra)
    elif folder.config.exists():
        raise ValueError(f"{folder.path} holds a run. Continue it with resume={folder.path}.")
    else:
        refuse_to_overwrite(folder.outputs)
        settings = _settings(config, hydra)
    run_job(make_job, settings, folder, name=folder.path.name, sweep=None)


def _run_in_sweep(
    config: DictConfig, folder: RunFolder, hydra: HydraConf, make_job: MakeJob
) -> None:
    if config.resume:
        raise ValueError("To resume a sweep, run its command again with the same out=DIR.")
    settings = _settings(config, hydra)
    name = job_name(hydra, Privacy(**build(config.privacy)).name)
    if folder.config.exists():
        folder.check_unchanged(settings)
    print(f"\n[{hydra.job.num + 1}] {name}{': already finished' if folder.is_finished else ''}")
    if not folder.is_finished:
        run_job(make_job, settings, folder, name=name, sweep=Path(hydra.sweep.dir).resolve().name)


def _settings(config: DictConfig, hydra: HydraConf) -> dict[str, Any]:
    """The resolved config as plain data that means the same from any working folder."""
    settings: Any = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    del settings["out"], settings["resume"]
    if "optimization" not in OmegaConf.to_yaml(config.model):
        if any(key.startswith("optimization") for key in overridden_keys(hydra)):
            raise ValueError("This model configures its own optimiser, and ignores optimization.*")
        del settings["optimization"]
    if not config.resume:
        _check_epochs_apply(settings["federation"]["local_steps"], overridden_keys(hydra))
    for section, key in ((settings, "weights"), (settings["data"], "root")):
        if section.get(key) and (key, section[key]) != ("weights", PUBLIC):
            section[key] = str(Path(section[key]).expanduser().resolve())
    return settings


def _check_epochs_apply(steps: int | None, asked: list[str]) -> None:
    if steps and "federation.local_epochs" in asked and "federation.local_steps" not in asked:
        raise ValueError(
            f"These settings bring federation.local_steps={steps}, which overrules "
            "federation.local_epochs. Add federation.local_steps=null."
        )


def _resumed_settings(config: DictConfig, folder: RunFolder, hydra: HydraConf) -> dict[str, Any]:
    """The stored settings, with whatever the command line names on top, if that is harmless."""
    named, composed = overridden_keys(hydra), _settings(config, hydra)
    if "experiment" in named:  # it stands for all the settings
        folder.check_unchanged(composed)
    stored, asked = OmegaConf.create(folder.read_settings()), OmegaConf.create(composed)
    sections = {*stored, *asked}  # out, for one, is no setting
    for key in named:
        if key.partition(".")[0] in sections:
            OmegaConf.update(stored, key, OmegaConf.select(asked, key), merge=False)
    settings: Any = OmegaConf.to_container(stored)
    folder.check_unchanged(settings)
    return settings


def _nearby(path: Path) -> Path:
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path
