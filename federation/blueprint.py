"""The parts of one fit that the server, every rank and every real site must build alike."""

from dataclasses import replace
from functools import cached_property
from typing import Self

import numpy as np
import torch
from lightning import LightningModule, Trainer
from torch.utils._pytree import tree_leaves
from torch.utils.data import DataLoader, Dataset, IterableDataset

from fediod.federation.algorithms import Scaffold
from fediod.federation.attacks import LabelFlip, with_flipped_labels
from fediod.federation.client import ClientHalf, Workbench
from fediod.federation.intake import Intake
from fediod.federation.layout import Layout
from fediod.federation.local_training import PerClient, Unprotected
from fediod.federation.options import Federation
from fediod.federation.per_record import PerRecord
from fediod.federation.plan import Plan
from fediod.federation.records import Records
from fediod.federation.replica import ClientTrainer, Replica
from fediod.federation.seeding import isolated_globals
from fediod.federation.server_module import restore_module
from fediod.federation.shards import Holdings, Shards
from fediod.privacy.encryption import GRID
from fediod.privacy.mechanism import Mechanism
from fediod.privacy.noised_sum import NoisedSum
from fediod.privacy.schedules import AdaptiveClip


class Blueprint:
    """From options and data to the plan, the layout, the release, the intake and client halves.

    `public` are records on which to check that a module keeps its records apart.
    """

    def __init__(
        self,
        federation: Federation,
        module: LightningModule,
        trainer: ClientTrainer,
        records: Records,
        shards: Holdings,
        public: Dataset | None = None,
    ) -> None:
        self._module, self._trainer, self._public = module, trainer, public
        self._records, self._shards = records, shards
        privacy = federation.privacy
        self.layout = Layout(module, with_buffers=not privacy.is_sound)
        self.plan = Plan(
            sizes=shards.sizes,
            partition=shards.digest,
            rounds=trainer.max_epochs,
            cohort_size=federation.cohort_size,
            local_epochs=federation.local_epochs,
            local_steps=federation.local_steps,
            batch_size=records.batch_size,
            drop_last=records.drop_last,
            privacy=privacy,
            seed=federation.seed,
        )
        if privacy.per_record:  # only now is the length of an epoch known
            federation = replace(federation, local_steps=self.plan.steps(0))
        self.federation = federation
        self.faulty = federation.attack.faulty(self.plan) if federation.attack else frozenset()
        if isinstance(federation.attack, LabelFlip):
            self._flip_labels()
        federation.network.check_deadline(self.plan)
        self.earlier_releases = 0

    @classmethod
    def simulated(cls, federation: Federation, trainer: Trainer, records: Records) -> Self:
        """Deal a Trainer's training data out to the clients."""
        if federation.privacy.is_sound:
            records.check_distinct()
        shards = Shards(records.dataset, federation.clients, federation.partition, federation.seed)
        public = _validation_records(trainer) if federation.privacy.per_record else None
        module = trainer.lightning_module
        return cls(federation, module, ClientTrainer.like(trainer), records, shards, public)

    @cached_property
    def release(self) -> NoisedSum | None:
        mechanism, schedule = self.plan.privacy.method, self.plan.privacy.adaptation
        if not isinstance(mechanism, Mechanism):
            return None
        return NoisedSum(
            mechanism=mechanism,
            size=self.layout.size,
            shares=self.federation.noise_shares,
            vote_share=schedule.share if isinstance(schedule, AdaptiveClip) else 0,
            grid=GRID if self.federation.is_encrypted else 0,
            dtype=self.layout.dtype,
        )

    @cached_property
    def intake(self) -> Intake:
        federation, layout = self.federation, self.layout
        length = self.release.length if self.release else layout.size
        return Intake(
            plan=self.plan,
            layout=layout,
            length=length + layout.parameter_count * isinstance(federation.algorithm, Scaffold),
            compression=federation.compression,
            holds_all=federation.reads_replies,
        )

    def sample(self) -> torch.Tensor:
        """Means of a few records, by which two ranks can tell that they have the same data."""
        clients = np.linspace(0, len(self.plan.sizes), 16, endpoint=False).astype(int)
        spread = np.array([self._shards[c][n % self.plan.sizes[c]] for n, c in enumerate(clients)])
        with isolated_globals():
            records = [self._records.fetch(index, [0]) for index in spread[:, None]]
        tensors = (leaf for leaf in tree_leaves(records) if isinstance(leaf, torch.Tensor))
        return torch.stack([tensor.double().mean() for tensor in tensors])

    def client_half(self, device: torch.device, *, guarded: bool = False) -> ClientHalf:
        bench = self.workbench(device)
        if self.release is None:
            return Unprotected(bench)
        if self.plan.privacy.per_client:
            return PerClient(bench, self.release)
        release = replace(self.release, is_coarse=guarded)
        return PerRecord(bench, release, self._public, guarded=guarded)

    def workbench(self, device: torch.device) -> Workbench:
        replica = Replica(self._module, replace(self._trainer))
        restore_module(replica.module.to(device))
        return Workbench(
            federation=self.federation,
            replica=replica,
            records=self._records,
            shards=self._shards,
            layout=self.layout,
            plan=self.plan,
            earlier_releases=self.earlier_releases,
        )

    def _flip_labels(self) -> None:
        owners = (self._trainer.datamodule, self._module)
        names = next(filter(None, (getattr(owner, "class_names", None) for owner in owners)), None)
        if names is None:
            raise ValueError("To flip labels, the module or the datamodule needs `class_names`.")
        indices = np.array([i for c in self.faulty for i in self._shards[c]], int)
        flipped = with_flipped_labels(self._records.dataset, indices, len(names))
        self._records = replace(self._records, dataset=flipped)


def _validation_records(trainer: Trainer) -> Dataset | None:
    source = trainer.fit_loop.epoch_loop.val_loop._data_source
    loader = source.dataloader() if source.is_defined() else None
    if isinstance(loader, DataLoader) and not isinstance(loader.dataset, IterableDataset):
        return loader.dataset
    return None
