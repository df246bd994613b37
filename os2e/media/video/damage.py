"""Measure how much of a clip is lost to damage that FFmpeg does not report."""

from typing import Any

_MAX_PADDING_BYTES, _JUMP_FRAMES = 2**13, 3
_NOT_CODED_BYTES = 8
"""A packet this small may only repeat the previous picture, and so give no frame."""


class Holes:
    """Finds damage that a demuxer skips silently: bytes in no packet, where time jumps too.

    Either alone is normal: the first in a padded stream, the second at a variable frame rate.
    """

    def __init__(self) -> None:
        self._bytes = self._position = self._payload = 0
        self._due: int | None = None

    def count(self, packet: Any, *, is_video: bool) -> None:
        """Record the next packet of any stream, in the file's order."""
        if is_video and packet.pos is not None and packet.dts is not None:
            jitter = _JUMP_FRAMES * (packet.duration or 0)
            if self._due is not None and packet.dts > self._due + jitter:
                self._bytes += self._hole_before(packet.pos)
            self._position, self._payload, self._due = packet.pos, 0, packet.dts
        if is_video and self._due is not None:
            self._due += packet.duration or 0
        self._payload += packet.size

    def total_bytes(self, file_bytes: int) -> int:
        """The bytes lost so far, plus any hole between the last packet and the file's end."""
        return self._bytes + (0 if self._due is None else self._hole_before(file_bytes))

    def _hole_before(self, position: int) -> int:
        unexplained = position - self._position - self._payload
        return unexplained if unexplained > self._payload + _MAX_PADDING_BYTES else 0


class Losses:
    """Counts the packets that gave no frame. Many a decoder drops them without an error."""

    def __init__(self) -> None:
        self._packets = self._frames = 0
        self._warming_up: int | None = 0

    @property
    def share(self) -> float:
        """The fraction of packets that gave no frame. A single lost packet counts as none."""
        lost = self._packets - self._frames
        return lost / self._packets if lost > 1 else 0

    def restart(self) -> None:
        """Call after a seek: the packets before the decoder's first frame are not losses."""
        self._warming_up = 0

    def count(self, packet: Any, frames: list[Any] | None) -> None:
        """Record a packet and the frames that it gave, or None if the decoder failed."""
        is_shown = packet is not None and not packet.is_discard
        has_frame = is_shown and (packet.size > _NOT_CODED_BYTES or frames != [])
        self._packets += has_frame
        # Each field of an interlaced frame may come in a packet of its own.
        self._frames += sum(1 + frame.interlaced_frame for frame in frames or ())
        if self._warming_up is not None:
            if frames:
                self._packets -= self._warming_up
            self._warming_up = self._warming_up + has_frame if frames == [] else None
