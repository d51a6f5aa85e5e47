"""Files that list class names: YOLO's `data.yaml`, and labelImg's `classes.txt`."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

import yaml

from fediod.datamodules.labels.text import lines_of


def may_list_names(path: Path) -> bool:
    return path.name.lower() == "classes.txt" or path.suffix.lower() in (".yaml", ".yml", ".names")


def parse(path: Path, content: bytes) -> tuple[str, ...]:
    """The names in the order of their indices; none if the file is about something else."""
    if path.suffix.lower() in (".yaml", ".yml"):
        names = _from_yaml(content)
    else:
        names = "\n".join(lines_of(content)).strip().splitlines()
    if not all(isinstance(name, str) and name.strip() for name in names):
        raise ValueError("a class has no name")
    return tuple(map(tidy, names))


def tidy(name: str) -> str:
    """One spelling for names that look the same."""
    return unicodedata.normalize("NFC", " ".join(name.split()))


def gist(name: str) -> str:
    """What stays of a name when it is typed carelessly."""
    return re.sub(r"[ ._-]", "", unicodedata.normalize("NFKC", name).casefold())


def format_yaml(names: Sequence[str]) -> str:
    content = {"train": "images", "val": "images", "names": dict(enumerate(names))}
    return yaml.safe_dump(content, allow_unicode=True, sort_keys=False)


def _from_yaml(content: bytes) -> list[str]:
    try:
        settings = yaml.load(content, yaml.BaseLoader)  # all text: a class may be called `no`
    except yaml.YAMLError as error:
        raise ValueError(f"broken YAML ({' '.join(str(error).split())})") from error
    names = settings.get("names", []) if isinstance(settings, dict) else []
    if isinstance(names, dict) and set(names) == set(map(str, range(len(names)))):
        return [names[str(index)] for index in range(len(names))]
    if not isinstance(names, list):
        raise ValueError("`names` must be a list, or be numbered from 0 without gaps")
    return names
