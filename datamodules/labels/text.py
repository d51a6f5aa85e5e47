"""Text files with one object a line. DOTA and YOLO-OBB share their suffix."""

import re
from collections.abc import Sequence

from fediod.datamodules.labels import dota, yolo
from fediod.datamodules.labels.parsed import Outline, Parsed

_SEPARATOR = re.compile(r"(\s*[,;]\s*|\s+)")


def lines_of(content: bytes) -> list[str]:
    try:
        return [line.strip() for line in content.decode("utf-8-sig").splitlines()]
    except UnicodeDecodeError as error:
        raise ValueError("it is not UTF-8 text: save it as that") from error


def parse(content: bytes, known: Sequence[str] = ()) -> Parsed:
    parsed = Parsed()
    for number, line in enumerate(lines_of(content), 1):
        line = " ".join(line.replace('"', "").split()).rstrip(",; ")  # as spreadsheets leave them
        if line and not dota.HEADER.match(line):
            try:
                parsed.outlines.append(_outline(number, line, known))
            except ValueError as error:
                parsed.faults.append((number, str(error)))
    return parsed


def _outline(number: int, line: str, known: Sequence[str]) -> Outline:
    pieces = _SEPARATOR.split(line)
    fields, separators = pieces[::2], pieces[1::2]
    if len(fields) < 9:
        raise ValueError(f"DOTA and YOLO-OBB have at least 9 fields, not {len(fields)}")
    if len({separator.strip() for separator in separators[:7]}) > 1:
        raise ValueError("the separators are mixed: write decimals with a point")
    if yolo.recognises(fields):
        return Outline(number, *yolo.parse_line(fields), in_fractions=True)
    return Outline(number, *dota.parse_line(fields[:8], "".join(pieces[16:]), known))
