"""What the paper's local descriptors have in common."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from os2e.arrays import FloatArray, Pixels


class Points(NamedTuple):
    """The descriptors found at one time."""

    seconds: float
    places: FloatArray
    """Across and down, as shares of the frame: (points, 2)."""
    descriptors: FloatArray
    """(points, values)"""

    @classmethod
    def of(cls, seconds: float, frame: Pixels, pixels: FloatArray, *parts: FloatArray) -> "Points":
        """Each of the `parts` (points, ...) is normalised by itself. `pixels` are the places."""
        rows = [part.reshape(len(part), -1) for part in parts]
        units = [row / (np.linalg.norm(row, axis=1, keepdims=True) + 1e-3) for row in rows]
        return cls(seconds, pixels / frame.shape[1::-1], np.hstack(units).astype(np.float32))


def ticks(start: float, end: float, a_second: float) -> Iterator[float]:
    """Even times from `start` up to `end`; at least one."""
    return (start + step / a_second for step in range(max(1, round((end - start) * a_second))))
