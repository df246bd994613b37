"""Decode the frame that is on screen at a given time, seeking where that is faster."""

import math
from bisect import bisect_right
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

import av
from av.codec.context import Flags
from av.video.frame import PictureType

from os2e.media.video import h264, limits
from os2e.media.video.damage import Losses
from os2e.media.video.demuxer import Demuxer
from os2e.media.video.errors import UnreadableClipError
from os2e.parallel import THREADS

_SEEK_BEYOND_SECONDS, _TOLERANCE_SECONDS = 1, 1e-3
_SAMPLES, _PACKETS_A_SAMPLE = 8, 300


class Decoded(NamedTuple):
    """A PyAV frame and its presentation timestamp."""

    pts: int
    frame: Any


class Decoder:
    """Decodes a clip, skipping bad packets. Time 0 is the first frame that can be decoded."""

    def __init__(self, demuxer: Demuxer) -> None:
        self._demuxer, self._losses, self._damage_checked = demuxer, Losses(), False
        self._wanted = -math.inf
        """No frame is needed that has left the screen by this timestamp."""
        limits.check_size(demuxer.stream.codec_context)
        demuxer.scan()
        self._check_lead_in()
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

    def close(self) -> None:
        """Release the decoded frames. The demuxer stays open."""
        self._unread = None  # a cycle would keep the frames alive

    def key_frames(self) -> list[float]:
        """The times at which decoding can start."""
        return [self._seconds(pts) for pts in self._demuxer.key_frames]

    def cuts(self) -> list[float]:
        """The times at which a new shot seems to start."""
        demuxer = self._demuxer
        return [self._seconds(pts) for pts in demuxer.cut_finder.cuts(demuxer.key_frames)]

    def frames(self, times: Iterable[float]) -> Iterator[tuple[float, Any]]:
        """For each of the increasing `times`, yield the frame on screen as (start time, frame)."""
        decoded, self._unread = self._unread, None
        shown = upcoming = None
        for time in times:
            time += _TOLERANCE_SECONDS
            self._wanted = (self._start + time) / self._demuxer.time_base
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
                self._check_damage(self._demuxer.key_frames)
                self._damage_checked, decoded = True, None
            yield self._at(shown), shown.frame

    def _at(self, decoded: Decoded) -> float:
        return self._seconds(decoded.pts)

    def _seconds(self, pts: int) -> float:
        tick = self._demuxer.time_base
        return float(pts * tick.numerator / tick.denominator) - self._start

    def _key_frame_before(self, time: float) -> int:
        """The index, in the demuxer's `key_frames`, of the last one up to `time`."""
        pts = (self._start + time) / self._demuxer.time_base
        return max(bisect_right(self._demuxer.key_frames, pts) - 1, 0)

    def _can_skip_towards(self, time: float) -> bool:
        return self._demuxer.key_frames[self._key_frame_before(time)] > self._demuxer.position

    def _from_start(self) -> Iterator[Decoded]:
        """Frames from the first undamaged key frame on."""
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
        """Frames from the last undamaged key frame that is found at or before `time`."""
        place, step = self._key_frame_before(time), 1
        while place > 0:
            key_frame = self._demuxer.key_frames[place]
            decoded = self._decoded(self._demuxer.packets_from(key_frame))
            if (first := next(decoded, None)) and self._at(first) <= time:
                is_bad = first.frame.is_corrupt or self._lacks_reference(first, key_frame)
                if not is_bad:
                    return _after([first], decoded)
            place, step = place - step, 2 * step
        return self._from_start()

    def _lacks_reference(self, first: Decoded, key_frame: int) -> bool:
        """Older decoders predict from grey if the key frame is bad. H.264's waits to recover."""
        waits = self._demuxer.stream.codec_context.name == "h264"
        is_intra = first.frame.key_frame or first.frame.pict_type == PictureType.I
        return first.pts > max(key_frame, self._demuxer.start) and not (waits or is_intra)

    def _flushed_codec(self) -> Any:
        codec = self._demuxer.stream.codec_context
        if not codec.is_open:
            codec.options, codec.thread_count = limits.decoder_options(codec), THREADS
            if codec.name == "h264":  # a stream need not say, and the decoder learns by a loss
                codec.reorder_depth = max(codec.reorder_depth, self._demuxer.reorder_depth)
            if codec.name == "hevc":  # or one bad packet looks like the loss of all that follow
                codec.flags |= Flags.output_corrupt
        codec.flush_buffers()
        return codec

    def _decoded(self, packets: Iterable[Any]) -> Iterator[Decoded]:
        """Decode the packets, and yield their frames in presentation order."""
        codec = self._flushed_codec()
        is_hevc = codec.name == "hevc"
        memory = limits.FrameMemory(codec)
        self._losses.restart()
        # Where timestamps are in decoding order, frames take them in the order they come out.
        waiting: deque[int] = deque()
        due = 0
        for packet in chain(self._needed(packets), [None]):
            try:
                frames = _decode(codec, packet)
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
                if is_hevc and frames[0].is_corrupt:  # predicted from grey: a still is better
                    del frames[0]
                else:
                    yield Decoded(pts, frames.pop(0))
            while len(waiting) > codec.reorder_depth:  # a packet gave no frame
                waiting.popleft()

    def _needed(self, packets: Iterable[Any]) -> Iterator[Any]:
        """Without the B-frames that nothing refers to and that a later frame has replaced."""
        prefix_bytes, latest = h264.length_bytes(self._demuxer.stream.codec_context), -math.inf
        for packet in packets:
            if prefix_bytes and self._demuxer.reorder_depth and packet.pts is not None:
                if packet.pts < latest <= self._wanted and h264.is_disposable(packet, prefix_bytes):
                    continue
                latest = max(latest, packet.pts)
            yield packet

    def _check_lead_in(self) -> None:
        """A bad H.264 or HEVC packet loses its key flag, so damage can pass for a late start."""
        demuxer, codec = self._demuxer, self._demuxer.stream.codec_context
        # Given their parameter sets, these decoders pass over sound packets without an error.
        can_tell = codec.name in ("h264", "hevc") and codec.extradata
        if can_tell and demuxer.packets_before_key_frames > demuxer.packet_count / 2:
            self._check_damage([demuxer.first_packet])

    def _check_damage(self, starts: Sequence[int]) -> None:
        """Refuse if most frames are lost: of a short clip, or of even samples of a long one."""
        demuxer, self._losses, self._wanted = self._demuxer, Losses(), -math.inf
        is_short = demuxer.packet_count <= _SAMPLES * _PACKETS_A_SAMPLE
        starts = starts[:1] if is_short else starts[:: math.ceil(len(starts) / _SAMPLES)]
        length = _SAMPLES * _PACKETS_A_SAMPLE // len(starts)
        for key_frame in starts:
            deque(self._decoded(islice(demuxer.packets_from(key_frame), length)), maxlen=0)
        if self._losses.share > 0.5:
            raise UnreadableClipError(f"damaged: {self._losses.share:.0%} of it cannot be decoded")


def _decode(codec: Any, packet: Any) -> list[Any]:
    try:
        return list(codec.decode(packet))
    except BlockingIOError:  # the rest of a bad packet is stuck, and PyAV cannot drain it
        codec.flush_buffers()
        return list(codec.decode(packet))


def _after(first: list[Decoded], rest: Iterator[Decoded]) -> Iterator[Decoded]:
    """Like `chain`, but keeps no reference to a frame that it has yielded."""
    yield first.pop()
    yield from rest
