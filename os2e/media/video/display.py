"""From a decoded frame to the picture that a player shows: upright, square pixels, sRGB."""

import math
from fractions import Fraction
from typing import Any

import cv2
import numpy as np
from av.sidedata.sidedata import SideDataContainer
from av.video.reformatter import VideoReformatter

from os2e.arrays import Pixels
from os2e.media import hdr
from os2e.media.formats.raster import kept_size
from os2e.parallel import THREADS

cv2.setNumThreads(THREADS)  # for the descriptors too, whose frames all come through here

_THREADED_PIXELS = 1280 * 720
"""For a smaller frame, the scaler's threads cost more than they save."""


class Display:
    """Converts one stream's frames, whose pixels are `pixel_aspect` times as wide as high."""

    def __init__(self, pixel_aspect: Fraction | None, short_side: int) -> None:
        self._pixel_aspect, self._short_side = pixel_aspect or 1, short_side
        self._scaler = VideoReformatter()  # setting one up costs more than a small frame does

    def as_seen(self, frame: Any) -> Pixels:
        """The frame in upright sRGB, at most `short_side` on its short side: (height, width, 3)."""
        stretched = max(round(frame.width * self._pixel_aspect), 1)
        size = kept_size((stretched, frame.height), self._short_side)
        if frame.color_trc in hdr.HDR_TRANSFERS:
            signal = self._scaled(frame, size, "rgb48le") / np.float32(2**16 - 1)
            small = hdr.tone_mapped(
                signal, transfer=frame.color_trc, primaries=frame.color_primaries
            )
        else:
            small = self._scaled(frame, size, "rgb24")
        return np.ascontiguousarray(_upright(small, frame))

    def _scaled(self, frame: Any, size: tuple[int, int], pixel_format: str) -> np.ndarray:
        # FFmpeg shrinks the two fields apart, which keeps the combing. Together, they blend.
        rows = frame.height if frame.interlaced_frame else size[1]
        threads = 1 if frame.width * frame.height < _THREADED_PIXELS else THREADS
        scaled = self._scaler.reformat(
            frame, size[0], rows, pixel_format, interpolation="AREA", threads=threads
        )
        pixels: np.ndarray = scaled.to_ndarray()
        if rows == size[1]:
            return pixels
        return np.asarray(cv2.resize(pixels, size, interpolation=cv2.INTER_AREA))


def _upright(pixels: Pixels, frame: Any) -> Pixels:
    """Mirrored and turned as the display matrix says, to the nearest quarter turn."""
    # `frame.side_data` would make a reference cycle, and so keep the whole frame in memory.
    matrix = SideDataContainer(frame).get("DISPLAYMATRIX")
    if matrix is None:
        return pixels
    # A stored (x, y) is shown at (ax + cy, bx + dy).
    a, b, _, c, d = np.frombuffer(matrix, dtype=np.int32)[:5].tolist()
    if a * d < b * c:
        pixels = pixels[::-1]
    return np.rot90(pixels, -round(math.atan2(b, a) / (math.pi / 2)))
