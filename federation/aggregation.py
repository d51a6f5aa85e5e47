"""From the clients' replies to one update."""

import warnings
from collections import defaultdict
from collections.abc import Iterable, Mapping

from torch import Tensor

from fediod.federation.messages import Reply


def weighted_mean(
    replies: Iterable[Reply], sizes: Mapping[int, int]
) -> tuple[Tensor, dict[str, float]]:
    """FedAvg (McMahan et al., AISTATS 2017) of updates and metrics, holding one reply at a time.

    `sizes` are the cohort's public sizes, so no reply has a say in its own weight.
    """
    total = sum(sizes.values())
    update: Tensor | None = None
    metrics: dict[str, float] = defaultdict(float)
    for reply in replies:
        share = sizes[reply.client] / total
        update = reply.update.new_zeros(reply.update.shape) if update is None else update
        if reply.update.isfinite().all():
            update.add_(reply.update, alpha=share)
        else:
            warnings.warn(
                "A client's training diverged, and its update counts as zero. Lower the learning "
                "rate.",
                stacklevel=1,
            )
        for name, value in reply.metrics.items():
            metrics[name] += share * value
    assert update is not None, "a cohort is never empty"
    return update, dict(metrics)
