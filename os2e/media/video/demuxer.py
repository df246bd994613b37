"""Read a file's video packets, with repaired timestamps, from any of its key frames."""

import io
import struct
from array import array
from collections import deque
from collections.abc import Iterator
from itertools import chain
from typing import Any, BinaryIO
from uuid import UUID

import av
from av.stream import Disposition

from os2e.media.video.damage import Holes
from os2e.media.video.errors import UnreadableClipError
from os2e.media.video.shots import CutFinder

_INDEXED = ("mov", "matroska", "avi")
"""Formats in which a seek is exact. The others are skipped through, packet by packet."""
_MPEG = ("mpegts", "mpeg", "mpegvideo")
"""Formats that state no length, and whose clock may start again where recordings were joined."""
_WITHOUT_PTS = ("avi", "asf")
# No other demuxer may run: some, such as playlists, would open further files and addresses.
_ONLY = {
    "format_whitelist": ",".join([*_INDEXED, *_MPEG, "asf", "flv", "live_flv"]),
    "protocol_whitelist": "none",
    "codec_whitelist": "none",  # or opening a file decodes frames, of any size, to probe them
}
_KNOWN = "MP4, MOV, AVI, MKV, WebM, MTS, MPG, WMV, FLV or photo"
_MAX_KEY_FRAMES, _MAX_REORDER_DEPTH, _MAX_ERRORS_IN_A_ROW = 2**16, 16, 100
_JITTER_FRAMES = 3
_MISPLACED_FRAMES = 15
"""How far off FFmpeg's timestamps may be in a program stream."""
_MAX_GAP_SECONDS = 10
"""A longer step of an MPEG clock is a discontinuity, as it is for the ffmpeg program."""
_ASF_FILE_PROPERTIES = UUID("8cabdca1-a947-11cf-8ee4-00c00c205365").bytes_le


class Demuxer:
    """A file's video packets. `scan` reads them all once, as a header's length may be wrong.

    Timestamps are in units of `time_base`.
    """

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._container: Any = None
        self._file_bytes, self._counts_frames = file.seek(0, io.SEEK_END), False
        self._open()
        self.time_base = self.stream.time_base
        self.first_packet = 0
        """The first packet's timestamp."""
        self.packet_count = self.packets_before_key_frames = 0
        self.key_frames = array("q")
        """The key frames' timestamps, in order; in a very long clip, an even sample."""
        self.cut_finder = CutFinder()
        self.start, self.end = float("inf"), -float("inf")
        """The time span of the frames to be shown: an edit list may trim some."""
        self.reorder_depth = 0
        """By how many packets a frame may come late. 0 also where timestamps do not tell."""

    def close(self) -> None:
        """Close the container, but not the file."""
        self._packets: Iterator[Any] = iter(())  # a cycle would keep the decoder's frames alive
        self._container.close()

    def scan(self) -> None:
        """Find the key frames, the cuts and the end, and refuse a file that is cut short."""
        if self._format == "mpeg":
            # A program stream need not stamp each frame, and FFmpeg gives some stamps to the
            # wrong one. Only the newer codecs can have a variable rate that needs them.
            is_new = self.stream.codec_context.name in ("h264", "hevc")
            self._counts_frames = not is_new or any(p.pts is None for p in self._packets)
            self._open()
        first, lag, keys, stride = None, 0, 0, 1
        recent: deque[int] = deque(maxlen=_MAX_REORDER_DEPTH)
        for packet in self._packets:
            self.packet_count += 1
            if packet.pts is None:
                if first is not None and packet.dts is not None:
                    self.end = max(self.end, packet.dts + lag + packet.duration)
                continue
            if first is None:
                first, lag = packet.pts, packet.pts - (packet.dts or 0)
            if packet.pts < self.position:
                self.reorder_depth = max(self.reorder_depth, sum(p > packet.pts for p in recent))
            recent.append(packet.pts)
            self.cut_finder.count(packet)
            if not packet.is_discard:
                self.start = min(self.start, packet.pts)
                self.end = max(self.end, packet.pts + (packet.duration or 0))
            if packet.is_keyframe and (not self.key_frames or packet.pts > self.key_frames[-1]):
                if len(self.key_frames) == _MAX_KEY_FRAMES:
                    self.key_frames, stride = self.key_frames[::2], 2 * stride
                if keys % stride == 0:
                    self.key_frames.append(packet.pts)
                keys += 1
            self.packets_before_key_frames += not keys
        if first is None or self.end == -float("inf"):
            raise UnreadableClipError("damaged or cut short: it holds no frame")
        self.first_packet = first
        if not self.key_frames:  # none is marked, but the decoder may know better
            self.key_frames, self.packets_before_key_frames = array("q", [first]), 0
        self._check_whole()

    def packets_from(self, key_frame: int) -> Iterator[Any]:
        """The packets from one of `key_frames`, or `first_packet`. Earlier iterators break."""
        if self._format in _INDEXED:
            try:
                self._container.seek(key_frame - self._lag, stream=self.stream)
                self._restart()
            except av.FFmpegError:
                self._open()
        elif self.position >= key_frame:
            self._open()
        for _ in range(2):
            for packet in self._packets:
                if packet.pts == key_frame:
                    return chain([packet], self._packets)
                if packet.is_keyframe and packet.pts is not None and packet.pts > key_frame:
                    break
            self._open()  # the index is wrong
        return self._packets

    def _open(self) -> None:
        if self._container is not None:
            self.close()
        self._file.seek(0)
        try:
            self._container = av.open(self._file, "r", container_options=_ONLY)
        except av.FFmpegError as error:
            raise UnreadableClipError(f"not a readable {_KNOWN}") from error
        self._format = self._container.format.name.split(",")[0]
        self.stream = _main_video(self._container.streams)
        if self.stream is None or self.stream.codec_context is None:
            self.close()
            raise UnreadableClipError("it has no video that can be decoded")
        self._lag = int(self._format in _WITHOUT_PTS and self.stream.codec_context.has_b_frames)
        self._restart()

    def _restart(self) -> None:
        self.position = -float("inf")
        """The latest timestamp that has been read."""
        self._seconds_of_any_stream, self._holes = 0.0, Holes()
        self._packets = self._timed(self._demuxed())

    def _demuxed(self) -> Iterator[Any]:
        """The video's packets, skipping those that cannot be parsed."""
        errors, video = 0, self.stream.index
        ticks = [float(stream.time_base or 0) for stream in self._container.streams]
        while True:
            try:
                for packet in self._container.demux():
                    index, stamp = packet.stream_index, packet.pts
                    if stamp is not None or (stamp := packet.dts) is not None:
                        end = (stamp + (packet.duration or 0)) * ticks[index]
                        self._seconds_of_any_stream = max(self._seconds_of_any_stream, end)
                    elif not packet.size:  # PyAV's mark of the end
                        return
                    if self._format not in _INDEXED:
                        self._holes.count(packet, is_video=index == video)
                    if index == video and packet.size:
                        errors = 0
                        yield packet
                return
            except av.InvalidDataError:
                if (errors := errors + 1) > _MAX_ERRORS_IN_A_ROW:
                    raise

    def _timed(self, packets: Iterator[Any]) -> Iterator[Any]:
        """The packets with their timestamps repaired. Some may still have no `pts`."""
        tick = self.stream.time_base
        usual_duration = round(1 / ((self.stream.guessed_rate or 25) * tick))
        clock = _MpegClock(round(_MAX_GAP_SECONDS / tick), counts_frames=self._counts_frames)
        for packet in packets:
            if not packet.duration and self._format not in _INDEXED:
                packet.duration = usual_duration
            if self._format in _MPEG:
                clock.stamp(packet)
            elif packet.dts is not None and (packet.pts is None or self._format in _WITHOUT_PTS):
                packet.pts = packet.dts + self._lag  # FFmpeg's guess ignores H.264's reordering
            if packet.pts is not None and packet.pts > self.position:
                self.position = packet.pts
            yield packet

    def _check_whole(self) -> None:
        found, promised = self._seconds_of_any_stream, self._promised_seconds()
        if found < 0.9 * promised - 0.5:
            raise UnreadableClipError(f"cut short: it ends at {found:.1f} of {promised:.1f} s")
        lost = self._holes.total_bytes(self._file_bytes) / self._file_bytes
        if self._format not in _INDEXED and lost > 0.5:
            raise UnreadableClipError(f"damaged: {lost:.0%} of it holds no frame")

    def _promised_seconds(self) -> float:
        """The header's duration. FFmpeg's own figure for AVI and ASF shrinks with a cut file."""
        if self._format == "avi":
            return float(self.stream.frames * self.time_base)
        if self._format == "asf":
            return _asf_seconds(self._file)
        return 0 if self._format in _MPEG else float(self._container.duration or 0) / av.time_base


