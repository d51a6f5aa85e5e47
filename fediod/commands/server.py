"""`fediod server`: `fediod train`, with real sites as its clients."""

from functools import partial
from pathlib import Path

from hydra.core.hydra_config import HydraConfig
from omegaconf import DictConfig, open_dict

from fediod.commands import train
from fediod.deployment.job import ServerJob
from fediod.deployment.keys import Keys
from fediod.deployment.superlink import SuperLink
from fediod.runs.ranks import rank_and_count
from fediod.runs.sweep import overridden_keys


def run(config: DictConfig) -> None:
    with open_dict(config):
        options = config.pop("link")  # it changes no result, so it is no setting of the run
    if rank_and_count()[1] > 1:
        raise ValueError("A server is one process: the sites do the training.")
    for name in ("deadline", "wait", "message_mb"):
        if not options[name] > 0:
            raise ValueError(f"link.{name} must be above 0, not {options[name]}.")
    link = SuperLink(Keys(Path(options["keys"])), options.deadline, options.message_mb * 10**6)
    if "federation.clients" not in overridden_keys(HydraConfig.get()):
        config.federation.clients = len(link.names)
    with link.listening(options.listen):
        try:
            train.run(config, partial(ServerJob, link=link, wait=options.wait))
        except KeyboardInterrupt:  # while it waits for the sites
            raise SystemExit(130) from None
