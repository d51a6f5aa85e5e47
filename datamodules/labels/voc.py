"""PASCAL VOC XML, and roLabelImg's, which adds `robndbox` to it."""

import math
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

import torch

from fediod.datamodules.labels.parsed import Outline, Parsed, number
from fediod.rotated_boxes.convert import to_corners


def parse(content: bytes) -> Parsed:
    try:
        root, lines = _tree(content)
    except expat.ExpatError as error:
        return Parsed(faults=[(error.lineno, f"broken XML ({expat.ErrorString(error.code)})")])
    if root.tag != "annotation":
        return Parsed(faults=[(lines[root], f"it starts with <{root.tag}>, not <annotation>")])

    # Only roLabelImg writes <type>. It shows a photo as it is stored.
    parsed = Parsed(ignores_exif=root.find("object/type") is not None)
    for element in root.iter():
        try:
            if element.tag == "size":
                width, height = _numbers(element, "width", "height")
                parsed.size = (width, height) if min(width, height) > 0 else None
            elif element.tag == "object":
                parsed.outlines.append(Outline(lines[element], _name(element), _corners(element)))
        except ValueError as error:
            parsed.faults.append((lines[element], str(error)))
    return parsed


def _tree(content: bytes) -> tuple[Element, dict[Element, int]]:
    """The root, and the line of each element, which ElementTree's own parser forgets."""
    builder, parser = TreeBuilder(), expat.ParserCreate(namespace_separator=" ")
    lines = {}

    def start(tag: str, attributes: object) -> None:
        lines[builder.start(tag.split()[-1], {})] = parser.CurrentLineNumber

    def refuse_entity(*declaration: object) -> None:
        raise ValueError("XML entities are refused, as they can grow without limit")

    parser.StartElementHandler, parser.EntityDeclHandler = start, refuse_entity
    parser.EndElementHandler = lambda tag: builder.end(tag.split()[-1])
    parser.CharacterDataHandler = builder.data
    parser.Parse(content, True)
    return builder.close(), lines


def _name(element: Element) -> str:
    if not (name := element.findtext("name", "").strip()):
        raise ValueError("the object has no <name>")
    return name


def _corners(element: Element) -> list[float]:
    if (box := element.find("robndbox")) is not None:
        x, y, width, height, clockwise = _numbers(box, "cx", "cy", "w", "h", "angle")
        if abs(clockwise) > 2 * math.pi + 0.01:
            raise ValueError(f"the angle {clockwise:g} must be in radians")
        rectangle = torch.tensor([x, y, width, height, -math.degrees(clockwise)])
        return to_corners(rectangle).flatten().tolist()
    if (box := element.find("bndbox")) is not None:
        if box.find("angle") is not None:
            raise ValueError("an <angle> in <bndbox> has no agreed meaning: use <robndbox>")
        if number(element.findtext("attributes/attribute[name='rotation']/value") or "0"):
            raise ValueError("CVAT's `rotation` attribute is not read: export as YOLO-OBB")
        left, top, right, bottom = _numbers(box, "xmin", "ymin", "xmax", "ymax")
        return [left, top, right, top, right, bottom, left, bottom]
    raise ValueError("the object has neither <bndbox> nor <robndbox>")


def _numbers(element: Element, *tags: str) -> list[float]:
    if missing := [tag for tag in tags if element.find(tag) is None]:
        raise ValueError(f"<{element.tag}> lacks <{missing[0]}>")
    return [number(element.findtext(tag, "").strip()) for tag in tags]
