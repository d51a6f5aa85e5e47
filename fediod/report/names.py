"""Short names for the settings that set runs apart."""

import json
import re
from collections.abc import Sequence
from typing import Any

from fediod.runs.files import is_within

Settings = dict[str, Any]  # flat, with dotted keys

# The choices that have names of their own, and what each is called when it is off.
CHOICES = {
    "federation.baseline": "federated",
    "algorithm": "fedavg",
    "aggregator": "mean",
    "attack": "no attack",
    "compression": "uncompressed",
    "network": "ideal",
    "encryption": "unencrypted",
}
_ALWAYS_SHOWN = "attack.fraction"
_WORD_BREAK = re.compile(r"(?<=[a-z])(?<!Fed)(?=[A-Z][a-z])")  # as in multi_krum, but fedprox


def choice_names(runs: Sequence[Settings]) -> list[dict[str, str]]:
    """For each run, its name in every choice that the runs differ in."""
    names = {group: [_name(run, group, runs) for run in runs] for group in CHOICES}
    varied = [group for group in CHOICES if len(set(names[group])) > 1]
    return [{group: names[group][index] for group in varied} for index in range(len(runs))]


def varied_keys(runs: Sequence[Settings]) -> list[str]:
    keys = sorted({key for run in runs for key in run})
    return [key for key in keys if len({json.dumps(run.get(key)) for run in runs}) > 1]


def name_order(name: str) -> tuple[Any, ...]:
    """A choice that is off comes first, and 2 comes before 10."""
    parts = re.split(r"(\d+\.?\d*)", name)
    return name not in CHOICES.values(), [float(p) if i % 2 else p for i, p in enumerate(parts)]


def _name(run: Settings, group: str, runs: Sequence[Settings]) -> str:
    """The choice, then those of its options in which runs of the same choice differ."""
    choice = _choice(run, group)
    if choice == "alone" and (shares := run.get("federation.shares")):
        return f"alone with {100 * shares[0] / sum(shares):.3g}% of the data"
    if f"{group}._target_" not in run:  # a part that is off ignores its options
        return choice
    alike = (other for other in runs if _choice(other, group) == choice)
    own = [{key: v for key, v in other.items() if key.startswith(f"{group}.")} for other in alike]
    options = (key for key in varied_keys(own) if key != _ALWAYS_SHOWN)
    words = [f"{key.removeprefix(f'{group}.')}={run.get(key)}" for key in options]
    if is_within(_ALWAYS_SHOWN, [group]) and _ALWAYS_SHOWN in run:
        words.insert(0, str(run[_ALWAYS_SHOWN]))
    return " ".join([choice, *words])


def _choice(run: Settings, group: str) -> str:
    kind = str(run.get(f"{group}._target_", "")).rpartition(".")[2]
    name = run.get(group) or run.get(f"{group}.name") or _WORD_BREAK.sub("_", kind).lower()
    return CHOICES[group] if name in ("", "none") else str(name)
