"""The command line, as Hydra needs to see it."""

import sys
from pathlib import Path

from hydra.core.override_parser.types import Quote, QuotedString

_SWEEP_FLAGS = ("-m", "--multirun")
_PATH_KEYS = (
    "weights",
    "source",
    "runs",
    "resume",
    "out",
    "data.root",
    "keys",
    "link.keys",
    "ledger",
)
_SWEEPABLE_PATH_KEYS = ("weights", "data.root")


def for_hydra(command: str, arguments: list[str]) -> list[str]:
    if command == "inspect":
        arguments = _folder_by_default(arguments)
    # argparse can't take overrides on both sides of a flag, as in `out=x -m seed=1,2`.
    sweep = [argument for argument in arguments if argument in _SWEEP_FLAGS]
    rest = (argument for argument in arguments if argument not in _SWEEP_FLAGS)
    return [*sweep, *(_quote_path(argument, bool(sweep)) for argument in rest)]


def _folder_by_default(arguments: list[str]) -> list[str]:
    """In inspect.yaml, this default would overrule an experiment's own data."""
    if any(argument.startswith(("data=", "experiment=")) for argument in arguments):
        return arguments
    at = next((i for i, a in enumerate(arguments) if "=" in a and not a.startswith("-")), 0)
    return [*arguments[:at], "data=folder", *arguments[at:]]


def _quote_path(argument: str, in_sweep: bool) -> str:
    """Paths have accents, brackets, commas and `=`, which Hydra takes only in quotes."""
    key, _, value = argument.partition("=")
    if key not in _PATH_KEYS or value.startswith(("'", '"')):
        return argument
    if key in ("out", "resume") and Path(value).is_file():
        sys.exit(f"error: {key} must be a folder, and {value} is a file.")
    several = in_sweep and key in _SWEEPABLE_PATH_KEYS and not Path(value).exists()
    return f"{key}={','.join(map(_quote, value.split(',') if several else [value]))}"


def _quote(path: str) -> str:
    expanded = str(Path(path).expanduser()) if path.startswith("~") else path
    return path if path == "null" else QuotedString(expanded, Quote.single).with_quotes()
