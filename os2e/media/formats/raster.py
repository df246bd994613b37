"""A photo that is yet to be decoded, and the limits that its header must pass."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, BinaryIO

import numpy as np
from numpy.typing import NDArray
from PIL import Image

MAX_PIXELS, MAX_SIDE = 500_000_000, 100_000
MAX_DECODER_BYTES = 420_000_000
"""What a decoder may hold. The strips and the shrunken copy fit in the rest of 0.5 GB."""
MAX_ASPECT = 8
"""A longer panorama is squeezed to this many times its short side."""
TOO_MANY_PIXELS = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"
_HDR_HEADROOM = 4

Size = tuple[int, int]


class UnreadablePhotoError(ValueError):
    """A photo cannot be decoded. The message is the reason, without the file's name."""


@dataclass(frozen=True)
class Rows:
    """A decoded picture, before colour and orientation fixes. Read it once, from the top down."""

    size: Size
    strip: Callable[[int, int], Image.Image]
    """`strip(top, bottom)` returns those rows, excluding `bottom`."""


@dataclass(frozen=True)
class Raster:
    """A photo's header fields, and a function that decodes its pixels."""

    size: Size
    decode: Callable[[], Rows]
    extent: tuple[float, float] | None = None
    """The width and height that the photo covers, if its last column and row are partly padding."""
    profile: bytes | None = None
    cicp: tuple[int, int] | None = None
    """The colour primaries and the transfer function, as ITU-T H.273 numbers them."""
    orientation: Callable[[], int] = lambda: 1
    """Returns the EXIF orientation. A function, as a PNG may store it after its pixels."""
    work: float = 1.0
    """The time that a pixel takes, as a multiple of the usual."""


Reader = Callable[[BinaryIO, int], Raster]
"""Takes a file and the short side that is wanted, which it may scale down towards."""


def check_limits(size: Size, decoder_bytes: float, kind: str) -> None:
    """Refuse a picture from its header. `kind` says what it is, such as "an interlaced PNG"."""
    shape = "{}×{}".format(*size)
    if size[0] * size[1] > MAX_PIXELS:
        raise UnreadablePhotoError(f"{shape} is {TOO_MANY_PIXELS}")
    if max(size) > MAX_SIDE:
        raise UnreadablePhotoError(f"{shape} is longer than the limit of {MAX_SIDE:,} pixels")
    if decoder_bytes > MAX_DECODER_BYTES:
        raise UnreadablePhotoError(
            f"{kind}: at {shape} it may pass the limit of 0.5 GB to decode; save it smaller, or "
            "as a JPEG or PNG that is not progressive or interlaced"
        )


def kept_size(size: Size, short_side: int) -> Size:
    """`size` shrunk (never enlarged) to `short_side`, and to `MAX_ASPECT`."""
    short = min(*size, short_side)
    width, height = (min(round(side * short / min(size)), MAX_ASPECT * short) for side in size)
    return width, height


def byte_count(file: BinaryIO) -> int:
    """The file's length in bytes. Leaves its position at the start."""
    length = file.seek(0, io.SEEK_END)
    file.seek(0)
    return length


def of_array(size: Size, decode: Callable[[], NDArray[Any]], white: float | None = None) -> Raster:
    """A Raster for a decoder that returns the whole picture as one array (see `picture_of`).

    Floats and 32-bit integers have no standard `white`; if none is given, it is estimated.
    """

    def rows() -> Rows:
        samples = decode()
        height, width = samples.shape[:2]
        scale = white or _white_of(samples)
        return Rows((width, height), lambda top, bottom: picture_of(samples[top:bottom], scale))

    return Raster(size, rows)


def _white_of(samples: NDArray[Any]) -> float | None:
    if samples.dtype.kind != "f" and samples.dtype.itemsize < 4:
        return None
    bright = np.nanquantile(samples[::8, ::8].astype(np.float32), 0.95)
    return 1 if bright <= _HDR_HEADROOM else next((w for w in (255, 65535) if bright <= w), None)


def picture_of(samples: NDArray[Any], white: float | None = None) -> Image.Image:
    """Convert grey or RGB samples (height, width[, bands]), perhaps with alpha, to 8 bits.

    `white` is by default the greatest value of an integer type, and 1 for floats.
    """
    if samples.dtype != np.uint8 or white not in (None, 255):
        white = white or (1 if samples.dtype.kind in "fb" else np.iinfo(samples.dtype).max)
        scaled = np.nan_to_num(np.multiply(samples, 255 / white, dtype=np.float32), copy=False)
        samples = scaled.clip(0, 255, out=scaled).round(out=scaled).astype(np.uint8)
    bands = np.atleast_3d(samples)
    return Image.fromarray(bands[..., 0] if bands.shape[2] == 1 else bands[..., :4])
