"""The ordinary strategy, with real sites in place of simulated clients."""

import hashlib
import secrets
from dataclasses import asdict
from typing import Any

from lightning import Trainer
from pydantic import ValidationError

from fediod.datamodules.detection import DetectionDataModule
from fediod.deployment import wire
from fediod.deployment.modes import check_deployable
from fediod.deployment.remote import Link, RemoteClients, gather
from fediod.federation.algorithms import FedProx
from fediod.federation.blueprint import Blueprint
from fediod.federation.coordinator import Coordinator
from fediod.federation.records import Records
from fediod.federation.replica import ClientTrainer
from fediod.federation.shards import Separate
from fediod.federation.strategy import FederatedStrategy
from fediod.federation.tally import Clients
from fediod.federation.workers.jobs import ClientStates
from fediod.lightning_modules.detector.module import Detector


class DeployedStrategy(FederatedStrategy):
    """Call `meet` before the fit. Of the training loader it takes the batch size, and no record."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        check_deployable(self.federation)

    def meet(self, link: Link, wait: float) -> dict[str, int]:
        """Wait for the sites, and return how many records each has."""
        self._link, self._wait = link, wait
        self._sizes = dict(zip(link.names, gather(link, wait), strict=True))
        return self._sizes

    def _make_blueprint(self, trainer: Trainer, records: Records) -> Blueprint:
        digest = hashlib.sha256(repr(self._sizes).encode()).hexdigest()[:16]
        shards, like = Separate(tuple(self._sizes.values()), digest), ClientTrainer.like(trainer)
        return Blueprint(self.federation, self._module, like, records, shards)

    def _begin(self, blueprint: Blueprint, coordinator: Coordinator) -> None:
        super()._begin(blueprint, coordinator)
        terms, state = self._terms(blueprint, coordinator.level.multiplier), self._module.state_dict
        quorum, ledger = self.federation.quorum, self.federation.ledger_path
        self._remote = RemoteClients(self._link, terms, state, blueprint.intake, quorum, self._wait)
        # A run that was cut off in its first round has a ledger, and no checkpoint.
        self._remote.offer(is_new=not (self._restored or (ledger and ledger.exists())))

    def _connect(self, states: ClientStates) -> Clients:
        return self._remote

    def _terms(self, blueprint: Blueprint, multiplier: float) -> wire.Terms:
        module, trainer = self._module, self._module.trainer
        data = getattr(trainer, "datamodule", None)
        assert isinstance(module, Detector)
        assert isinstance(data, DetectionDataModule)
        federation, plan, privacy = self.federation, blueprint.plan, blueprint.plan.privacy
        algorithm = federation.algorithm
        try:
            return wire.Terms(
                run=secrets.token_hex(16),
                is_new=True,
                client=0,
                sizes=plan.sizes,
                rounds=plan.rounds,
                fraction=federation.fraction,
                local_steps=plan.steps(0),
                batch_size=plan.batch_size,
                keep_optimizer_state=federation.keep_optimizer_state,
                seed=plan.seed,
                mechanism=privacy.name,
                epsilon=privacy.epsilon,
                delta=privacy.delta,
                clip=privacy.clip,
                multiplier=multiplier,
                schedule=_part(privacy.schedule),
                proximal=algorithm.mu if isinstance(algorithm, FedProx) else None,
                compression=_part(federation.compression),
                class_names=tuple(module.class_names),
                model={k: v for k, v in module.hparams.items() if k != "class_names"},
                trainable=tuple(blueprint.layout.parameter_names),
                optimization=asdict(module.optimization),
                gradient_clip=trainer.gradient_clip_val,
                clips_by_value=trainer.gradient_clip_algorithm == "value",
                image_size=data.image_size,
                augmentation=asdict(data.augmentation) if data.augmentation else None,
            )
        except ValidationError as error:
            raise ValueError(f"Sites can't be asked for {wire.first_fault(error)}") from None


def _part(part: Any) -> wire.Part | None:
    return part and wire.Part(name=type(part).__name__, options=vars(part))
