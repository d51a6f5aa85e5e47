"""A fit whose records are canaries: each pulls hard on one weight of its own, or is absent."""

import io
import math
import tempfile
import warnings
from contextlib import redirect_stdout
from dataclasses import dataclass

import numpy as np
import torch
from lightning import LightningModule, Trainer
from torch import Tensor, nn
from torch.utils.data import DataLoader, TensorDataset

from fediod.auditing.bound import lower_bound
from fediod.federation.messages import Reply
from fediod.federation.strategy import FederatedStrategy
from fediod.privacy.guarantee import Guarantee
from fediod.privacy.mechanism import NoPrivacy
from fediod.privacy.secure_random import SecureRandom
from fediod.privacy.settings import Privacy
from fediod.wiring import SILENT

CANARY_RANGE = (100, 20_000)
_STRENGTH = 1e6  # in clips, so that any that isn't clipped stands out
_POOLED_STRENGTH = 20.0  # a trusted server would turn away a sum of stronger ones unread


@dataclass(frozen=True, kw_only=True)
class Audit:
    """`lower_bound` holds with the chance `confidence`. `ceiling` is that of a perfect attack."""

    guarantee: Guarantee
    claimed: float | None
    lower_bound: float
    ceiling: float
    confidence: float

    @property
    def refuted(self) -> bool:
        return self.claimed is not None and self.lower_bound > self.claimed


class Perch(LightningModule):
    """A record (position, pull) has a gradient of minus `pull` at that weight, and 0 elsewhere."""

    independent_records = True

    def __init__(self, positions: int) -> None:
        super().__init__()
        self.layer = nn.Linear(positions, 1, bias=False)
        nn.init.zeros_(self.layer.weight)

    def training_step(self, batch: list[Tensor], batch_idx: int) -> Tensor:
        positions, pulls = batch
        inputs = pulls.new_zeros(len(pulls), self.layer.in_features)
        loss: Tensor = -self.layer(inputs.scatter(1, positions[:, None], pulls[:, None])).mean()
        return loss

    def validation_step(self, batch: list[Tensor], batch_idx: int) -> None:
        """Validation records let the fit check, and then take, its batched path."""

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.SGD(self.parameters(), lr=1.0)


def audit(
    privacy: Privacy,
    *,
    encryption: str = "none",
    clients: int = 5,
    rounds: int = 1,
    local_steps: int = 1,
    fraction: float = 1.0,
    sampling_rate: float = 1.0,
    canaries: int = 2000,
    confidence: float = 0.95,
) -> Audit:
    """Train on canaries, and guess which were there from all that the trust model lets one see.

    That is each upload under local trust, and otherwise the model. Per client, each canary is a
    client, whatever `clients` says. The other options are those of `FederatedStrategy`.
    """
    if not CANARY_RANGE[0] <= canaries <= CANARY_RANGE[1]:
        raise ValueError(f"canaries must be from 100 to 20,000, not {canaries}.")
    if not (0.5 <= confidence < 1 and 0 < sampling_rate <= 1 and rounds >= 1):
        raise ValueError("confidence is from 0.5 to below 1, sampling_rate up to 1, rounds from 1.")
    clients = canaries if privacy.unit == "client" else clients
    present = SecureRandom(privacy.noise_seed, (-1,)).uniform(canaries) < 0.5
    strength = _POOLED_STRENGTH if privacy.is_pooled else _STRENGTH
    positions, pulls = torch.arange(canaries), torch.full((canaries,), strength * privacy.clip)
    uploaded = torch.zeros(canaries, dtype=torch.float64)

    def watch(reply: Reply) -> None:
        uploaded[reply.client :: clients] += reply.plain[reply.client : canaries : clients].cpu()

    sees_uploads = encryption == "none" and not privacy.is_pooled
    strategy = FederatedStrategy(
        clients=clients,
        privacy=privacy,
        encryption=encryption,
        fraction=fraction,
        local_steps=local_steps,
        partition=lambda *_: [np.arange(client, canaries, clients) for client in range(clients)],
        on_reply=watch if sees_uploads else None,
    )
    batch_size = math.ceil(sampling_rate * canaries / clients)
    training = DataLoader(TensorDataset(positions, pulls * present), batch_size)
    _fit(perch := Perch(canaries), strategy, rounds, training, TensorDataset(positions, pulls))

    scores = uploaded if sees_uploads else perch.layer.weight.detach()[0].cpu()
    truth, guarantee = present.numpy(), strategy.guarantee
    assert guarantee is not None
    nominal = None if isinstance(privacy.method, NoPrivacy) else privacy.epsilon * rounds
    return Audit(
        guarantee=guarantee,
        claimed=guarantee.epsilon if privacy.is_sound else nominal,
        lower_bound=lower_bound(scores.numpy(), truth, privacy.delta, confidence),
        ceiling=lower_bound(truth.astype(float), truth, privacy.delta, confidence),
        confidence=confidence,
    )


def _fit(
    perch: Perch, strategy: FederatedStrategy, rounds: int, data: DataLoader, public: TensorDataset
) -> None:
    with tempfile.TemporaryDirectory() as folder, redirect_stdout(io.StringIO()):
        trainer = Trainer(strategy=strategy, max_epochs=rounds, default_root_dir=folder, **SILENT)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The noise will drown")  # nothing is to be learnt
            trainer.fit(perch, data, DataLoader(public, len(public)))
