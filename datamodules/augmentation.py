"""Random changes to one image and its boxes. Images are never mixed: each is its own record."""

from dataclasses import dataclass

import cv2
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from fediod.datamodules.images import PADDING
from fediod.rotated_boxes.convert import crop, transform

Example = tuple[NDArray, Tensor]  # RGB pixels [height, width, 3], and labels [n, 6] of (class, box)

_MIN_VISIBLE = 0.25


@dataclass(frozen=True, kw_only=True)
class Augmentation:
    """The strength of each change; 0 turns it off.

    Args:
        rotation: Largest turn in degrees, either way.
        rotation_chance: How often an image is turned at all.
        flip: Chance of a mirror image, for each axis.
        scale: Images grow or shrink by up to a factor of `1 + scale`.
        shift: Largest move, as a fraction of the image's size.
        colour: Largest relative change of brightness, contrast and saturation.
        repaint: Chance of wholly other colours: any hue, at up to three times the saturation.
    """

    rotation: float = 180.0
    rotation_chance: float = 0.5
    flip: float = 0.5
    scale: float = 0.25
    shift: float = 0.1
    colour: float = 0.3
    repaint: float = 0.0

    def __call__(self, example: Example, rng: np.random.Generator) -> Example:
        pixels, labels = example
        size = np.array(pixels.shape[1::-1])
        angle = rng.uniform(-self.rotation, self.rotation) * (rng.random() < self.rotation_chance)
        zoom = (1 + self.scale) ** rng.uniform(-1, 1)
        mirror = np.where(rng.random(2) < self.flip, -1, 1)
        linear = cv2.getRotationMatrix2D((0, 0), angle, zoom)[:, :2] * mirror
        centre = size * (0.5 + rng.uniform(-self.shift, self.shift, 2))
        matrix = np.column_stack([linear, centre - linear @ size / 2])
        return warp((self._recolour(pixels, rng), labels), matrix, *size.tolist())

    def _recolour(self, pixels: NDArray, rng: np.random.Generator) -> NDArray:
        brightness, contrast, saturation = 1 + rng.uniform(-self.colour, self.colour, 3)
        tint = 1 + rng.uniform(-self.colour, self.colour, (3, 1)) / 5
        grey = np.full((3, 3), 1 / 3)
        chroma = saturation * (np.eye(3) - grey)
        if rng.random() < self.repaint:
            hue_turn, _ = cv2.Rodrigues(np.full(3, rng.uniform(-np.pi, np.pi) / np.sqrt(3)))
            chroma = rng.uniform(1, 3) * hue_turn @ chroma
        mix = contrast * (grey + chroma)
        affine = np.column_stack([mix, np.full(3, 128 * (1 - contrast))])
        return cv2.transform(pixels, affine * brightness * tint)


def turn(example: Example, degrees: float) -> Example:
    """Turn an example anticlockwise, in a frame that is enlarged to hold all of it."""
    size = np.array(example[0].shape[1::-1])
    linear = cv2.getRotationMatrix2D((0, 0), degrees, 1)[:, :2]
    frame = (np.abs(linear) @ size).round().astype(int)
    return warp(example, np.column_stack([linear, (frame - linear @ size) / 2]), *frame.tolist())


def warp(example: Example, matrix: NDArray, width: int, height: int) -> Example:
    """Move an image and its labels by a [2, 3] similarity, into a frame of the given size."""
    pixels, labels = example
    # OpenCV counts from the first pixel's centre, and labels from its corner.
    linear, shift = matrix[:, :2], matrix[:, 2]
    between_centres = np.column_stack([linear, shift + linear.sum(1) / 2 - 0.5])
    pixels = cv2.warpAffine(pixels, between_centres, (width, height), borderValue=PADDING)
    boxes = transform(labels[:, 1:], torch.from_numpy(matrix))
    return pixels, keep_visible(torch.cat([labels[:, :1], boxes], dim=1), width, height)


def keep_visible(labels: Tensor, width: int, height: int) -> Tensor:
    """Cut labels to the frame, and drop those of which too little is left."""
    boxes, visible = crop(labels[:, 1:], width, height)
    return torch.cat([labels[:, :1], boxes], dim=1)[visible >= _MIN_VISIBLE]
