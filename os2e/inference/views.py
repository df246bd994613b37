"""The multi-ratio, multi-scale crops of section 5."""

import numpy as np
from PIL import Image

from os2e.arrays import FloatArray, Pixels
from os2e.inference.settings import CROP, View

_STRIDE = 32


def view_shape(photo: Pixels, view: View) -> tuple[int, int]:
    """(height, width) of the photo as resized for `view`."""
    if view.ratio == "square":
        return view.size, view.size
    height, width = photo.shape[:2]
    scale = view.size / min(height, width)
    return round(height * scale), round(width * scale)


def crop_starts(side: int, grid: int) -> list[int]:
    """Where the crops begin along a side: evenly from end to end, or one in the centre."""
    if grid == 1:
        return [(side - CROP) // 2]
    return [step * (side - CROP) // (grid - 1) for step in range(grid)]


def crops(photo: Pixels, view: View) -> Pixels:
    """(height, width, 3) -> (grid², 224, 224, 3), row by row."""
    height, width = view_shape(photo, view)
    resized = _resize(photo, height, width)
    tops, lefts = crop_starts(height, view.grid), crop_starts(width, view.grid)
    return np.stack([resized[y : y + CROP, x : x + CROP] for y in tops for x in lefts])


def whole(photo: Pixels, view: View) -> Pixels:
    """The uncropped view, (1, height, width, 3), with sides that are whole feature-map cells.

    The rounding also leaves few distinct shapes, so that photos can share a batch.
    """
    height, width = (round(side / _STRIDE) * _STRIDE for side in view_shape(photo, view))
    return _resize(photo, height, width)[None]


def crop_windows(side: int, cells: int, grid: int) -> FloatArray:
    """Weights that average a feature map's `cells` under each crop along a side: (grid, cells)."""
    edges = np.linspace(0, side, cells + 1)
    starts = np.array(crop_starts(side, grid))[:, None]
    overlap = np.minimum(edges[1:], starts + CROP) - np.maximum(edges[:-1], starts)
    return np.asarray(overlap.clip(min=0) / CROP, dtype=np.float32)


def _resize(photo: Pixels, height: int, width: int) -> Pixels:
    return np.asarray(Image.fromarray(photo).resize((width, height), Image.Resampling.BICUBIC))
