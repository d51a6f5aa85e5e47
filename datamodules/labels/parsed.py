"""What a label file says, whatever its format."""

import math
from dataclasses import dataclass, field

_MAX_COORDINATE = 1e6
_MAX_QUOTED = 40


@dataclass(frozen=True)
class Outline:
    line: int
    name: str | int  # YOLO gives a class's index
    corners: list[float]  # x and y of four corners
    in_fractions: bool = False  # of the image's size, rather than pixels


@dataclass
class Parsed:
    outlines: list[Outline] = field(default_factory=list)
    faults: list[tuple[int, str]] = field(default_factory=list)  # line and cause
    size: tuple[float, float] | None = None  # of the image, as the annotation tool showed it
    ignores_exif: bool = False


def is_number(text: str) -> bool:
    try:
        return math.isfinite(float(text))
    except ValueError:
        return False


def number(text: str) -> float:
    if not is_number(text):
        raise ValueError(f"{text[:_MAX_QUOTED]!r} is not a number")
    if abs(float(text)) > _MAX_COORDINATE:
        raise ValueError(f"{text[:_MAX_QUOTED]} is beyond the limit of {_MAX_COORDINATE:,.0f}")
    return float(text)
