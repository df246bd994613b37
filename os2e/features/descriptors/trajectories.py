"""Dense trajectories (Wang, Kläser, Schmid and Liu): 426 values of shape, HOG, HOF and MBH."""

from collections.abc import Iterator

import cv2
import numpy as np

from os2e.arrays import FloatArray, Pixels
from os2e.features.descriptors import gradients
from os2e.features.descriptors.points import Points, ticks
from os2e.media.clips import Clip

_SHORT_SIDES = (120, 85)
_FRAMES_A_SECOND, _LENGTH, _SPANS = 15, 15, 3
_STEP, _PATCH = 5, 32
_MIN_TEXTURE, _MIN_MOVE, _MIN_SPREAD, _MAX_JUMP = 0.001, 0.4, 3**0.5, 0.7
_EDGES = np.cumsum([gradients.BINS, gradients.BINS + 1, gradients.BINS])
"""Where HOG, HOF with its bin for standing still, and MBH across end among the channels."""
_CHANNELS = _EDGES[-1] + gradients.BINS


def trajectories(clip: Clip, start: float, end: float) -> Iterator[Points]:
    """Track points at two scales from `start` to `end`, and describe each finished track."""
    trackers = [_Tracker() for _ in _SHORT_SIDES]
    for seconds, pixels in clip.frames(ticks(start, end, _FRAMES_A_SECOND), max(_SHORT_SIDES)):
        for tracker, side in zip(trackers, _SHORT_SIDES, strict=True):
            yield from tracker.follow(seconds, gradients.grey(pixels, side))


class _Tracker:
    """The unfinished tracks at one spatial scale."""

    def __init__(self) -> None:
        self._picture: Pixels | None = None
        self._ages = np.empty(0, dtype=np.int64)
        self._paths = np.empty((0, _LENGTH + 1, 2), dtype=np.float32)
        self._sums = np.empty((0, _SPANS, 4, _CHANNELS), dtype=np.float32)

    def follow(self, seconds: float, picture: Pixels) -> Iterator[Points]:
        """Move the tracks on to this frame, yield those that are complete, and start new ones."""
        if self._picture is not None:
            self._advance(self._picture, picture)
        self._picture, heads, done = picture, self._heads, self._ages == _LENGTH
        inside = ((heads >= 0) & (heads < picture.shape[::-1])).all(axis=1)
        yield from _described(seconds, picture, self._paths[done], self._sums[done])
        self._seed(picture, np.flatnonzero(inside & ~done))

    @property
    def _heads(self) -> FloatArray:
        return self._paths[np.arange(len(self._ages)), self._ages]

    def _advance(self, before: Pixels, after: Pixels) -> None:
        moves, heads, tracks = (
            gradients.flow(before, after),
            self._heads,
            np.arange(len(self._ages)),
        )
        heading, *boundaries = gradients.flow_directions(moves)
        still = cv2.magnitude(*cv2.split(moves))[..., None] < _MIN_MOVE
        maps = [gradients.gradient_directions(before), heading * ~still, still, *boundaries]
        sums = gradients.cell_sums(np.dstack(maps), heads, np.full(len(heads), _PATCH), 2)
        self._sums[tracks, self._ages * _SPANS // _LENGTH] += sums
        across, down = heads.astype(int).T
        steady = np.dstack([cv2.medianBlur(plane, 3) for plane in cv2.split(moves)])
        self._ages += 1
        self._paths[tracks, self._ages] = heads + steady[down, across]

    def _seed(self, picture: Pixels, kept: np.ndarray) -> None:
        """A track starts in each textured cell of the grid that none of the `kept` is in."""
        texture = cv2.cornerMinEigenVal(picture, 3)
        free = texture[_STEP // 2 :: _STEP, _STEP // 2 :: _STEP] > _MIN_TEXTURE * texture.max()
        across, down = (self._heads[kept] // _STEP).astype(int).T
        free[down.clip(max=len(free) - 1), across.clip(max=free.shape[1] - 1)] = False
        starts = np.argwhere(free)[:, ::-1] * _STEP + _STEP // 2
        self._ages, self._paths, self._sums = (
            np.concatenate([old[kept], np.zeros((len(starts), *old.shape[1:]), old.dtype)])
            for old in (self._ages, self._paths, self._sums)
        )
        self._paths[len(kept) :, 0] = starts


def _described(
    seconds: float, picture: Pixels, paths: FloatArray, sums: FloatArray
) -> Iterator[Points]:
    """The descriptors of finished tracks, except those that hardly move or that jump."""
    steps = np.diff(paths, axis=1)
    lengths = np.linalg.norm(steps, axis=2)
    good = paths.std(axis=1).max(axis=1) > _MIN_SPREAD
    good &= lengths.max(axis=1) < _MAX_JUMP * lengths.sum(axis=1)
    if good.any():
        histograms = np.split(sums[good], _EDGES, axis=3)
        middle = seconds - _LENGTH / _FRAMES_A_SECOND / 2
        yield Points.of(middle, picture, paths[good].mean(axis=1), steps[good], *histograms)
