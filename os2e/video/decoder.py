"""The decoded frame on screen at a given time, whatever the way there."""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

import av
from av.video.frame import PictureType

from os2e.video import limits
from os2e.video.demuxer import Demuxer
from os2e.video.errors import UnreadableClipError

_SEEK_BEYOND_SECONDS, _TOLERANCE_SECONDS = 5, 1e-3
_SAMPLES, _PACKETS_A_SAMPLE = 8, 300
_NOT_CODED_BYTES = 8
"""A packet no larger may say no more than that the picture stays."""


class Decoded(NamedTuple):
    pts: int
    frame: Any


class Decoder:
    """A clip starts at the first frame that can be decoded. Bad packets are passed over."""

    def __init__(self, demuxer: Demuxer) -> None:
        self._demuxer, self._losses, self._damage_checked = demuxer, _Losses(), False
        limits.check_size(demuxer.stream.codec_context)
        demuxer.scan()
        decoded = self._from_start()
        first = next(decoded)
        stream = demuxer.stream
        self.pixel_aspect = stream.sample_aspect_ratio or stream.codec_context.sample_aspect_ratio
        """A pixel's width over its height, by the container or else the codec."""
        self._unread: Iterator[Decoded] | None = _after([first], decoded)
        tick = float(demuxer.time_base)
        self._start = first.pts * tick
        self.seconds = max(demuxer.end * tick - self._start, 0)
        if self.seconds > limits.MAX_SECONDS:
            raise UnreadableClipError(
                f"longer than the limit of {limits.MAX_SECONDS // 3600} hours"
            )

    def frames(self, times: Iterable[float]) -> Iterator[tuple[float, Any]]:
        """For each of the rising `times`, when the frame on screen first appears, and the frame."""
        decoded, self._unread = self._unread, None
        shown = upcoming = None
        for time in times:
            time += _TOLERANCE_SECONDS
            far = shown is None or (upcoming and time - self._at(upcoming) > _SEEK_BEYOND_SECONDS)
            if decoded is None or (far and self._can_skip_towards(time)):
                decoded = shown = upcoming = None  # lets go of their memory
                decoded = self._from_before(time)
            if shown is None:
                shown, upcoming = next(decoded), next(decoded, None)
            while upcoming and self._at(upcoming) <= time:
                shown, upcoming = upcoming, None
                upcoming = next(decoded, None)
            if self._losses.share > 0.25 and not self._damage_checked:
                self._check_damage()
                decoded = None
            yield self._at(shown), shown.frame

    def _at(self, decoded: Decoded) -> float:
        tick = self._demuxer.time_base
        return float(decoded.pts * tick.numerator / tick.denominator) - self._start

    def _key_frame_before(self, time: float) -> int:
        """Its place among the demuxer's."""
        pts = (self._start + time) / self._demuxer.time_base
        return max(bisect_right(self._demuxer.key_frames, pts) - 1, 0)

    def _can_skip_towards(self, time: float) -> bool:
        return self._demuxer.key_frames[self._key_frame_before(time)] > self._demuxer.position

    def _from_start(self) -> Iterator[Decoded]:
        """Frames from the first key frame that is sound."""
        key_frames, place = self._demuxer.key_frames, 0
        while place < len(key_frames):
            decoded = self._decoded(self._demuxer.packets_from(key_frames[place]))
            if (first := next(decoded, None)) is None:
                break
            if not self._lacks_reference(first, key_frames[place]):
                return _after([first], decoded)
            place = bisect_right(key_frames, first.pts)
        raise UnreadableClipError("damaged or cut short: no frame of it can be decoded")

    def _from_before(self, time: float) -> Iterator[Decoded]:
        """Frames from a sound key frame that is shown by `time`, going back as far as need be."""
        place, step = self._key_frame_before(time), 1
        while place > 0:
            key_frame = self._demuxer.key_frames[place]
            decoded = self._decoded(self._demuxer.packets_from(key_frame))
            first = next(decoded, None)
            is_sound = first and not (
                first.frame.is_corrupt or self._lacks_reference(first, key_frame)
            )
            if first and is_sound and self._at(first) <= time:
                return _after([first], decoded)
            place, step = place - step, 2 * step
        return self._from_start()

    def _lacks_reference(self, first: Decoded, key_frame: int) -> bool:
        """Older decoders predict from grey if the key frame is bad. H.264's waits to recover."""
        waits = self._demuxer.stream.codec_context.name == "h264"
        is_intra = first.frame.key_frame or first.frame.pict_type == PictureType.I
        return first.pts > key_frame and not (waits or is_intra)

    def _decoded(self, packets: Iterable[Any]) -> Iterator[Decoded]:
        """In the order in which they are shown."""
        codec = self._demuxer.stream.codec_context
        if not codec.is_open:
            codec.options = limits.decoder_options(codec)
            if codec.name == "h264":  # a stream need not say, and the decoder learns by a loss
                codec.reorder_depth = max(codec.reorder_depth, self._demuxer.reorder_depth)
        codec.flush_buffers()
        memory = limits.FrameMemory(codec)
        self._losses.restart()
        # Where timestamps are in decoding order, frames take them in the order they come out.
        waiting: deque[int] = deque()
        due = 0
        for packet in chain(packets, [None]):
            try:
                frames = codec.decode(packet)
            except av.FFmpegError:
                self._losses.count(packet, None)
                memory.check([])
                continue
            self._losses.count(packet, frames)
            memory.check(frames)
            reordered = codec.has_b_frames and not self._demuxer.reorder_depth
            if packet is not None and packet.pts is not None and not packet.is_discard:
                waiting.append(packet.pts)
            while frames:
                pts = waiting.popleft() if reordered and waiting else frames[0].pts
                pts = due if pts is None else pts
                due = pts + frames[0].duration
                yield Decoded(pts, frames.pop(0))
            while len(waiting) > codec.reorder_depth:  # a packet gave no frame
                waiting.popleft()

    def _check_damage(self) -> None:
        """Refuse if most frames are lost: of a short clip, or of even samples of a long one."""
        demuxer, self._losses, self._damage_checked = self._demuxer, _Losses(), True
        starts, length = demuxer.key_frames[:1], _SAMPLES * _PACKETS_A_SAMPLE
        if demuxer.packet_count > length:
            starts = demuxer.key_frames[:: math.ceil(len(demuxer.key_frames) / _SAMPLES)]
            length //= len(starts)
        for key_frame in starts:
            deque(self._decoded(islice(demuxer.packets_from(key_frame), length)), maxlen=0)
        if self._losses.share > 0.5:
            raise UnreadableClipError(f"damaged: {self._losses.share:.0%} of it cannot be decoded")


