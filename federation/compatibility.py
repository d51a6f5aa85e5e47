"""Which options can't go together. Runs are refused by this table, and the docs print it."""

from collections.abc import Callable
from typing import TYPE_CHECKING, NamedTuple

from fediod.federation.algorithms import Scaffold
from fediod.privacy.mechanism import NoPrivacy
from fediod.privacy.schedules import AdaptiveClip

if TYPE_CHECKING:
    from fediod.federation.options import Federation

_FEATURES: dict[str, Callable[["Federation"], object]] = {
    "central or distributed trust": lambda f: f.privacy.is_pooled,
    "distributed trust": lambda f: f.privacy.is_distributed,
    "per-client privacy": lambda f: f.privacy.per_client,
    "one per-record step a round": lambda f: f.privacy.per_record and f.local_steps == 1,
    "several per-record steps a round": lambda f: f.privacy.per_record and (f.local_steps or 0) > 1,
    "noise with no shares, such as Laplace": lambda f: (
        not getattr(f.privacy.method, "has_shares", 0)
    ),
    "no guarantee": lambda f: not f.privacy.is_sound,
    "a paper's noise": lambda f: (
        not (f.privacy.is_sound or isinstance(f.privacy.method, NoPrivacy))
    ),
    "adaptive sigma": lambda f: f.privacy.adapts_noise,
    "an adaptive clip": lambda f: isinstance(f.privacy.adaptation, AdaptiveClip),
    "encryption": lambda f: f.is_encrypted,
    "no encryption": lambda f: not f.is_encrypted,
    "SCAFFOLD": lambda f: isinstance(f.algorithm, Scaffold),
    "an aggregator other than the mean": lambda f: f.aggregator,
    "compression": lambda f: f.compression,
    "faulty clients": lambda f: f.attack,
    "random losses and no spare shares": lambda f: (
        f.network.loses_at_random and not f.privacy.dropouts
    ),
}


class Conflict(NamedTuple):
    one: str
    others: tuple[str, ...]
    reason: str
    remedy: str


_READERS = ("an aggregator other than the mean", "compression", "adaptive sigma", "faulty clients")
CONFLICTS = (
    Conflict(
        "central or distributed trust",
        _READERS,
        "Only a fixed sum may lie between clipping and the noise",
        "Set privacy.trust=local encryption=none",
    ),
    Conflict(
        "central or distributed trust",
        ("several per-record steps a round",),
        "A client's second step would follow from a first that lacks its noise",
        "Set federation.local_steps=1 and more rounds",
    ),
    Conflict(
        "distributed trust",
        ("noise with no shares, such as Laplace",),
        "The clients' noise would not add up to the mechanism's",
        "Use privacy=gaussian",
    ),
    Conflict(
        "distributed trust",
        ("no encryption",),
        "A share of the noise protects no single update",
        "Add encryption=ckks",
    ),
    Conflict(
        "distributed trust",
        ("random losses and no spare shares",),
        "Every round that lost an upload would be skipped",
        "Raise privacy.dropouts",
    ),
    Conflict(
        "encryption",
        _READERS,
        "The server can only add whole ciphertexts, and read or check none",
        "Set encryption=none",
    ),
    Conflict(
        "adaptive sigma",
        ("several per-record steps a round",),
        "The rule must know how much of an update is noise",
        "Set federation.local_steps=1 and more rounds",
    ),
    Conflict(
        "adaptive sigma",
        ("compression",),
        "The rule must know how much of an update is noise",
        "Set compression=none",
    ),
    Conflict(
        "an adaptive clip",
        ("no guarantee",),
        "There is no clip to adapt",
        "Use privacy=adaptive_clip",
    ),
    Conflict(
        "SCAFFOLD",
        ("per-client privacy", "a paper's noise"),
        "Its control variates would leave a client with no noise",
        "Use privacy=gaussian privacy.unit=record, or algorithm=fedprox",
    ),
    Conflict(
        "SCAFFOLD",
        ("one per-record step a round",),
        "One step has no drift to correct",
        "Raise federation.local_steps under local trust, or use algorithm=fedavg",
    ),
    Conflict(
        "SCAFFOLD",
        ("an aggregator other than the mean",),
        "The server's control variate must stay the mean of the clients'",
        "Use aggregator=mean, or algorithm=fedprox",
    ),
)


def check_compatible(federation: "Federation") -> None:
    for one, others, reason, remedy in CONFLICTS:
        for other in others:
            if _FEATURES[one](federation) and _FEATURES[other](federation):
                raise ValueError(f"A run can't have both {one} and {other}. {reason}. {remedy}.")
