"""One fit: a server and its simulated clients, built from a Trainer's module and data."""

import hashlib
import uuid
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from lightning import Trainer
from torch.utils.data import DataLoader, Dataset, IterableDataset

from fediod.federation.briefing import drowning_warning, guarantee_sentence
from fediod.federation.client import (
    Client,
    LocalTraining,
    PerClient,
    PerRecord,
    Unprotected,
    Workbench,
)
from fediod.federation.in_process import InProcessClients
from fediod.federation.layout import Layout
from fediod.federation.plan import Plan
from fediod.federation.records import Partition, Records
from fediod.federation.replica import ClientTrainer, Replica
from fediod.federation.server import Server
from fediod.federation.server_module import restore_module, sealed
from fediod.privacy.guarantee import Guarantee
from fediod.privacy.ledger import Ledger
from fediod.privacy.mechanism import Mechanism
from fediod.privacy.noised_sum import NoisedSum
from fediod.privacy.provenance import has_record, record_spend, recorded_spend
from fediod.privacy.settings import Privacy

FORMAT = 1


@dataclass(frozen=True, kw_only=True)
class Federation:
    """The options of `FederatedStrategy`, which documents them."""

    clients: int
    privacy: Privacy
    fraction: float
    local_epochs: int
    local_steps: int | None
    partition: Partition | None
    keep_optimizer_state: bool
    seed: int
    ledger_path: Path | None

    def __post_init__(self) -> None:
        for name in ("clients", "local_epochs", "local_steps"):
            if (value := getattr(self, name)) is not None and value < 1:
                raise ValueError(f"{name} must be at least 1, not {value}.")
        if not 0 < self.fraction <= 1:
            raise ValueError(f"fraction must be above 0 and at most 1, not {self.fraction}.")
        if self.seed < 0:
            raise ValueError(f"seed must be at least 0, not {self.seed}.")


