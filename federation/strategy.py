"""The Lightning Strategy: it maps the Trainer's epochs to rounds, and wires up the two halves."""

import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch
from lightning import LightningDataModule, LightningModule, Trainer
from lightning.pytorch.plugins.environments import ClusterEnvironment
from lightning.pytorch.strategies import SingleDeviceStrategy
from lightning.pytorch.trainer.states import TrainerFn
from tqdm import tqdm

from fediod.federation.aggregators import Aggregator
from fediod.federation.algorithms import FedAvg
from fediod.federation.attacks import Attack, WithFaults
from fediod.federation.blueprint import Blueprint
from fediod.federation.checkpoint_io import AtomicCheckpointIO, checkpoint_spend
from fediod.federation.cluster import Cluster
from fediod.federation.compression import Compression
from fediod.federation.coordinator import Coordinator
from fediod.federation.messages import Reply
from fediod.federation.network import Network
from fediod.federation.options import Federation
from fediod.federation.records import Records
from fediod.federation.server_module import (
    Round,
    check_supported,
    keep_step_count,
    make_global_model,
    restore_module,
)
from fediod.federation.shards import Partition
from fediod.federation.tally import Clients
from fediod.federation.workers.jobs import ClientStates, SimulatedClients
from fediod.privacy.guarantee import Guarantee
from fediod.privacy.provenance import record_spend, recorded_spend
from fediod.privacy.settings import Privacy


