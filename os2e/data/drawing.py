"""Draw a small labelled set, to try the pipeline without photos."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from os2e.files.new_folders import staged_folder

Canvas = ImageDraw.ImageDraw
Colour = tuple[int, ...]


def draw_photos(folder: Path, *, per_event: int = 30, seed: int = 0) -> list[str]:
    """Fill a new `folder` with class folders of cartoon events, and return the events."""
    with staged_folder(folder) as staged:
        _draw(staged, per_event, np.random.default_rng(seed))
    return list(_EVENTS)


def _draw(folder: Path, per_event: int, rng: np.random.Generator) -> None:
    for event, (ground, figure) in _EVENTS.items():
        (folder / event).mkdir(parents=True)
        for number in range(per_event):
            width, height = (int(side) for side in rng.choice([(320, 240), (240, 320), (288, 288)]))
            picture = Image.new("RGB", (width, height), _vary(ground, rng, 40))
            canvas = ImageDraw.Draw(picture)
            for _ in range(rng.integers(4, 9)):
                x, y = rng.uniform(0.1, 0.9, size=2) * (width, height)
                figure(canvas, x, y, rng.uniform(18, 42), _vary((190, 150, 130), rng, 110))
            picture.save(folder / event / f"{number:03}.jpg", quality=90)


def _vary(colour: Colour, rng: np.random.Generator, by: int) -> Colour:
    return tuple(int(value) for value in np.clip(colour + rng.integers(-by, by, size=3), 0, 255))


def _balloon(canvas: Canvas, x: float, y: float, size: float, colour: Colour) -> None:
    canvas.line([x, y, x, y + 2.5 * size], fill="black", width=2)
    canvas.ellipse([x - 0.8 * size, y - size, x + 0.8 * size, y + size], fill=colour)


def _burst(canvas: Canvas, x: float, y: float, size: float, colour: Colour) -> None:
    for angle in np.linspace(0, 2 * np.pi, 16, endpoint=False):
        canvas.line([x, y, x + size * np.cos(angle), y + size * np.sin(angle)], colour, width=2)


def _flag(canvas: Canvas, x: float, y: float, size: float, colour: Colour) -> None:
    canvas.line([x, y, x, y + 2 * size], fill="black", width=3)
    canvas.rectangle([x, y, x + 1.4 * size, y + 0.8 * size], fill=colour)


def _boat(canvas: Canvas, x: float, y: float, size: float, colour: Colour) -> None:
    canvas.polygon([x, y - size, x + size, y, x, y], fill="white")
    canvas.chord([x - size, y - size / 3, x + size, y + size / 2], 0, 180, fill=colour)


_EVENTS: dict[str, tuple[Colour, Callable[[Canvas, float, float, float, Colour], None]]] = {
    "birthday party": ((225, 210, 190), _balloon),
    "fireworks": ((25, 25, 50), _burst),
    "parade": ((150, 150, 150), _flag),
    "regatta": ((60, 120, 180), _boat),
}