class Simulation:
    """`restored` is the `state_dict` of the fit that this one resumes."""

    def __init__(
        self,
        federation: Federation,
        trainer: Trainer,
        records: Records,
        restored: Mapping[str, Any] | None,
    ) -> None:
        self._federation, self._trainer, self._records = federation, trainer, records
        self._module, self._privacy = trainer.lightning_module, federation.privacy
        if self._privacy.is_sound:
            records.check_distinct()
        shards = records.split(federation.clients, federation.partition, federation.seed)
        self._clients = [Client(index, shard) for index, shard in enumerate(shards)]
        self._layout = Layout(self._module, with_buffers=not self._privacy.is_sound)
        self._plan = Plan(
            sizes=tuple(len(shard) for shard in shards),
            partition=hashlib.sha256(b",".join(map(bytes, shards))).hexdigest()[:16],
            rounds=_rounds(trainer),
            fraction=federation.fraction,
            local_epochs=federation.local_epochs,
            local_steps=federation.local_steps,
            batch_size=records.batch_size,
            drop_last=records.drop_last,
            per_record=self._privacy.per_record,
            seed=federation.seed,
        )
        self._inherited = recorded_spend(self._module)
        self._start_is_assumed_public = not has_record(self._module) and restored is None
        ledger_path = federation.ledger_path
        if restored is not None:
            self._restore(restored)
            ledger_path = ledger_path or restored["ledger"]
        self._ledger = self._open_ledger(ledger_path, restored) if self._privacy.is_sound else None
        if restored is not None:
            self._record_spend()

    @cached_property
    def planned(self) -> Guarantee | None:
        """The spend at the end of the fit."""
        return self._ledger.planned() if self._ledger else self._spent()

    def sentence(self) -> str:
        rounds, assumed = self._plan.rounds, self._start_is_assumed_public
        return guarantee_sentence(self._privacy, self.planned, rounds, assumed)

    def warning(self) -> str | None:
        if self._ledger is None:
            return None
        weights = self._layout.parameter_count
        return drowning_warning(self._privacy, self._ledger, self._plan, weights)

    def run_round(self, index: int) -> dict[str, float] | None:
        """The round's metrics, or None if the budget allows no more."""
        self._layout.check_unchanged(self._module)
        logged = {name: float(value) for name, value in self._trainer.callback_metrics.items()}
        try:
            with sealed(self._module, self._layout) if self._ledger else nullcontext():
                metrics = self._server.run_round(index, logged)
        finally:
            spent = self._record_spend()
        if metrics is not None and spent is not None and spent.epsilon is not None:
            metrics["epsilon"] = spent.epsilon
        return metrics

    def state_dict(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "terms": self._terms(),
            "ledger": self._ledger and str(self._ledger.path.resolve()),
            "inherited": self._inherited and self._inherited.to_dict(),
            "optimizers": [client.optimizer_state for client in self._clients],
        }

    def _terms(self) -> dict[str, Any]:
        """What decides whose spend is whose, and so may not change when a fit resumes."""
        return {
            "mechanism": self._privacy.method.name,
            "public_data": self._privacy.public_data,
            "seed": self._federation.seed,
            "fraction": self._federation.fraction,
            "partition": self._plan.partition,
        }

    def _restore(self, state: Mapping[str, Any]) -> None:
        if state["format"] != FORMAT:
            raise ValueError(f"The checkpoint has format {state['format']}: upgrade fediod.")
        for term, value in self._terms().items():
            if state["terms"][term] != value:
                raise ValueError(
                    f"The checkpoint was made with {term}={state['terms'][term]}, and can't be "
                    f"resumed with {value}."
                )
        self._inherited = state["inherited"] and Guarantee.from_dict(state["inherited"])
        for client, optimizer_state in zip(self._clients, state["optimizers"], strict=True):
            client.optimizer_state = optimizer_state

    def _open_ledger(self, path: str | Path | None, restored: object) -> Ledger:
        path = Path(path or f"{self._trainer.default_root_dir}/ledgers/{uuid.uuid4().hex}.json")
        if restored is not None and not path.exists():
            raise FileNotFoundError(
                f"The ledger {path} is missing. Without it, what the fit released after this "
                "checkpoint is unknown, so it can't resume."
            )
        return Ledger(path, self._privacy, self._plan.exposure(), self._inherited)

    def _spent(self) -> Guarantee | None:
        if self._ledger is not None:
            return self._ledger.spent()
        if self._privacy.public_data:
            return self._inherited
        return Guarantee(mechanism=self._privacy.method.name)

    def _record_spend(self) -> Guarantee | None:
        record_spend(self._module, spent := self._spent())
        return spent

    @cached_property
    def _server(self) -> Server:
        """Built at the first round, so that the replica has what `on_train_start` did."""
        optimizer: Any = self._trainer.strategy._lightning_optimizers[
            0
        ]  # its steps are global_step
        clients = InProcessClients(self._clients, self._local_training())
        return Server(self._module, optimizer, self._layout, self._plan, clients, self._ledger)

    def _local_training(self) -> LocalTraining:
        trainer, privacy = self._trainer, self._privacy
        client_trainer = ClientTrainer(
            max_epochs=self._plan.rounds,
            datamodule=getattr(trainer, "datamodule", None),
            autocast=trainer.precision_plugin.train_step_context,
            convert_input=trainer.precision_plugin.convert_input,
            gradient_clip_val=trainer.gradient_clip_val,
            gradient_clip_algorithm=trainer.gradient_clip_algorithm,
        )
        replica = Replica(self._module, client_trainer)
        restore_module(replica.module)
        bench = Workbench(
            replica=replica,
            records=self._records,
            layout=self._layout,
            plan=self._plan,
            privacy=privacy,
            keep_optimizer_state=self._federation.keep_optimizer_state,
            earlier_runs=len(self._inherited.releases) if self._inherited else 0,
        )
        if self._ledger is None:
            return Unprotected(bench)
        assert isinstance(privacy.method, Mechanism)
        release = NoisedSum(privacy.method, privacy.clip, self._ledger.noise_multiplier)
        if privacy.per_client:
            return PerClient(bench, release)
        return PerRecord(bench, release, _validation_records(trainer))


def _rounds(trainer: Trainer) -> int:
    limits = [limit for limit in (trainer.max_epochs, trainer.max_steps) if limit and limit > 0]
    if not limits:
        raise ValueError("Federated training needs a number of rounds: set Trainer(max_epochs=N).")
    return min(limits)


def _validation_records(trainer: Trainer) -> Dataset | None:
    source = trainer.fit_loop.epoch_loop.val_loop._data_source
    loader = source.dataloader() if source.is_defined() else None
    if isinstance(loader, DataLoader) and not isinstance(loader.dataset, IterableDataset):
        return loader.dataset
    return None
