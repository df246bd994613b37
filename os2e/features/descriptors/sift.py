"""MoSIFT (Chen and Hauptmann) and colour SIFT (van de Sande, Gevers and Snoek)."""

from collections.abc import Iterator

import cv2
import numpy as np

from os2e.features.descriptors import gradients
from os2e.features.descriptors.points import Points, ticks
from os2e.media.clips import Clip

_SHORT_SIDE = 160
_PAIRS_A_SECOND, _PAIR_SECONDS = 3, 0.1
_MIN_SPEED = 8
"""In pixels a second."""
_WINDOW = 6
"""The side of a SIFT descriptor's window, in sizes of its key point."""
_STEP, _SIZE = 8, 4


def mosift(clip: Clip, start: float, end: float) -> Iterator[Points]:
    """MoSIFT: SIFT at moving key points, plus a 4×4 histogram of their flow: 256 values."""
    sift = cv2.SIFT_create()
    times = (t + gap for t in ticks(start, end, _PAIRS_A_SECOND) for gap in (0, _PAIR_SECONDS))
    frames = clip.frames(times, _SHORT_SIDE)
    for before, after in zip(frames, frames, strict=True):
        if after.seconds <= before.seconds:
            continue
        picture = gradients.grey(before.pixels)
        moves = gradients.flow(picture, gradients.grey(after.pixels))
        moves /= after.seconds - before.seconds
        moving = (np.linalg.norm(moves, axis=2) > _MIN_SPEED).astype(np.uint8)
        points, looks = sift.detectAndCompute(picture, moving)
        if points:
            centres, sides = np.array([p.pt for p in points]), np.array([p.size for p in points])
            maps = gradients.directions(*cv2.split(moves))
            motions = gradients.cell_sums(maps, centres, _WINDOW * sides, 4)
            yield Points.of(before.seconds, picture, centres, looks, motions)


def colour_sift(clip: Clip, start: float, end: float) -> Iterator[Points]:
    """C-SIFT on a dense grid, once a second: SIFT of two opponent colours and the intensity."""
    sift = cv2.SIFT_create()
    for seconds, pixels in clip.frames(ticks(start, end, 1), _SHORT_SIDE):
        red, green, blue = np.moveaxis(pixels.astype(np.float32), 2, 0)
        light = red + green + blue + 1
        planes = ((red - green) / light + 1) / 2, (red + green) / light, light / 766
        downs, acrosses = (range(_STEP, side - _STEP + 1, _STEP) for side in light.shape)
        if grid := [cv2.KeyPoint(x, y, _SIZE, 0) for y in downs for x in acrosses]:
            parts = [sift.compute((255 * plane).astype(np.uint8), grid)[1] for plane in planes]
            yield Points.of(seconds, pixels, np.array([point.pt for point in grid]), *parts)
