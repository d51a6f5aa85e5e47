"""DOTA: `x1 y1 x2 y2 x3 y3 x4 y4 class difficult`, in pixels."""

import re
from collections.abc import Sequence

from fediod.datamodules.labels.parsed import is_number, number

HEADER = re.compile(r"\W*(imagesource|gsd|acquisition dates?)\W*:", re.IGNORECASE)
_WITH_DIFFICULTY = re.compile(r"(?P<name>.+?)( ?[,;] ?| )[012]")  # 2 marks an object cut by tiling


def parse_line(
    coordinates: Sequence[str], rest: str, known: Sequence[str]
) -> tuple[str, list[float]]:
    """The class and corners. A name may hold spaces, and numbers too if it is `known`."""
    corners = [number(text) for text in coordinates]
    with_difficulty = _WITH_DIFFICULTY.fullmatch(rest)
    name = with_difficulty["name"] if with_difficulty else rest
    if rest in known and name not in known:  # `pole 2`, without a difficulty
        return rest, corners
    first, last = (re.split(r"[\s,;]", name)[end] for end in (0, -1))
    is_plain = first and not (is_number(first) or is_number(last))
    if not (is_plain or (with_difficulty and (name in known or name.isdecimal()))):
        raise ValueError(
            "expected DOTA's 8 coordinates, class and difficulty (0, 1 or 2), or YOLO-OBB's class "
            "index and 8 coordinates from 0 to 1"
        )
    return name, corners


def format_line(name: str, corners: Sequence[float]) -> str:
    return " ".join([*(f"{value:.2f}" for value in corners), name, "0"])
