"""YOLO-OBB: `class_index x1 y1 x2 y2 x3 y3 x4 y4`, in fractions of the image's size."""

from collections.abc import Sequence

from fediod.datamodules.labels.parsed import is_number, number

MAX_CLASSES = 1000
_MAX_FRACTION = 2  # a corner may lie outside the image


def recognises(fields: Sequence[str]) -> bool:
    """Read as DOTA's pixels, such a line would be a speck in the image's corner."""
    return all(abs(float(text)) <= _MAX_FRACTION for text in fields[1:8] if is_number(text))


def parse_line(fields: Sequence[str]) -> tuple[int, list[float]]:
    """The class's index and the corners. A tenth field is a prediction's score."""
    if len(fields) > 10:
        raise ValueError(f"YOLO-OBB has 9 fields, not {len(fields)}")
    index, *values = map(number, fields)
    if index not in range(MAX_CLASSES):
        raise ValueError(f"the class index must be from 0 to {MAX_CLASSES - 1}, not {index:g}")
    if max(map(abs, values)) > _MAX_FRACTION:
        raise ValueError("YOLO-OBB's coordinates are fractions of the image's size")
    return int(index), values[:8]


def format_line(index: int, corners: Sequence[float], size: tuple[int, int]) -> str:
    fractions = (value / side for value, side in zip(corners, size * 4, strict=True))
    return " ".join([str(index), *(f"{fraction:.6f}" for fraction in fractions)])
