"""The output type and the frame sampling that the local descriptors share."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from os2e.arrays import FloatArray, Pixels


class Points(NamedTuple):
    """The local descriptors found at one time in a clip, with their positions."""

    seconds: float
    places: FloatArray
    """x and y, as fractions of the frame's width and height: (points, 2)."""
    descriptors: FloatArray
    """(points, values)"""

    @classmethod
    def of(cls, seconds: float, frame: Pixels, pixels: FloatArray, *parts: FloatArray) -> "Points":
        """L2-normalise each of the `parts` (points, ...) separately, and concatenate them.

        `pixels` (points, 2) holds the points' x and y in `frame`.
        """
        rows = [part.reshape(len(part), -1) for part in parts]
        units = [row / (np.linalg.norm(row, axis=1, keepdims=True) + 1e-3) for row in rows]
        return cls(seconds, pixels / frame.shape[1::-1], np.hstack(units).astype(np.float32))


def ticks(start: float, end: float, a_second: float) -> Iterator[float]:
    """Evenly spaced times from `start` up to `end`, `a_second` per second; at least one."""
    return (start + step / a_second for step in range(max(1, round((end - start) * a_second))))
