"""*Stretches*: runs of a clip's moments within one shot, which detectors learn from and score."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np

from os2e.arrays import Array, FloatArray, IntArray
from os2e.features.filling import StoredFeatures
from os2e.features.moments import MIN_MOMENTS, Moments
from os2e.features.names import MOMENTS, SECONDS
from os2e.parallel import chunks

_LENGTHS = (2, MIN_MOMENTS)
"""In moments. The longer is that of a short trimmed clip."""


def moments_of(features: Mapping[str, Array], count: int) -> Moments:
    """Those of an item whose features have `count` rows. If none are stored, they are even."""
    if MOMENTS in features:
        return Moments.unpacked(features[MOMENTS])
    return Moments.even(features[SECONDS].item() if SECONDS in features else 0, count)


def windows(shots: FloatArray) -> IntArray:
    """The stretches to score, which overlap: each one's first moment and its end, (stretches, 2).

    `shots` (moments,) is each moment's shot. A short clip of one shot is one stretch.
    """
    if len(shots) <= MIN_MOMENTS and shots[0] == shots[-1]:
        return np.array([[0, len(shots)]])
    spans = {
        (first, min(first + length, end))
        for start, end in _bounds(shots)
        for length in _LENGTHS
        for first in range(start, max(end - length, start) + 1)
    }
    return np.array(sorted(spans))


def tiles(shots: FloatArray) -> IntArray:
    """The stretches to learn from, which hold each moment once. Shaped like `windows`."""
    edges = (
        np.linspace(start, end, max(round((end - start) / MIN_MOMENTS), 1) + 1).round().astype(int)
        for start, end in _bounds(shots)
    )
    return np.array([pair for each in edges for pair in pairwise(each)])


def means(rows: FloatArray, spans: IntArray) -> FloatArray:
    """A feature's mean over each stretch, or 0 if it has no rows: (stretches, values)."""
    if not len(rows):
        return np.zeros((len(spans), rows.shape[1]), dtype=np.float32)
    return np.array([rows[first:end].mean(axis=0) for first, end in spans], dtype=np.float32)


class Tiling(NamedTuple):
    """The stretches of some stored items, as the rows that the detectors are trained on."""

    features: StoredFeatures
    digests: Sequence[str]
    spans: list[IntArray]
    """For each item, its `tiles`."""

    @classmethod
    def of(cls, features: StoredFeatures, digests: Sequence[str]) -> Self:
        """An item with no stored moments is one stretch, however many rows it has."""
        if MOMENTS not in features:
            return cls(features, digests, [np.array([[0, np.iinfo(np.int32).max]])] * len(digests))
        stored = (rows for some in chunks(digests, 256) for rows in features.read(MOMENTS, some))
        return cls(features, digests, [tiles(Moments.unpacked(rows).shots) for rows in stored])

    @property
    def owners(self) -> IntArray:
        """The item that each stretch is of, in rising order: (stretches,)."""
        return np.repeat(np.arange(len(self.spans)), list(map(len, self.spans)))

    def matrix(self, name: str) -> FloatArray:
        """One feature of every stretch, in float32: (stretches, values)."""
        width = self.features.read(name, self.digests[:1])[0].shape[1]
        values, filled = np.empty((len(self.owners), width), dtype=np.float32), 0
        stored = (r for some in chunks(self.digests, 64) for r in self.features.read(name, some))
        for rows, spans in zip(stored, self.spans, strict=True):
            values[filled : filled + len(spans)] = means(rows, spans)
            filled += len(spans)
        return values


def _bounds(shots: FloatArray) -> list[tuple[int, int]]:
    """Each shot's first moment and its end."""
    return list(pairwise([0, *(np.flatnonzero(np.diff(shots)) + 1).tolist(), len(shots)]))
