"""Find a video's cuts from its packets alone, without decoding a frame."""

from array import array
from collections import deque
from collections.abc import Sequence
from typing import Any

import numpy as np

_NEIGHBOURS = 8
_SPIKE, _SHARE_OF_A_KEY_FRAME = 1.5, 0.2
_MAX_SPIKES = 2**17
_USUAL_PERCENTILE, _EARLY = 90, 0.9
_MANY = 0.25
"""With this share of early key frames, there is no telling the others from cuts."""


class CutFinder:
    """At a cut, an encoder either adds a key frame or spends as much on a predicted one."""

    def __init__(self) -> None:
        self._spikes = array("q")
        self._recent: deque[tuple[int, int]] = deque(maxlen=2 * _NEIGHBOURS + 1)
        self._key_frame_bytes = 0

    def count(self, packet: Any) -> None:
        """Record the video's next packet, which has a timestamp."""
        if packet.is_keyframe:
            self._key_frame_bytes = packet.size
            return
        self._recent.append((packet.size, packet.pts))
        if len(self._recent) <= 2 * _NEIGHBOURS:
            return
        size, pts = self._recent[_NEIGHBOURS]
        is_large = size > _SHARE_OF_A_KEY_FRAME * self._key_frame_bytes
        if is_large and size > _SPIKE * sorted(self._recent)[-2][0]:
            self._spikes.extend([pts] if len(self._spikes) < _MAX_SPIKES else [])

    def cuts(self, key_frames: Sequence[int]) -> list[int]:
        """The timestamps of the outsize packets and of the early key frames, sorted."""
        gaps, keys = np.diff(key_frames), []
        if len(gaps):
            early = gaps < _EARLY * np.percentile(gaps, _USUAL_PERCENTILE)
            keys = np.compress(early | (early.mean() > _MANY), key_frames[1:]).tolist()
        return sorted({*self._spikes, *keys})
