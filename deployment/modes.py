"""What can't run between real sites, and why. The terms have no field in which to ask for it."""

from collections.abc import Callable

from fediod.federation.algorithms import Scaffold
from fediod.federation.options import Federation

REFUSED: tuple[tuple[Callable[[Federation], object], str, str, str], ...] = (
    (
        lambda f: f.privacy.is_distributed,
        "distributed trust",
        "A site can't check that the others add their shares of the noise",
        "Set privacy.trust=local encryption=none",
    ),
    (
        lambda f: f.privacy.is_pooled,
        "central trust",
        "A site would send an update with no noise, and couldn't check that the server adds it",
        "Set privacy.trust=local",
    ),
    (
        lambda f: f.is_encrypted,
        "encryption",
        "The server would hold the key, as no key holder runs apart from it",
        "Set encryption=none; TLS still covers the line",
    ),
    (
        lambda f: f.privacy.per_client,
        "per-client privacy",
        "A site's ledger counts what each record has spent",
        "Set privacy.unit=record",
    ),
    (
        lambda f: f.privacy.is_sound and f.privacy.adapts_noise,
        "adaptive sigma",
        "A site reserves its budget for one noise level, which the server may not lower",
        "Use privacy=gaussian or adaptive_clip",
    ),
    (
        lambda f: f.privacy.noise_seed is not None,
        "a noise seed",
        "The server could remove the noise",
        "Set privacy.noise_seed=null",
    ),
    (
        lambda f: not isinstance(f.privacy.mechanism, str),
        "a mechanism given as a `_target_`",
        "A site runs no code that the server names",
        "Install it as a plug-in, and have each site allow its name",
    ),
    (
        lambda f: isinstance(f.algorithm, Scaffold),
        "SCAFFOLD",
        "A site that restarts loses its control variate, which leaves the server's wrong",
        "Use algorithm=fedprox",
    ),
    (
        lambda f: f.attack or f.network.loses_at_random or f.network.deadline,
        "simulated faults or losses",
        "They are for simulation",
        "Set attack=none network=ideal",
    ),
)


def check_deployable(federation: Federation) -> None:
    for applies, mode, reason, remedy in REFUSED:
        if applies(federation):
            raise ValueError(f"Real sites can't have {mode}. {reason}. {remedy}.")
