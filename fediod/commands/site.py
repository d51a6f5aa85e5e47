"""`fediod site`: train on this machine's photos, for a server and within a budget."""

import signal
from contextlib import suppress
from pathlib import Path

from lightning import Trainer
from omegaconf import DictConfig

from fediod.deployment.allowed import Allowed
from fediod.deployment.keys import Keys
from fediod.deployment.photos import Photos
from fediod.deployment.site import Site, say
from fediod.deployment.supernode import SuperNode
from fediod.federation.strategy import FederatedStrategy
from fediod.privacy.settings import Privacy
from fediod.privacy.site_ledger import SiteLedger
from fediod.wiring import SILENT, build


def run(config: DictConfig) -> None:
    node = SuperNode(config.server, Keys(Path(config["keys"])), config.name, config.patience)
    try:
        budget = Privacy(**build(config.budget))
    except ValueError as error:
        raise ValueError(str(error).replace("privacy.", "budget.")) from None
    allowed = Allowed(**build(config.allow))
    unprotected = [name for name in allowed.mechanisms if not Privacy(name).is_sound]
    trainer = Trainer(strategy=FederatedStrategy(), max_epochs=1, **build(config.trainer), **SILENT)
    photos = Photos(**build(config.data))
    path = Path(config.ledger).expanduser().resolve() if config.ledger else photos.ledger_path()
    with SiteLedger.locked(path, budget.epsilon, budget.delta) as ledger:
        site = Site(photos, ledger, allowed, trainer, config.pace)
        say(f"{len(photos)} images of {', '.join(photos.class_names)}. Ledger: {path}. {ledger}")
        if config.data.class_names is None:
            say("The server can learn which classes occur here, unless data.class_names is set.")
        if unprotected:
            say(f"The server may ask for updates with NO guarantee: {', '.join(unprotected)}.")
        say(f"Waiting for {config.server}. Ctrl-C stops the site.")
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with suppress(KeyboardInterrupt):
            node.serve(site.answer)
