"""One fit at the server's rank: its ledger, its rounds, and the state that resumes it."""

import uuid
import warnings
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from lightning import Trainer

from fediod.federation.adaptation import first_level
from fediod.federation.algorithms import Scaffold
from fediod.federation.blueprint import Blueprint
from fediod.federation.briefing import drowning_warning, guarantee_sentence
from fediod.federation.client import Client
from fediod.federation.global_model import GlobalModel, GradientStep
from fediod.federation.server import Server, ServerState
from fediod.federation.server_module import sealed
from fediod.federation.tally import Clients
from fediod.federation.workers.jobs import ClientStates
from fediod.privacy.budget import Budget
from fediod.privacy.encryption import KeyHolder
from fediod.privacy.guarantee import Guarantee
from fediod.privacy.ledger import Ledger
from fediod.privacy.provenance import has_record, record_spend, recorded_spend
from fediod.privacy.schedules import NoiseLevel
from fediod.privacy.secure_random import SecureRandom

FORMAT = 1


class Coordinator:
    """`restored` is the `state_dict` of the fit that this one resumes.

    `connect` gives the clients, at the first round. It gets their states, which checkpoints keep.
    """

    def __init__(
        self,
        blueprint: Blueprint,
        connect: Callable[[ClientStates], Clients],
        trainer: Trainer,
        restored: Mapping[str, Any] | None,
    ) -> None:
        self._blueprint, self._connect, self._trainer = blueprint, connect, trainer
        self._federation, self._plan = blueprint.federation, blueprint.plan
        self._module, self._privacy = trainer.lightning_module, blueprint.plan.privacy
        self._inherited = recorded_spend(self._module)
        self._start_is_assumed_public = not has_record(self._module) and restored is None
        self._client_states: ClientStates = {}
        self._stepper = Client(0)  # holds the optimiser's state if clients send gradients
        self._key_holder = self._make_key_holder() if self._federation.is_encrypted else None
        ledger_path = self._federation.ledger_path
        if restored is not None:
            self._restore(restored)
            ledger_path = ledger_path or restored["ledger"]
        blueprint.earlier_releases = len(self._inherited.releases) if self._inherited else 0
        self._ledger = self._open_ledger(ledger_path, restored) if self._privacy.is_sound else None
        if restored is None:
            self._state = self._first_state()
        else:
            self._state = ServerState(NoiseLevel(**restored["level"]), restored["control"])
            record_spend(self._module, self.spend)

    @property
    def spend(self) -> Guarantee | None:
        """What the weights carry at any point of the fit: its whole budget.

        When a fit is stopped, and which checkpoint is picked, can depend on the data.
        """
        if self._ledger is not None:
            adapted = self._privacy.adapts_noise and self._ledger.turns
            return self._ledger.spent() if adapted else self._ledger.planned
        if self._privacy.public_data:
            return self._inherited
        return Guarantee(mechanism=self._privacy.name)

    @property
    def level(self) -> NoiseLevel:
        return self._state.level

    def brief(self) -> None:
        """Tell the user what the fit guarantees, and warn if it can't learn."""
        plan, release, assumed = self._plan, self._blueprint.release, self._start_is_assumed_public
        print(guarantee_sentence(self._federation, self.spend, plan.rounds, assumed))
        if self._ledger is None or release is None:
            return
        if warning := drowning_warning(release, self._ledger.budget, plan):
            warnings.warn(warning, stacklevel=1)

    def run_round(self, index: int) -> dict[str, float] | None:
        """The round's metrics, or None if the budget allows no more."""
        layout = self._blueprint.layout
        layout.check_unchanged(self._module)
        logged = {name: float(value) for name, value in self._trainer.callback_metrics.items()}
        random = SecureRandom(self._privacy.noise_seed, (self._blueprint.earlier_releases, index))
        try:
            with sealed(self._module, layout) if self._ledger else nullcontext():
                metrics = self._server.run_round(index, logged, random)
        finally:
            record_spend(self._module, self.spend)
        if metrics and self._ledger and (epsilon := self._ledger.spent().epsilon) is not None:
            metrics["epsilon"] = epsilon
        return metrics

    def state_dict(self) -> dict[str, Any]:
        return {
            "format": FORMAT,
            "terms": self._terms(),
            "ledger": self._ledger and str(self._ledger.path.resolve()),
            "inherited": self._inherited and self._inherited.to_dict(),
            "level": asdict(self._state.level),
            "control": self._state.control,
            "optimizer": self._stepper.optimizer_state,
            "clients": self._client_states,
        }

    def _terms(self) -> dict[str, Any]:
        """What decides whose spend is whose, and so may not change when a fit resumes."""
        return {
            "mechanism": self._privacy.name,
            "algorithm": type(self._federation.algorithm).__name__,
            "public_data": self._privacy.public_data,
            "seed": self._federation.seed,
            "fraction": self._federation.fraction,
            "partition": self._plan.partition,
        }

    def _first_state(self) -> ServerState:
        layout, control = self._blueprint.layout, None
        if isinstance(self._federation.algorithm, Scaffold):
            control = torch.zeros(layout.parameter_count, dtype=layout.dtype)
        return ServerState(first_level(self._privacy, self._ledger), control)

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
        self._stepper.optimizer_state = state["optimizer"]
        self._client_states.update(state["clients"])

    def _make_key_holder(self) -> KeyHolder:
        plan = self._plan
        summands = len(plan.sizes) if plan.has_secret_cohorts else plan.cohort_size
        return KeyHolder(self._federation.quorum, summands)

    def _open_ledger(self, path: str | Path | None, restored: object) -> Ledger:
        path = Path(path or f"{self._trainer.default_root_dir}/ledgers/{uuid.uuid4().hex}.json")
        if restored is not None and not path.exists():
            raise FileNotFoundError(
                f"The ledger {path} is missing. Without it, what the fit released after this "
                "checkpoint is unknown, so it can't resume."
            )
        return Ledger(path, Budget(self._privacy, self._plan.exposure(), self._inherited))

    @cached_property
    def _server(self) -> Server:
        """Built at the first round, so that the replicas have what `on_train_start` did."""
        blueprint, module = self._blueprint, self._module
        # Lightning's wrapper, whose steps are `global_step`.
        optimizer: Any = self._trainer.strategy._lightning_optimizers[0]
        step = None
        if self._plan.sends_gradients:
            step = GradientStep(blueprint.workbench(module.device), self._stepper)
        return Server(
            federation=self._federation,
            plan=self._plan,
            model=GlobalModel(module, optimizer, blueprint.layout, step),
            clients=self._connect(self._client_states),
            intake=blueprint.intake,
            state=self._state,
            ledger=self._ledger,
            release=blueprint.release,
            key_holder=self._key_holder,
        )
