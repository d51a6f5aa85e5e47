"""What a schedule gets to see of a round. All of it is computed from noised releases."""

from collections.abc import Sequence

import torch
from torch import Tensor

from fediod.federation.messages import Reply
from fediod.federation.plan import Plan
from fediod.privacy.ledger import Ledger
from fediod.privacy.schedules import AdaptiveClip, AdaptiveSigma, NoiseLevel
from fediod.privacy.settings import Privacy


def first_level(privacy: Privacy, ledger: Ledger | None) -> NoiseLevel:
    if ledger is None:
        return NoiseLevel(clip=1.0, multiplier=1.0)
    start = privacy.adaptation.start if isinstance(privacy.adaptation, AdaptiveSigma) else 1
    return NoiseLevel(privacy.clip, start * ledger.budget.even_multiplier)


def next_level(
    level: NoiseLevel, mean: Tensor, replies: Sequence[Reply], plan: Plan, ledger: Ledger | None
) -> NoiseLevel:
    schedule = plan.privacy.adaptation
    if isinstance(schedule, AdaptiveClip):
        return schedule.next(level, unclipped=(1 + float(mean[-1]) / level.clip) / 2)
    if isinstance(schedule, AdaptiveSigma):
        lowered = schedule.next(level, _variance(level, replies, plan))
        # Less noise costs more, and must leave enough for the rest of the run.
        return lowered if ledger is None or ledger.affords(lowered.multiplier) else level
    return level


def _variance(level: NoiseLevel, replies: Sequence[Reply], plan: Plan) -> float:
    """Equation 8 of Chen et al. Under a guarantee, less what the noise is known to add."""
    scales = [plan.scale(reply.client) / level.clip for reply in replies]
    scaled = torch.stack([reply.plain.cpu() for reply in replies]) * torch.tensor(scales)[:, None]
    variance = float((scaled - scaled.mean(0)).square().sum(1).mean())
    if not plan.privacy.is_sound:
        return variance
    count, size = scaled.shape
    noise = sum((scale * level.clip * level.multiplier) ** 2 for scale in scales) / count
    return variance - size * noise * (1 - 1 / count)
