"""From a file to the frames that a viewer sees at given times. A photo is a still clip."""

import errno
import io
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple, Protocol

import av

from os2e.arrays import Pixels
from os2e.data import decoding, storage
from os2e.video.decoder import Decoder
from os2e.video.demuxer import Demuxer
from os2e.video.display import Display
from os2e.video.errors import UnreadableClipError

__all__ = ["Clip", "Frame", "UnreadableClipError", "open_clip"]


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
                demuxer = stack.enter_context(closing(Demuxer(file)))
                yield _Video(stack.enter_context(closing(Decoder(demuxer))))
    except decoding.UnreadablePhotoError as error:
        raise UnreadableClipError(str(error)) from error
    except av.FFmpegError as error:
        raise UnreadableClipError(f"damaged or cut short: {error.strerror}") from error
    except OSError as error:
        if error.errno == errno.ENOSPC:  # no fault of a clip that is being fetched
            raise
        raise UnreadableClipError(f"cannot be read: {error.strerror or error}") from error


class _Still:
    def __init__(self, content: bytes) -> None:
        self._content, self.seconds = content, 0.0

    def frames(self, times: Iterable[float], short_side: int) -> Iterator[Frame]:
        frame = Frame(0, decoding.decode(self._content, short_side))
        return (frame for _ in times)


class _Video:
    def __init__(self, decoder: Decoder) -> None:
        self._decoder, self.seconds = decoder, decoder.seconds

    def frames(self, times: Iterable[float], short_side: int) -> Iterator[Frame]:
        display, last = Display(self._decoder.pixel_aspect, short_side), None
        for seconds, frame in self._decoder.frames(times):
            if last is None or last.seconds != seconds:
                last = Frame(seconds, display.as_seen(frame))
            del frame  # or it would stay in memory while the next ones are decoded
            yield last
