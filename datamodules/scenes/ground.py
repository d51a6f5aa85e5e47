"""What lies below the line: fields, crop rows, roads, woods, buildings and the horizon."""

import numpy as np

from fediod.datamodules.scenes.canvas import Canvas, perpendicular
from fediod.datamodules.scenes.styles import Style

_ROOFS = ((150, 110, 100), (200, 200, 204), (120, 122, 130), (84, 120, 180), (70, 68, 72))


def draw_ground(canvas: Canvas, style: Style) -> None:
    rng = canvas.rng
    canvas.pixels[:] = canvas.colour(style.ground).clip(0, 255)
    for _ in range(rng.integers(0, 8)):
        _field(canvas, style)
    for _ in range(rng.integers(1, 3)):
        patches = canvas.texture(canvas.log_uniform(0.8, 6)) * rng.uniform(0.3, 2)
        canvas.blend(canvas.colour(style.ground), patches - rng.uniform(0, 1))
    for feature, mean_count in ((_rows, 1.0), (_road, 1.0), (_wood, 1.0), (_buildings, 0.7)):
        for _ in range(rng.poisson(mean_count)):
            feature(canvas, style)
    canvas.roughen(canvas.log_uniform(0.7, 2), canvas.log_uniform(3, 22))
    if rng.random() < 0.25:
        _horizon(canvas)


def _field(canvas: Canvas, style: Style) -> None:
    along = canvas.direction()
    sides = [along * canvas.log_uniform(50, 400), perpendicular(along) * canvas.log_uniform(8, 150)]
    corners = np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) + canvas.rng.normal(0, 0.2, (4, 2))
    canvas.polygon(canvas.point() + corners @ sides, canvas.colour(style.ground))


def _rows(canvas: Canvas, style: Style) -> None:
    """Furrows, fences and roof ribs: repeating patterns that are not insulators."""
    along, count = canvas.direction(), canvas.rng.integers(8, 60)
    across = perpendicular(along) + along * canvas.rng.normal(0, 0.4)
    starts = canvas.point() + np.outer(
        np.arange(count) - count / 2, along * canvas.log_uniform(3, 14)
    )
    ends = starts + across * canvas.log_uniform(6, 250)
    colour = canvas.colour(style.ground + _ROOFS[1:3])
    canvas.lines(np.stack([starts, ends], axis=1), colour, int(canvas.rng.integers(1, 3)))


def _road(canvas: Canvas, style: Style) -> None:
    along, steps = canvas.direction(), np.linspace(-1, 1, 16)[:, None]
    bend = perpendicular(along) * canvas.rng.normal(0, 70) * steps**2
    path = canvas.point() + along * steps * canvas.log_uniform(80, 600) + bend
    width = canvas.log_uniform(2, 30)
    canvas.lines([path], canvas.colour(style.ground), width * 1.4)
    canvas.lines([path], canvas.colour(style.ground + _ROOFS[1:3]), width)


def _wood(canvas: Canvas, style: Style) -> None:
    rng, along = canvas.rng, canvas.direction()
    spread = [along * canvas.log_uniform(20, 150), perpendicular(along) * canvas.log_uniform(2, 50)]
    colour, crown = canvas.colour(style.ground[:3]), canvas.log_uniform(1.5, 7)
    for x, y in canvas.point() + rng.normal(size=(rng.integers(20, 120), 2)) @ spread:
        radius = crown * rng.uniform(0.5, 1.4)
        canvas.ellipse(x + radius / 3, y + radius / 3, radius, radius, colour * 0.55)
        canvas.ellipse(x, y, radius, radius * 0.8, colour * rng.uniform(0.8, 1.3))


def _buildings(canvas: Canvas, style: Style) -> None:
    rng, along = canvas.rng, canvas.direction()
    frame = np.array([along, perpendicular(along)])
    size = canvas.log_uniform(2, 20)
    for centre in canvas.point() + rng.normal(size=(rng.integers(3, 50), 2)) * (90, 35) @ frame:
        half = size * rng.uniform(0.4, 1.2, 2) * (canvas.log_uniform(1, 4), 0.6)
        roof = centre + np.array([[-1, -1], [1, -1], [1, 1], [-1, 1]]) * half @ frame
        canvas.polygon(roof + frame[1] * half[1] * 0.7, canvas.grey(40, 210))
        canvas.polygon(roof, canvas.colour(_ROOFS + style.ground[-2:]))


def _horizon(canvas: Canvas) -> None:
    width, height = canvas.size
    level = canvas.rng.uniform(0.05, 0.6) * height + canvas.rng.normal(0, 0.03) * np.arange(width)
    depth = (np.arange(height)[:, None] - level).clip(min=0)
    canvas.blend(canvas.grey(150, 240), np.exp(-depth / canvas.log_uniform(4, 70)))
