"""Atomic writes, and the stored files that carry a format number."""

import csv
import io
import json
import math
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml
from boltons.fileutils import atomic_save

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Rows = dict[int, dict[str, float]]  # the values logged in each round

FORMAT = 1
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write(path: Path, content: bytes | str) -> None:
    """A crash or a full disk leaves the old file or the new one, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with atomic_save(str(path), overwrite_part=True) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def refuse_to_overwrite(paths: Iterable[Path]) -> None:
    if taken := [path for path in paths if path.exists() or path.is_symlink()]:
        raise ValueError(f"{taken[0]} exists, and would be overwritten. Choose another out=DIR.")


def write_json(path: Path, content: dict[str, Any]) -> None:
    write(path, json.dumps(_without_nan({"format": FORMAT} | content), indent=2) + "\n")


def read_stored(path: Path, parse: Callable[[bytes], Any]) -> dict[str, Any]:
    """A stored file's content without its format number, if this version can read it."""
    try:
        content = parse(path.read_bytes())
    except (ValueError, yaml.YAMLError) as error:
        raise ValueError(f"{path} is damaged: {error}") from error
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise ValueError(f"{path} is damaged, or was not written by fediod.")
    if (version := content.pop("format")) > FORMAT:
        raise ValueError(f"{path} has format {version}: upgrade fediod to read it.")
    return content


def write_table(path: Path, rows: Iterable[Mapping[str, Any]]) -> None:
    """CSV with a column for every key. Text that a spreadsheet would run gets a leading quote."""
    rows = list(rows)
    columns = list(dict.fromkeys(key for row in rows for key in row))
    text = io.StringIO()
    cells: list[list[Any]] = [columns, *([row.get(column) for column in columns] for row in rows)]
    csv.writer(text).writerows([_inert(cell) for cell in line] for line in cells)
    write(path, text.getvalue())


def read_metrics(path: Path) -> Rows:
    with path.open(newline="", encoding="utf-8-sig") as file:
        return {
            int(row.pop("round")): {
                key.lstrip("'"): float(cell) for key, cell in row.items() if cell
            }
            for row in csv.DictReader(file)
        }


def png(figure: "Figure") -> bytes:
    content = io.BytesIO()
    figure.savefig(content, format="png", dpi=130)
    return content.getvalue()


def flatten(tree: Mapping[str, Any], separator: str) -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}{separator}{k}": v for k, v in flatten(value, separator).items()}
        else:
            flat[key] = value
    return flat


def is_within(key: str, sections: Iterable[str]) -> bool:
    """Whether a dotted key is one of `sections`, or lies below one."""
    return any(f"{key}.".startswith(f"{section}.") for section in sections)


def _inert(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell


def _without_nan(value: Any) -> Any:
    """JSON has no NaN, and a diverged model can score one."""
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    return None if isinstance(value, float) and not math.isfinite(value) else value
