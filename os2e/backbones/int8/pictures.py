"""Synthetic pictures with the statistics of photos, to calibrate on without a dataset."""

import numpy as np
from PIL import Image, ImageDraw

from os2e.arrays import FloatArray, Pixels


def synthetic_pictures(count: int, side: int) -> Pixels:
    """Always the same (count, side, side, 3): busy and flat, dark and bright, grey and vivid."""
    rng = np.random.default_rng(0)
    pictures = []
    for number in range(count):
        leaves = _dead_leaves(rng, side, leaves=(3000, 300, 30, 3)[number % 4])
        picture = leaves + _pink_noise(rng, side) * rng.choice([2, 15, 40])
        grey = picture.mean(axis=2, keepdims=True)
        picture = grey + (picture - grey) * rng.uniform(0, 1.2)
        contrast, brightness = ((1, 128), (2, 128), (0.7, 30), (1, 220))[number // 4 % 4]
        pictures.append(contrast * (picture - 128) + brightness)
    return np.stack(pictures).clip(0, 255).astype(np.uint8)


def _dead_leaves(rng: np.random.Generator, side: int, leaves: int) -> FloatArray:
    """Overlapping discs, boxes and lines whose sizes follow a power law."""
    canvas = ImageDraw.Draw(image := Image.new("RGB", (side, side), "grey"))
    for _ in range(leaves):
        centre, reach = rng.uniform(0, side, 2), side * rng.uniform(0.2, 1, 2)
        reach *= min(0.5 / np.sqrt(leaves * rng.uniform(1e-6, 1)), 1)
        draw = (canvas.ellipse, canvas.rectangle, canvas.line)[rng.integers(3)]
        draw([*(centre - reach), *(centre + reach)], fill=tuple(rng.integers(256, size=3)))
    return np.asarray(image, dtype=np.float32)


def _pink_noise(rng: np.random.Generator, side: int) -> FloatArray:
    """Unit variance, and an amplitude that falls as 1/frequency: (side, side, 3)."""
    frequency = np.hypot(*np.meshgrid(*[np.fft.fftfreq(side)] * 2)).clip(min=1 / side)
    noise = np.fft.ifft2(np.fft.fft2(rng.normal(size=(3, side, side))) / frequency).real
    return np.asarray(np.moveaxis(noise / noise.std(), 0, 2), dtype=np.float32)
