"""From the command line through Hydra to a command, and from an exception to one message."""

import gc
import logging
import multiprocessing
import os
import sys
import warnings
from functools import cache
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any

import hydra
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, InstantiationException
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException
from tqdm import tqdm

from fediod.commands.arguments import for_hydra
from fediod.commands.memory import tune_allocator
from fediod.conf.resolvers import register_resolvers
from fediod.conf.schemas import register_schemas
from fediod.runs.sweep import note_failure

# At import, because a parallel launcher's workers import this module and never call `launch`.
register_schemas()
register_resolvers()

_USER_ERRORS = (ValueError, OSError, ImportError, HydraException, OmegaConfBaseException)


def launch(command: str, arguments: list[str]) -> None:
    sys.argv = [f"fediod {command}", *for_hydra(command, arguments)]
    sys.path.append(str(Path.cwd()))  # so that a _target_ can name the user's own code
    hydra.main("pkg://fediod.conf", command, version_base="1.3")(_job)()


def _job(config: DictConfig) -> None:
    job = HydraConfig.get()
    if multiprocessing.get_start_method(allow_none=True) == "loky":
        multiprocessing.set_start_method(None, force=True)  # joblib's can't start loader workers
    try:
        if missing := [key for key in config if OmegaConf.is_missing(config, key)]:
            raise ValueError(f"Give {' and '.join(f'{key!s}=...' for key in missing)}")
        command = _import_command(job.job.config_name)
        with warnings.catch_warnings():
            _calm_down()
            command.run(config)
    except Exception as error:
        in_sweep = job.mode == RunMode.MULTIRUN
        if not in_sweep and (os.environ.get("HYDRA_FULL_ERROR") or not _is_users(error)):
            raise
        print(f"error: {_message(error)}", file=sys.stderr)
        if not in_sweep:
            sys.exit(1)
        note_failure(job, _message(error))


@cache
def _import_command(name: str) -> ModuleType:
    """Torch and Lightning bring a million objects, which the collector needn't scan at each job."""
    tune_allocator()
    gc.disable()
    try:
        return import_module(f"fediod.commands.{name}")
    except ModuleNotFoundError as error:
        if name in ("server", "site"):
            raise ImportError(f"fediod {name} needs the `sites` extra ({error}).") from error
        raise
    finally:
        gc.freeze()
        gc.enable()


def _is_users(error: BaseException) -> bool:
    # Lightning's is matched by name, so that a command that doesn't need Lightning starts fast.
    return isinstance(error, _USER_ERRORS) or type(error).__name__ == "MisconfigurationException"


def _message(error: BaseException) -> str:
    """The cause, without the layers that Hydra and OmegaConf wrap around it."""
    while isinstance(error, InstantiationException | OmegaConfBaseException) and (
        inner := error.__cause__ or error.__context__
    ):
        error = inner
    return str(error) if _is_users(error) else f"{type(error).__name__}: {error}"


def _calm_down() -> None:
    """Show our own warnings as plain lines, and drop the libraries' tips and notices."""

    def show(message: Warning | str, *where: Any, **more: Any) -> None:
        tqdm.write(f"warning: {message}", file=sys.stderr)

    for name in ("lightning.pytorch", "lightning.fabric"):
        logging.getLogger(name).setLevel(logging.ERROR)
    for category in (DeprecationWarning, FutureWarning):
        warnings.simplefilter("ignore", category)
    warnings.filterwarnings("ignore", module=r"lightning\.")
    warnings.showwarning = show
