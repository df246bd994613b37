"""From a file to the frames that a viewer sees at given times. A photo is a still clip."""

import errno
import io
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, Protocol

import av
import numpy as np

from os2e.arrays import Pixels
from os2e.data import decoding, storage

MAX_SECONDS, MAX_FRAME_PIXELS = 24 * 3600, 8192**2
# No other demuxer may run: some, such as playlists, would open further files and addresses.
_ONLY = {"format_whitelist": "mov,avi,matroska", "protocol_whitelist": "none"}
_SEEK_BEYOND_SECONDS = 5


class UnreadableClipError(ValueError):
    """The message is the reason, without the file's name."""


class Frame(NamedTuple):
    seconds: float
    """When it first appears."""
    pixels: Pixels


class Clip(Protocol):
    seconds: float

    def frames(self, times: Iterable[float], short_side: int) -> Iterator[Frame]:
        """The upright frame on screen at each of the rising `times`, shrunk to `short_side`."""


@contextmanager
def open_clip(source: str | bytes) -> Iterator[Clip]:
    """`source` is a location or a file's content. What goes wrong in the block is its fault."""
    try:
        with ExitStack() as stack:
            file: BinaryIO
            if isinstance(source, bytes):
                file = io.BytesIO(source)
            else:
                file = stack.enter_context(
                    Path(stack.enter_context(storage.on_disk(source))).open("rb")
                )
            start = file.read(32)
            file.seek(0)
            if not start or decoding.starts_like_a_photo(start):
                yield _Still(file.read(decoding.MAX_BYTES))
            else:
                yield _Video(stack.enter_context(_container(file)))
    except decoding.UnreadablePhotoError as error:
        raise UnreadableClipError(str(error)) from error
    except av.FFmpegError as error:
        raise UnreadableClipError(f"damaged or cut short: {error.strerror}") from error
    except OSError as error:
        if error.errno == errno.ENOSPC:  # no fault of a clip that is being fetched
            raise
        raise UnreadableClipError(f"cannot be read: {error.strerror or error}") from error


def _container(file: BinaryIO) -> Any:
    try:
        return av.open(file, "r", container_options=_ONLY, metadata_errors="replace")
    except av.FFmpegError as error:
        raise UnreadableClipError("not a readable MP4, MOV, AVI, MKV, WebM or photo") from error


class _Still:
    def __init__(self, content: bytes) -> None:
        self._content, self.seconds = content, 0.0

    def frames(self, times: Iterable[float], short_side: int) -> Iterator[Frame]:
        frame = Frame(0, decoding.decode(self._content, short_side))
        return (frame for _ in times)


class _Video:
    def __init__(self, container: Any) -> None:
        self._container, self._stream = container, container.streams.best("video")
        if self._stream is None or self._stream.codec_context is None:
            raise UnreadableClipError("it has no video that can be decoded")
        if self._stream.width * self._stream.height > MAX_FRAME_PIXELS:
            raise UnreadableClipError("its frames are larger than the limit of 8192×8192")
        self._start, self.seconds = self._span()
        if self.seconds > MAX_SECONDS:
            raise UnreadableClipError(f"longer than the limit of {MAX_SECONDS // 3600} hours")

    def frames(self, times: Iterable[float], short_side: int) -> Iterator[Frame]:
        decoded: Iterator[tuple[float, Any]] | None = None
        shown = upcoming = last = None
        for time in times:
            if decoded is None or (upcoming and time - upcoming[0] > _SEEK_BEYOND_SECONDS):
                decoded = self._decoded_from(time)
                shown, upcoming = next(decoded, shown), next(decoded, None)
            while upcoming and upcoming[0] <= time + 1e-3:
                shown, upcoming = upcoming, next(decoded, None)
            if shown is None:
                raise UnreadableClipError("no frame of it can be decoded")
            if last is None or last.seconds != shown[0]:
                last = Frame(shown[0], self._as_seen(shown[1], short_side))
            yield last

    def _span(self) -> tuple[float, float]:
        """The video's start and length by its packets, as a header may lack them, or lie."""
        container, stream = self._container, self._stream
        first, last, last_of_any = np.inf, -np.inf, 0.0
        for packet in container.demux():
            if (stamp := packet.dts if packet.pts is None else packet.pts) is None:
                continue
            tick = float(packet.time_base)
            start, end = stamp * tick, (stamp + (packet.duration or 0)) * tick
            last_of_any = max(last_of_any, end)
            if packet.stream_index == stream.index and not packet.is_discard:
                first, last = min(first, start), max(last, end)
        if first > last:
            raise UnreadableClipError("damaged or cut short: it holds no frame")
        promised = (container.duration or 0) / av.time_base
        if container.format.name == "avi":  # whose duration FFmpeg shortens along with the file
            promised = float(stream.frames * stream.time_base)
        if last_of_any < 0.9 * promised - 0.5:
            raise UnreadableClipError(
                f"cut short: it ends at {last_of_any:.1f} of {promised:.1f} s"
            )
        return first, last - first

    def _decoded_from(self, time: float) -> Iterator[tuple[float, Any]]:
        """Frames and their times, from the last key frame before `time`."""
        stream = self._stream
        self._container.seek(int((self._start + time) / stream.time_base), stream=stream)
        for frame in self._container.decode(stream):
            if (stamp := frame.dts if frame.pts is None else frame.pts) is not None:
                time = float(stamp * stream.time_base) - self._start
            yield time, frame

    def _as_seen(self, frame: Any, short_side: int) -> Pixels:
        stretched = round(frame.width * (self._stream.sample_aspect_ratio or 1))
        width, height = decoding.kept_size((max(stretched, 1), frame.height), short_side)
        small = frame.reformat(width, height, "rgb24", interpolation="AREA").to_ndarray()
        return np.ascontiguousarray(np.rot90(small, round(frame.rotation / 90)))