class _Losses:
    """Counts the packets that gave no sound frame. Many a decoder drops them without an error."""

    def __init__(self) -> None:
        self._packets = self._frames = 0
        self._warming_up: int | None = 0

    @property
    def share(self) -> float:
        """Of all packets. A single one is never held against a clip, however short."""
        lost = self._packets - self._frames
        return lost / self._packets if lost > 1 else 0

    def restart(self) -> None:
        """After a seek, a decoder takes some packets before it gives its first frame."""
        self._warming_up = 0

    def count(self, packet: Any, frames: list[Any] | None) -> None:
        """`frames` is None where the decoder failed."""
        is_shown = packet is not None and not packet.is_discard
        has_frame = is_shown and (packet.size > _NOT_CODED_BYTES or frames != [])
        self._packets += has_frame
        # Each field of an interlaced frame may come in a packet of its own.
        self._frames += sum(1 + f.interlaced_frame for f in frames or () if not f.is_corrupt)
        if self._warming_up is not None:
            if frames:
                self._packets -= self._warming_up
            self._warming_up = self._warming_up + has_frame if frames == [] else None


def _after(first: list[Decoded], rest: Iterator[Decoded]) -> Iterator[Decoded]:
    """Unlike `chain`, keeps no hold on a frame that it has given out."""
    yield first.pop()
    yield from rest
