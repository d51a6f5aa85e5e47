"""The `fediod` command. It imports nothing heavy, so that its help is instant."""

import sys
from importlib.metadata import entry_points, version
from importlib.resources import files

COMMANDS = {
    "train": "train a model federated; with -m, a sweep; with resume=RUN_DIR, carry on",
    "evaluate": "score weights=FILE on a data set's test split",
    "predict": "find and draw the objects in source=IMAGE_OR_DIR with weights=FILE",
    "inspect": "draw which client holds what; check the labels of data=folder data.root=DIR",
    "export": "write the detector in weights=FILE as ONNX",
    "audit": "attack a privacy setting, and compare the epsilon found with the one claimed",
    "report": "compare the runs below runs=DIR on one page",
    "keys": "make the certificate of server=HOST, or the key of site=NAME",
    "server": "train with real sites; it takes train's options",
    "site": "train on data.root=DIR for server=HOST:PORT, within this site's own budget",
}
_GROUPS = (
    "data",
    "model",
    "privacy",
    "algorithm",
    "aggregator",
    "encryption",
    "compression",
    "attack",
    "network",
    "logger",
    "experiment",
)


def main() -> None:
    command = sys.argv[1] if len(sys.argv) > 1 else "--help"
    if command in ("-h", "--help"):
        print(_usage())
    elif command == "--version":
        print(version("fediod"))
    elif command in COMMANDS:
        from fediod.commands.launch import launch

        launch(command, sys.argv[2:])
    else:
        sys.exit(f"error: {command!r} is not a command. Choose {', '.join(COMMANDS)}.")


def _usage() -> str:
    commands = [f"  {name:12}{purpose}" for name, purpose in COMMANDS.items()]
    groups = [f"  {group:12}{', '.join(_choices(group))}" for group in _GROUPS]
    return "\n".join(
        [
            "Federated learning with pluggable differential privacy.",
            "\nUsage: fediod COMMAND [KEY=VALUE ...]\n\nCommands:",
            *commands,
            "\nGroups, chosen as GROUP=NAME:",
            *groups,
            "\nExample: fediod train -m privacy.epsilon=1,3,8 federation.clients=2,5",
            "`fediod COMMAND --help` lists every setting.",
        ]
    )


def _choices(group: str) -> list[str]:
    entries = (files("fediod.conf") / group).iterdir()
    shipped = [entry.name.removesuffix(".yaml") for entry in entries if entry.is_file()]
    plugins = entry_points(group="fediod.mechanisms").names if group == "privacy" else ()
    return sorted([*shipped, *plugins])
