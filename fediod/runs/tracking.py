"""One Weights & Biases run for each job."""

import os
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import WandbLogger

from fediod.runs.files import Rows, flatten, write


@contextmanager
def wandb_logger(
    settings: dict[str, Any], folder: Path, name: str, sweep: str | None
) -> Iterator[WandbLogger]:
    """Open the job's own run, or continue it, and always close it: as failed, after an error."""
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")  # it would call out even offline
    try:
        import wandb
    except ImportError as error:
        raise ImportError("logger=wandb needs fediod's `wandb` extra.") from error

    options, id_file = settings["logger"], folder / "wandb" / "run_id"
    if not id_file.exists():
        write(id_file, uuid.uuid4().hex[:12])
    quiet = wandb.Settings(silent=True, console="off")
    offline = options["offline"] or not wandb.login(prompt=False, verify=False)
    run = wandb.init(
        id=id_file.read_text(),
        resume="allow",
        reinit="create_new",
        dir=folder,
        name=name,
        project=options["project"],
        entity=options["entity"],
        group=options["group"] or sweep,
        tags=options["tags"],
        config=settings,
        mode="offline" if offline and os.environ.get("WANDB_MODE") != "disabled" else None,
        settings=quiet,
    )
    logger = WandbLogger(experiment=run)
    run.define_metric("*", step_metric="round")
    exit_code = 1
    try:
        yield logger
        exit_code = 0
    finally:
        run.finish(exit_code)


def log_history(logger: WandbLogger, rows: Rows, rounds_done: int) -> None:
    """Log the starting model. Offline, all earlier rounds too: a killed client loses its buffer."""
    if rounds_done == 0 or logger.experiment.offline:
        for number in sorted(rows.keys() & range(rounds_done + 1)):
            logger.log_metrics(rows[number] | {"round": number}, step=number - 1)


def log_results(logger: WandbLogger, summary: dict[str, Any], picture: Path | None) -> None:
    logger.experiment.summary.update(flatten(summary, "/"))
    if picture is not None and picture.exists():
        logger.log_image("predictions", [str(picture)])
