"""What a round logs."""

import warnings
from functools import lru_cache

import torch

from fediod.federation.intake import Intake
from fediod.federation.messages import Broadcast
from fediod.federation.tally import Tally
from fediod.privacy.encryption import PublicKey


def round_metrics(
    broadcast: Broadcast, chosen: int, tally: Tally, intake: Intake, skipped: bool
) -> dict[str, float]:
    plan = intake.plan
    if tally.rejected:
        warnings.warn(
            "A client's update was not finite, malformed or far too large, and is left out. If its "
            "training diverged, lower the learning rate.",
            stacklevel=1,
        )
    if skipped:
        warnings.warn("Too few usable updates arrived, so a round was skipped.", stacklevel=1)
    metrics = {name: total / tally.metrics_weight for name, total in tally.metrics.items()}
    if plan.privacy.adapts_noise:
        metrics["noise_multiplier"] = broadcast.level.multiplier
    elif plan.privacy.adaptation:
        metrics["clip"] = broadcast.level.clip
    if plan.has_secret_cohorts:  # real counts and times would tell who took part
        return metrics | _expected_traffic(broadcast, intake)
    return metrics | {
        "download_mb": tally.download_bytes / 1e6,
        "upload_mb": tally.upload_bytes / 1e6,
        "simulated_seconds": tally.seconds,
        "lost": float(chosen - len(tally.senders)),
        "rejected": float(len(tally.rejected)),
        "skipped": float(skipped),
    }


def _expected_traffic(broadcast: Broadcast, intake: Intake) -> dict[str, float]:
    key, length = broadcast.public_key, intake.length
    upload = _ciphertext_bytes(key, length) if key else length * intake.layout.dtype.itemsize
    sizes = {"download_mb": broadcast.nbytes, "upload_mb": upload}
    return {name: intake.plan.cohort_size * size / 1e6 for name, size in sizes.items()}


@lru_cache(maxsize=1)
def _ciphertext_bytes(key: PublicKey, length: int) -> int:
    return key.encrypt(torch.zeros(length)).nbytes