class FederatedStrategy(SingleDeviceStrategy):
    """Trains an ordinary LightningModule with federated averaging over simulated clients.

    One epoch of the Trainer is one round and one `global_step`, so `max_epochs` is the number of
    rounds. The training loader's data set is split between the clients. Validation and test data
    stay with the server, and count as public.

    The module carries what its weights have spent as `privacy_spent`, and a later fit counts it.

    Args:
        clients: How many clients share the training data.
        privacy: By default, Gaussian noise per record at a total epsilon of 3.
        algorithm: `FedAvg` by default, `FedProx`, `Scaffold` or `FedAdam`.
        aggregator: In place of the mean: `Krum`, `MultiKrum`, `Median`, `TrimmedMean` or
            `AdaptiveWeighted`.
        encryption: `ckks` lets the server add up updates that it can't read.
        compression: Of uploads: `TopK`, `Threshold` or `Quantize`.
        attack: Simulated faulty clients: `LabelFlip`, `SignFlip`, `Noise`, `Alie`, `InnerProduct`.
        network: A simulated `Network`; by default one that loses nothing.
        fraction: The share of the clients that train in each round.
        local_epochs: Passes over a client's data in one round, or a fraction of one.
        local_steps: Steps in one round, in place of `local_epochs`.
        partition: `(dataset, clients, rng) -> indices of each client`; equal and IID by default.
        keep_optimizer_state: Whether a client keeps its momentum between rounds. Under per-client
            privacy it never does.
        workers: Processes that run clients on the CPU; by default one for each core. On GPUs,
            the Trainer's `devices` share the clients.
        seed: Decides partition, cohorts and data order. Noise never comes from it.
        ledger_path: Where the spend is recorded; a new file in the Trainer's folder by default.
        on_reply: Called at the server with each readable `Reply` that it receives.
    """

    strategy_name = "federated"

    def __init__(
        self,
        *,
        clients: int = 5,
        privacy: Privacy | None = None,
        algorithm: FedAvg | None = None,
        aggregator: Aggregator | None = None,
        encryption: str = "none",
        compression: Compression | None = None,
        attack: Attack | None = None,
        network: Network | None = None,
        fraction: float = 1.0,
        local_epochs: float = 1,
        local_steps: int | None = None,
        partition: Partition | None = None,
        keep_optimizer_state: bool = True,
        workers: int | None = None,
        seed: int = 0,
        ledger_path: str | Path | None = None,
        on_reply: Callable[[Reply], None] | None = None,
    ) -> None:
        super().__init__(checkpoint_io=AtomicCheckpointIO())
        self.federation = Federation(
            clients=clients,
            privacy=privacy or Privacy(),
            algorithm=algorithm or FedAvg(),
            aggregator=aggregator,
            encryption=encryption,
            compression=compression,
            attack=attack,
            network=network or Network(),
            fraction=fraction,
            local_epochs=local_epochs,
            local_steps=local_steps,
            partition=partition,
            keep_optimizer_state=keep_optimizer_state,
            workers=workers,
            seed=seed,
            ledger_path=Path(ledger_path) if ledger_path else None,
            on_reply=on_reply,
        )
        self.cluster_environment: ClusterEnvironment | None = None
        self.parallel_devices: list[torch.device] = []
        self.round_seconds: list[float] = []
        self._cluster: Cluster | None = None
        self._blueprint: Blueprint | None = None
        self._coordinator: Coordinator | None = None  # at rank 0
        self._restored: Mapping[str, Any] | None = None
        self._is_global_model = False

    @property
    def guarantee(self) -> Guarantee | None:
        """What the module's weights have spent so far; None while they are public."""
        return recorded_spend(self._module)

    @property
    def is_global_zero(self) -> bool:
        return self._cluster is None or self._cluster.is_server

    @property
    def _module(self) -> LightningModule:
        assert self.lightning_module is not None
        return self.lightning_module

    def set_world_ranks(self) -> None:
        """The Trainer calls this once it has set `cluster_environment` and `parallel_devices`."""
        assert self.cluster_environment is not None
        self._cluster = Cluster(self.cluster_environment, self.parallel_devices)
        self._root_device = self._cluster.devices[0]

    def setup(self, trainer: Trainer) -> None:
        fitting = trainer.state.fn == TrainerFn.FITTING
        if fitting:
            check_supported(self._module, trainer)
        super().setup(trainer)
        if fitting:
            make_global_model(self._module)
            self._is_global_model = True
            trainer.log_every_n_steps = 1  # type: ignore[attr-defined]
            self._blueprint = self._coordinator = None

    def setup_optimizers(self, trainer: Trainer) -> None:
        weights = [weight for weight in self._module.parameters() if weight.requires_grad]
        if not weights:
            raise ValueError("The module has no trainable weights.")
        self.optimizers = [self.federation.algorithm.server_optimizer(weights)]
        self.lr_scheduler_configs = []

    def process_dataloader(self, dataloader: object) -> object:
        trainer = self._module.trainer
        if trainer.state.fn != TrainerFn.FITTING or trainer.validating or trainer.sanity_checking:
            return dataloader
        if self._blueprint is not None:
            raise ValueError("Federated training takes one training loader, and never reloads it.")
        assert self._cluster is not None
        self._blueprint = self._make_blueprint(trainer, Records.from_loader(dataloader))
        if self._cluster.is_server:
            self._coordinator = Coordinator(self._blueprint, self._connect, trainer, self._restored)
            self._begin(self._blueprint, self._coordinator)
        return [Round()]

    def batch_to_device(self, batch: Any, *args: Any, **kwargs: Any) -> Any:
        return (
            batch if isinstance(batch, Round) else super().batch_to_device(batch, *args, **kwargs)
        )

    def training_step(self, *args: Any, **kwargs: Any) -> None:
        assert self._cluster is not None
        assert self._blueprint is not None
        if self._coordinator is None:
            self._cluster.serve(self._blueprint, self._module)
            self._module.trainer.should_stop = True
            return
        trainer, started = self._module.trainer, time.perf_counter()
        index = trainer.global_step
        metrics = self._coordinator.run_round(index)
        if metrics is None:
            tqdm.write(f"Stopped after round {index}: another would overspend the privacy budget.")
            trainer.should_stop = True
            return
        self.round_seconds.append(time.perf_counter() - started)
        if not self._blueprint.plan.has_secret_cohorts:  # a round's length tells who took part
            metrics["seconds"] = self.round_seconds[-1]
        self._module.log_dict(metrics | {"round": float(index + 1)}, batch_size=1)

    def save_checkpoint(self, checkpoint: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        spent = self.guarantee
        if self._coordinator is not None:
            checkpoint["federation"] = self._coordinator.state_dict()
            spent = self._coordinator.spend
        checkpoint["privacy_spent"] = spent and spent.to_dict()
        if self.federation.privacy.is_sound:  # a datamodule's arguments and state may be its data
            datamodule = getattr(self._module.trainer, "datamodule", None)
            checkpoint.pop(type(datamodule).__qualname__, None)
            checkpoint.pop(LightningDataModule.CHECKPOINT_HYPER_PARAMS_KEY, None)
        super().save_checkpoint(checkpoint, *args, **kwargs)

    def load_model_state_dict(self, checkpoint: Mapping[str, Any], strict: bool = True) -> None:
        super().load_model_state_dict(checkpoint, strict)
        if self._module.trainer.state.fn == TrainerFn.FITTING:
            if "federation" not in checkpoint:
                raise ValueError("Only a checkpoint of a federated fit can resume one.")
            self._restored = checkpoint["federation"]
        record_spend(self._module, checkpoint_spend(checkpoint))

    def on_exception(self, exception: BaseException) -> None:
        self._end_fit(finished=False)

    def teardown(self) -> None:
        self._end_fit(finished=True)
        super().teardown()

    def _make_blueprint(self, trainer: Trainer, records: Records) -> Blueprint:
        return Blueprint.simulated(self.federation, trainer, records)

    def _begin(self, blueprint: Blueprint, coordinator: Coordinator) -> None:
        """At rank 0, before the first round."""
        coordinator.brief()

    def _connect(self, states: ClientStates) -> Clients:
        assert self._cluster is not None
        assert self._blueprint is not None
        blueprint, attack = self._blueprint, self.federation.attack
        handler = self._cluster.open(blueprint, self._module)
        clients = SimulatedClients(handler, states, blueprint.plan, self.federation.network)
        if attack is None:
            return clients
        size = blueprint.layout.parameter_count
        return WithFaults(clients, attack, blueprint.faulty, blueprint.plan, size)

    def _end_fit(self, finished: bool) -> None:
        if self._cluster is not None:
            self._cluster.close()
            if finished and self._is_global_model and self._blueprint and self._cluster.is_server:
                self._cluster.dismiss_ranks(self._blueprint, self._module)
        if self._is_global_model:
            keep_step_count(self._module.trainer)
            restore_module(self._module)
        self._is_global_model, self._restored = False, None
