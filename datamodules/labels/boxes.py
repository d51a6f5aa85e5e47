"""From a label file to named boxes on the upright photo."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import torch
from numpy.typing import NDArray

from fediod.datamodules.images import Header
from fediod.datamodules.labels import text, voc
from fediod.datamodules.labels.names import tidy
from fediod.datamodules.labels.parsed import Outline, Parsed
from fediod.rotated_boxes.convert import crop, from_corners

LABEL_SUFFIXES = frozenset({".txt", ".xml"})
MAX_LABEL_MEGABYTES = 4
_MAX_FAULTS_A_FILE = 5

# By EXIF orientation, whether x and y run backwards on the upright photo.
_MIRRORED = {2: (1, 0), 3: (1, 1), 4: (0, 1), 6: (1, 0), 7: (1, 1), 8: (0, 1)}


@dataclass(frozen=True)
class NamedBox:
    name: str | int  # an index, where nothing names YOLO's classes
    box: tuple[float, ...]


def read_limited(path: Path) -> bytes:
    try:
        if path.stat().st_size > MAX_LABEL_MEGABYTES * 1e6:
            raise ValueError(f"it is larger than the limit of {MAX_LABEL_MEGABYTES} MB")
        return path.read_bytes()
    except OSError as error:
        raise ValueError(error.strerror) from error


def read_boxes(
    path: Path, header: Header | None, listed: Sequence[str] = (), allowed: Sequence[str] = ()
) -> tuple[list[NamedBox], list[str]]:
    """A file's boxes and its faults.

    Args:
        header: Its photo's. If that is unreadable, only the file's syntax is checked.
        listed: The names that YOLO's indices stand for.
        allowed: If any are given, other classes are faults.
    """
    try:
        content = read_limited(path)
        is_xml = path.suffix.lower() == ".xml" and content.strip()
        parsed = voc.parse(content) if is_xml else text.parse(content, listed)
        boxes = _boxes(parsed, header, listed, allowed) if header else []
    except (ValueError, LookupError) as error:  # the second is an XML file's unknown encoding
        return [], [f"{path}: {error}."]
    faults = [f"{path}:{line}: {cause}." for line, cause in sorted(parsed.faults)]
    if (more := len(faults) - _MAX_FAULTS_A_FILE) > 1:
        faults[_MAX_FAULTS_A_FILE:] = [f"{path}: and {more} more lines."]
    return boxes, faults


def _boxes(
    parsed: Parsed, header: Header, listed: Sequence[str], allowed: Sequence[str]
) -> list[NamedBox]:
    """The sound outlines as boxes. The others join `parsed.faults`."""
    frame, as_stored = _frame(parsed, header)
    boxes = []
    for outline in parsed.outlines:
        fractions = np.reshape(outline.corners, (4, 2)) / (1 if outline.in_fractions else frame)
        if as_stored:
            fractions = _turn_upright(fractions, header.orientation)
        try:
            box = _rectangle(fractions * header.size, header.size)
            boxes.append(NamedBox(_name(outline, listed, allowed), box))
        except ValueError as error:
            parsed.faults.append((outline.line, str(error)))
    return list(dict.fromkeys(boxes))  # a box that stands twice could be found only once


def _frame(parsed: Parsed, header: Header) -> tuple[tuple[float, float], bool]:
    """The size of the image that was labelled, and whether it lacked its EXIF rotation."""
    stored = header.size[::-1] if header.orientation > 4 else header.size
    for as_stored in (parsed.ignores_exif, not parsed.ignores_exif):
        width, height = size = stored if as_stored else header.size
        if parsed.size is None:
            return size, as_stored
        if math.isclose(parsed.size[0] / parsed.size[1], width / height, rel_tol=0.01):
            return parsed.size, as_stored
    assert parsed.size is not None
    stated, actual = ("{:g} x {:g}".format(*size) for size in (parsed.size, header.size))
    raise ValueError(f"its <size> is {stated}, but the image is {actual}")


def _turn_upright(fractions: NDArray, orientation: int) -> NDArray:
    swapped = fractions[:, ::-1] if orientation > 4 else fractions
    return np.where(_MIRRORED.get(orientation, (0, 0)), 1 - swapped, swapped)


def _rectangle(corners: NDArray, size: tuple[int, int]) -> tuple[float, ...]:
    """The smallest box around corners in any order. It stays whole if its centre is in view."""
    rectangle = cv2.minAreaRect(corners.astype(np.float32))
    (x, y), sides, _ = rectangle
    if max(sides) < 1 or min(sides) < 0.05:
        raise ValueError("the box has no area")
    box = from_corners(torch.from_numpy(cv2.boxPoints(rectangle)))[None]
    if not (0 <= x <= size[0] and 0 <= y <= size[1]):
        box, visible = crop(box, *size)
        if visible == 0:
            raise ValueError(f"the box lies outside the image of {size[0]} x {size[1]}")
    return tuple(box[0].tolist())


def _name(outline: Outline, listed: Sequence[str], allowed: Sequence[str]) -> str | int:
    if isinstance(outline.name, str):
        name = tidy(outline.name)
    elif not listed:
        return outline.name
    elif outline.name < len(listed):
        name = listed[outline.name]
    else:
        raise ValueError(f"there is no class {outline.name} among the {len(listed)} that are named")
    if allowed and name not in allowed:
        raise ValueError(f"the class {name!r} is not one of {list(allowed)}")
    return name
