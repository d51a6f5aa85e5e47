"""Photos, and label files as annotation tools write them."""

import math
from pathlib import Path
from xml.sax.saxutils import escape

import cv2
import numpy as np
import torch
from PIL import Image

from fediod.rotated_boxes.convert import to_corners

SIZE = (160, 120)
BOX = (70.0, 50.0, 80.0, 20.0, 30.0)
FORMATS = ("rolabelimg", "dota", "yolo")


def corners(box):
    return to_corners(torch.tensor(box, dtype=torch.float64)).numpy()


def photo(boxes=(BOX,), size=SIZE, seed=0):
    """White boxes on dark noise."""
    grey = np.random.default_rng(seed).integers(0, 60, size[::-1], dtype=np.uint8)
    for box in boxes:
        cv2.fillPoly(grey, [((corners(box) - 0.5) * 16).astype(np.int32)], 255, shift=4)
    return Image.fromarray(grey).convert("RGB")


def tags(**values):
    return "".join(f"<{tag}>{value}</{tag}>" for tag, value in values.items())


def xml(objects, size=SIZE):
    head = tags(size=tags(width=size[0], height=size[1], depth=3))
    return "\n".join(["<annotation>", head, *(tags(object=o) for o in objects), "</annotation>\n"])


def rotated_object(name, box):
    x, y, length, width, angle = box
    numbers = tags(cx=x, cy=y, w=length, h=width, angle=math.radians(-angle) % math.pi)
    return tags(type="robndbox", name=escape(name), robndbox=numbers)


def level_object(name, left, top, right, bottom):
    return tags(name=escape(name), bndbox=tags(xmin=left, ymin=top, xmax=right, ymax=bottom))


def label_text(kind, named, size=SIZE, classes=("pole", "nest")):
    if kind == "rolabelimg":
        return xml([rotated_object(*each) for each in named], size)
    if kind == "dota":
        rows = [[*corners(box).flatten().round(2), name, 0] for name, box in named]
    else:
        rows = [[classes.index(n), *(corners(box) / size).flatten().round(6)] for n, box in named]
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)


def put(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, Image.Image):
        content.save(path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def fill(images, labels=None, kind="dota", numbers=range(4), size=SIZE):
    """Different photos, each with a `pole` or a `nest`."""
    suffix = ".xml" if kind == "rolabelimg" else ".txt"
    for number in numbers:
        put(f"{images}/{number}.png", photo(size=size, seed=number))
        named = [(("pole", "nest")[number % 2], BOX)]
        put(f"{labels or images}/{number}{suffix}", label_text(kind, named, size))