def _main_video(streams: Any) -> Any:
    """FFmpeg's choice, unless that is a cover picture beside the film."""
    best = streams.best("video")
    films = [each for each in streams.video if not each.disposition & Disposition.attached_pic]
    return films[0] if films and best not in films else best


class _MpegClock:
    """Closes discontinuities, and fills in missing timestamps.

    With `counts_frames`, each frame follows the one before unless there is a clear gap, and so
    timestamps are in decoding order.
    """

    def __init__(self, max_gap: int, *, counts_frames: bool) -> None:
        self._max_gap, self._counts_frames = max_gap, counts_frames
        self._jitter_frames = _MISPLACED_FRAMES if counts_frames else _JITTER_FRAMES
        self._offset: int | None = None
        self._due = 0

    def stamp(self, packet: Any) -> None:
        pts, dts, now = packet.pts, packet.dts, self._due
        if dts is None:
            dts = pts
        if dts is not None:
            jitter = self._jitter_frames * packet.duration
            if self._offset is None or not -jitter <= dts + self._offset - now <= self._max_gap:
                self._offset = now - dts
            if not self._counts_frames or dts + self._offset - now > jitter:
                now = dts + self._offset
        if self._counts_frames:
            packet.pts = now
        elif pts is not None:
            packet.pts = now + (pts - dts if 0 <= pts - dts <= self._max_gap else 0)
        packet.dts, self._due = now, now + packet.duration


def _asf_seconds(file: BinaryIO) -> float:
    """The play duration less the preroll, from the File Properties Object; 0 if it has none."""
    position, fields = file.tell(), struct.Struct("<48xQ8xQI")
    file.seek(0)
    properties = file.read(2**16).partition(_ASF_FILE_PROPERTIES)[2]
    file.seek(position)
    if len(properties) < fields.size:
        return 0
    hundreds_of_ns, preroll_ms, flags = fields.unpack_from(properties)
    is_broadcast = flags & 1
    return 0 if is_broadcast else float(hundreds_of_ns / 1e7 - preroll_ms / 1e3)
