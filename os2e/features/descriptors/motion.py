"""The default motion feature: optical flow over a few frames, minus the camera's motion."""

from collections.abc import Sequence
from itertools import pairwise

import cv2
import numpy as np

from os2e.arrays import FloatArray
from os2e.features.descriptors import gradients
from os2e.media.clips import Frame

OFFSETS = (0.0, 0.1, 0.2, 0.3)
"""The seconds after a moment's middle at which its frames are taken."""
_SHORT_SIDE, _GRID = 96, 3
_SPEEDS = (0.03, 0.1, 0.3, 1.0)
"""In short sides a second. Slower than the first is standing still."""
WIDTH = _GRID**2 * gradients.BINS * (len(_SPEEDS) + 2)


def motion(frames: Sequence[Frame]) -> FloatArray:
    """Histograms of flow by direction and speed, and of motion boundaries, on a grid: (WIDTH,)."""
    total = np.zeros(WIDTH, dtype=np.float32)
    pairs = [(a, b) for a, b in pairwise(frames) if b.seconds > a.seconds]
    for before, after in pairs:
        moves = gradients.flow(*(gradients.grey(f.pixels, _SHORT_SIDE) for f in (before, after)))
        moves -= np.median(moves, axis=(0, 1))
        moves /= _SHORT_SIDE * (after.seconds - before.seconds)
        heading, *boundaries = gradients.flow_directions(moves)
        speed = np.linalg.norm(moves, axis=2, keepdims=True)
        band, heading = np.digitize(speed, _SPEEDS), heading / np.maximum(speed, 1e-6)
        by_speed = [heading * (band == place + 1) for place in range(len(_SPEEDS))]
        for_flow, for_edges = (np.concatenate([*map(_cells, m)]) for m in (by_speed, boundaries))
        total += np.concatenate([part / (part.sum() + 1e-3) for part in (for_flow, for_edges)])
    return total / max(len(pairs), 1)


def _cells(maps: FloatArray) -> FloatArray:
    height, width = (side // _GRID for side in maps.shape[:2])
    cut = maps[: _GRID * height, : _GRID * width]
    return np.asarray(cv2.resize(cut, (_GRID, _GRID), interpolation=cv2.INTER_AREA).ravel())
