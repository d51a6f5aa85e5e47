"""Towers, wires and the fittings at an insulator's ends."""

import numpy as np
from numpy.typing import NDArray

from fediod.datamodules.scenes.canvas import Canvas, perpendicular


def draw_tower(canvas: Canvas, distant: bool) -> None:
    """A tapering lattice: four legs, braced in panels."""
    rng, up = canvas.rng, canvas.direction()
    side = perpendicular(up)
    base = canvas.log_uniform(8, 35) if distant else canvas.log_uniform(35, 130)
    levels = np.linspace(0, 1, rng.integers(6, 15))[:, None] ** 0.85
    spine = canvas.point() + up * (levels - 0.5) * base * rng.uniform(5, 10)
    half_width = base * (1 - levels * rng.uniform(0.3, 0.9))
    depth = (side * rng.uniform(-0.6, 0.6) + up * rng.uniform(-0.5, 0.5)) * half_width
    legs = [
        spine + side * half_width * x + depth * z for x, z in ((-1, 1), (1, 1), (1, 0), (-1, 0))
    ]
    steel, bar = canvas.grey(50, 235), base / rng.uniform(25, 60)
    for left, right in zip(legs, legs[1:] + legs[:1], strict=True):
        middle = (left + right) / 2
        pairs = [(left, right), (left[1:], right[:-1]), (left[:-1], right[1:])]
        if not distant and rng.random() < 0.6:
            pairs += [(middle[1:], left[:-1]), (middle[1:], right[:-1])]
        braces = np.concatenate([np.stack(pair, axis=1) for pair in pairs])
        for paths, thickness in ((braces, bar * 0.7), (left[None], bar * 1.7)):
            if not distant:
                canvas.lines(paths + 1, steel * 0.45, thickness)
            canvas.lines(paths, steel * rng.uniform(0.75, 1.1), thickness)


def draw_strut(canvas: Canvas, through: NDArray, size: float) -> None:
    half = canvas.direction() * size * canvas.rng.uniform(2, 8)
    thickness = size * canvas.log_uniform(0.05, 0.4)
    canvas.lines([[through - half, through + half]], canvas.grey(30, 245), thickness)


def draw_wires(canvas: Canvas, start: NDArray, heading: NDArray, spacing: float) -> None:
    """A bundle of sagging conductors."""
    rng, side = canvas.rng, perpendicular(heading)
    steps = np.linspace(0, 1, 16)[:, None]
    path = start + heading * steps * rng.uniform(200, 600) + side * steps**2 * rng.normal(0, 120)
    offsets = rng.normal(0, spacing, (rng.integers(1, 5), 1, 1)) * (1 + steps) * side
    canvas.lines(path + offsets, canvas.grey(35, 170), rng.uniform(0.5, 1.7))


def draw_fitting(canvas: Canvas, end: NDArray, outward: NDArray, width: float) -> None:
    """What holds one end of a string: a link, and often a yoke, grading rings and wires."""
    rng, steel = canvas.rng, canvas.grey(35, 150)
    frame = np.array([outward, perpendicular(outward)]) * width
    link = np.array([[0, 0], [rng.uniform(0.5, 3), rng.normal(0, 0.1)]])
    canvas.lines([end + link @ frame], steel, width * rng.uniform(0.05, 0.2))
    if rng.random() < 0.6:
        yoke = np.array([[0.1, -0.4], [0.1, 0.4], [rng.uniform(0.4, 1), 0]])
        canvas.polygon(end + yoke @ frame, steel)
    if rng.random() < 0.5:
        turn = np.linspace(0, 2 * np.pi, 20)
        circle = np.stack([np.cos(turn), np.sin(turn)], axis=1)
        for _ in range(rng.integers(1, 4)):
            ring = circle * rng.uniform((0.5, 0.3), (1.4, 1)) + rng.normal((0.5, 0), 0.35)
            canvas.lines([end + ring @ frame], steel, width * 0.06)
    for _ in range(rng.integers(0, 3)):
        heading = outward + canvas.direction() * rng.uniform(0, 1.3)
        draw_wires(canvas, end + frame[0] * 0.7, heading, width * 0.3)
