"""From a file to the frames that a viewer sees at given times. A photo is a still clip."""

import io
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import BinaryIO, NamedTuple, Protocol

import av

from os2e.arrays import Pixels
from os2e.files import storage
from os2e.media import decoding, formats
from os2e.media.video.decoder import Decoder
from os2e.media.video.demuxer import Demuxer
from os2e.media.video.display import Display
from os2e.media.video.errors import UnreadableClipError

__all__ = ["Clip", "Frame", "UnreadableClipError", "clip_cost", "open_clip"]

_PIXELS_FOR_A_PHOTOS = 15
"""About how many pixels of video are decoded in the time of one of a PNG."""


class Frame(NamedTuple):
    """One picture of a clip."""

    seconds: float
    """When it first appears."""
    pixels: Pixels


class Clip(Protocol):
    """An open video or photo, and its length. A photo has none."""

    seconds: float

    def frames(self, times: Iterable[float], short_side: int) -> Iterator[Frame]:
        """The upright frame on screen at each of the rising `times`, shrunk to `short_side`."""

    def cuts(self) -> list[float]:
        """The rising times at which a new shot seems to start."""

    def key_frames(self) -> list[float]:
        """The rising times whose frames are cheapest to decode."""


@contextmanager
def open_clip(source: str | bytes, etag: str | None = None) -> Iterator[Clip]:
    """`source` is a location or a file's content. What goes wrong in the block is its fault."""
    try:
        with ExitStack() as stack:
            file = stack.enter_context(storage.opened(source, etag=etag))
            start = file.read(formats.SIGNATURE_BYTES)
            if not start or formats.starts_like_a_photo(start):
                yield _Still(file)
            else:
                demuxer = stack.enter_context(closing(Demuxer(file)))
                yield _Video(stack.enter_context(closing(Decoder(demuxer))))
    except decoding.UnreadablePhotoError as error:
        raise UnreadableClipError(str(error)) from error
    except av.FFmpegError as error:
        raise UnreadableClipError(f"damaged or cut short: {error.strerror}") from error
    except OSError as error:
        raise UnreadableClipError(storage.why_unreadable(error)) from error


def clip_cost(content: bytes) -> float:
    """`decoding_cost` for a clip, from its packets. It is 0 for any other file."""
    with suppress(UnreadableClipError, av.FFmpegError):
        with closing(Demuxer(io.BytesIO(content))) as demuxer:
            demuxer.scan()
            codec = demuxer.stream.codec_context
            pixels = demuxer.packet_count * codec.width * codec.height
        return float(pixels / 1e6 / _PIXELS_FOR_A_PHOTOS)
    return 0


class _Still:
    def __init__(self, file: BinaryIO) -> None:
        self._file, self.seconds = file, 0.0

    def frames(self, times: Iterable[float], short_side: int) -> Iterator[Frame]:
        frame = Frame(0, decoding.decode(self._file, short_side))
        return (frame for _ in times)

    def cuts(self) -> list[float]:
        return []

    def key_frames(self) -> list[float]:
        return []


class _Video:
    def __init__(self, decoder: Decoder) -> None:
        self._decoder, self.seconds = decoder, decoder.seconds

    def cuts(self) -> list[float]:
        return self._decoder.cuts()

    def key_frames(self) -> list[float]:
        return self._decoder.key_frames()

    def frames(self, times: Iterable[float], short_side: int) -> Iterator[Frame]:
        display, last = Display(self._decoder.pixel_aspect, short_side), None
        for seconds, frame in self._decoder.frames(times):
            if last is None or last.seconds != seconds:
                last = Frame(seconds, display.as_seen(frame))
            del frame  # or it would stay in memory while the next ones are decoded
            yield last
