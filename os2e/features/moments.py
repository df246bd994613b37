"""Divide a clip into *moments*: the spans of time that each give one row of its features."""

from collections.abc import Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from os2e.arrays import FloatArray
from os2e.features.settings import ClipSettings
from os2e.media.clips import Clip

MIN_MOMENTS = 4
_LONG_MOMENTS = 300
"""A clip with more moments than this gets half as many, so that most of it is never decoded."""


class Moments(NamedTuple):
    """A clip's moments, in order and with no gap between them."""

    edges: FloatArray
    """Their starts, and then the clip's end, in seconds: (moments + 1,)."""
    sampled: FloatArray
    """The time of the frame that stands for each: (moments,)."""
    shots: FloatArray
    """The number of the shot that each lies in: (moments,)."""

    @classmethod
    def even(cls, seconds: float, count: int) -> "Moments":
        """Moments of one length, each sampled in its middle."""
        middles = (np.arange(count) + 0.5) * seconds / count
        return cls(np.linspace(0, seconds, count + 1), middles, np.zeros(count))

    @classmethod
    def of(cls, clip: Clip, settings: ClipSettings) -> "Moments":
        """By time and by shot. Even, if the clip is short or the settings cap their number."""
        step = settings.seconds_a_moment
        count = max(round(clip.seconds / step), MIN_MOMENTS) if clip.seconds else 1
        if settings.max_moments or count <= MIN_MOMENTS:
            return cls.even(clip.seconds, min(count, settings.max_moments or count))
        step *= 2 if count > _LONG_MOMENTS else 1
        return cls.by_shot(clip.seconds, step, clip.cuts(), clip.key_frames())

    @classmethod
    def by_shot(
        cls, seconds: float, step: float, cuts: Sequence[float], key_frames: Sequence[float]
    ) -> "Moments":
        """Moments of about `step` seconds, each sampled at its start.

        Every shot of half a step or more starts a moment. So do key frames where they can, as a
        frame costs the decoding of all those since the last key frame.
        """
        keys, starts, shots = np.asarray(key_frames, dtype=float), list[float](), list[int]()
        for shot, (start, end) in enumerate(pairwise(_spaced(0, cuts, seconds, step / 2))):
            inside = keys[slice(*np.searchsorted(keys, [start, end]))]
            for first, last in pairwise(_spaced(start, inside.tolist(), end, 0.75 * step)):
                count = max(round((last - first) / step), 1)
                starts += np.linspace(first, last, count, endpoint=False).tolist()
                shots += [shot] * count
        return cls(np.r_[starts, seconds], np.array(starts), np.array(shots, dtype=float))

    def packed(self) -> FloatArray:
        """As the feature store holds them: (moments, 3)."""
        return np.stack([self.edges[1:], self.sampled, self.shots], axis=1)

    @classmethod
    def unpacked(cls, rows: FloatArray) -> "Moments":
        """The inverse of `packed`."""
        return cls(np.r_[0, rows[:, 0]], rows[:, 1], rows[:, 2])


def _spaced(start: float, times: Sequence[float], end: float, gap: float) -> list[float]:
    """`start`, `end`, and as many of the rising `times` between as leave `gap` on both sides."""
    kept = [start]
    for time in times:
        if kept[-1] + gap <= time <= end - gap:
            kept.append(time)
    return [*kept, end]
