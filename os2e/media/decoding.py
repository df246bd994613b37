"""Decode a photo as a viewer would show it, within 0.5 GB of memory whatever its size."""

import io
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import BinaryIO, TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps

from os2e.arrays import Pixels
from os2e.files import storage
from os2e.media import formats, hdr
from os2e.media.formats.raster import (
    Raster,
    Rows,
    Size,
    UnreadablePhotoError,
    byte_count,
    kept_size,
)

__all__ = ["UnreadablePhotoError", "decode", "decoding_cost", "open_photo", "thumbnail"]

T = TypeVar("T")
MAX_BYTES = 2**31

_SRGB = ImageCms.createProfile("sRGB")
_LINEAR_LIGHT = 8
"""H.273's number for that transfer function."""
_STRIP_PIXELS = 2**20
_SMALL_PIXELS = 2**19
"""Up to this size, a picture is made from a copy at least three times as wide and as high."""


@contextmanager
def open_photo(source: str | bytes, etag: str | None = None) -> Iterator[BinaryIO]:
    """Open a path, an s3:// location or a file's bytes. Raises UnreadablePhotoError if it fails."""
    with ExitStack() as stack:
        try:
            file = stack.enter_context(storage.opened(source, etag=etag))
        except OSError as error:
            raise UnreadablePhotoError(storage.why_unreadable(error)) from error
        if byte_count(file) >= MAX_BYTES:
            raise UnreadablePhotoError(f"larger than the limit of {MAX_BYTES // 2**30} GiB")
        yield file


def decode(photo: str | bytes | BinaryIO, short_side: int) -> Pixels:
    """Upright sRGB pixels, shrunk (never enlarged) to `short_side`: (height, width, 3).

    `photo` is a location, a file's content, or a file from `open_photo`.
    """
    if isinstance(photo, str | bytes):
        with open_photo(photo) as file:
            return decode(file, short_side)
    return _by_first_reader(photo, short_side, lambda raster: _as_seen(raster, short_side))


def decoding_cost(content: bytes, short_side: int) -> float:
    """Estimate from the header how long `decode` will take, in megapixels of an ordinary PNG."""
    with suppress(UnreadablePhotoError):
        raster = _by_first_reader(io.BytesIO(content), short_side, lambda raster: raster)
        return raster.work * raster.size[0] * raster.size[1] / 1e6
    return 0


def thumbnail(pixels: Pixels, size: Size, quality: int) -> bytes:
    """Encode the pixels as a JPEG that fits within `size`."""
    picture, jpeg = Image.fromarray(pixels), io.BytesIO()
    picture.thumbnail(size)
    picture.save(jpeg, "JPEG", quality=quality)
    return jpeg.getvalue()


def _by_first_reader(file: BinaryIO, short_side: int, use: Callable[[Raster], T]) -> T:
    """Try the format's readers in turn, and return `use` of the first raster that works.

    Only a failure's message is kept, as the exception would keep the pixels in memory.
    """
    file.seek(0)
    start = file.read(formats.SIGNATURE_BYTES)
    reason = f"not a readable {formats.NAMES} photo" if start else "empty file"
    for reader in formats.readers(start):
        try:
            file.seek(0)
            return use(reader(file, short_side))
        except UnreadablePhotoError as error:
            reason = str(error)
        except Exception as error:  # the codecs raise whatever the damage happens to trip
            reason = f"damaged or cut short: {' '.join(str(error).split())[:200]}"
    raise UnreadablePhotoError(reason)


def _as_seen(raster: Raster, short_side: int) -> Pixels:
    rows = raster.decode()
    width, height = raster.extent or rows.size
    size = kept_size((round(width), round(height)), short_side)
    gap = 3 if size[0] * size[1] <= _SMALL_PIXELS else 1
    across, down = (max(int(a / b / gap), 1) for a, b in zip((width, height), size, strict=True))
    box = (0, 0, width / across, height / down)
    small = _reduced(rows, (across, down)).resize(size, Image.Resampling.BICUBIC, box)
    picture = _in_srgb(small, raster)
    picture.info = {}  # the file's own EXIF may be malformed, or overruled by its container
    picture.getexif()[ExifTags.Base.Orientation] = raster.orientation()
    return np.asarray(ImageOps.exif_transpose(picture))


def _reduced(rows: Rows, factors: Size) -> Image.Image:
    """Downscale by averaging blocks of pixels, a strip at a time to bound memory."""
    (width, height), (across, down) = rows.size, factors
    step = down * max(_STRIP_PIXELS // (width * down), 1)
    if height <= step:
        return _opaque(rows.strip(0, height), factors)
    for top in range(0, height, step):
        strip = _opaque(rows.strip(top, min(top + step, height)), factors)
        if top == 0:
            reduced = Image.new(strip.mode, (-(-width // across), -(-height // down)))
        reduced.paste(strip, (0, top // down))
    return reduced


def _opaque(strip: Image.Image, factors: Size) -> Image.Image:
    """Reduced by `factors`, with anything transparent laid over white."""
    if strip.has_transparency_data:
        layer = strip.convert("RGBA").reduce(factors)
        return Image.alpha_composite(Image.new("RGBA", layer.size, "white"), layer).convert("RGB")
    strip = strip if strip.mode in ("RGB", "CMYK", "L") else strip.convert("RGB")
    return strip if factors == (1, 1) else strip.reduce(factors)


def _in_srgb(image: Image.Image, raster: Raster) -> Image.Image:
    primaries, transfer = raster.cicp or (0, 0)
    if transfer in hdr.HDR_TRANSFERS:
        signal = np.asarray(image.convert("RGB")) / 255
        return Image.fromarray(hdr.tone_mapped(signal, transfer=transfer, primaries=primaries))
    if transfer == _LINEAR_LIGHT:
        return image.convert("RGB").point(lambda light: round(255 * (light / 255) ** (1 / 2.2)))
    if raster.profile:
        with suppress(ImageCms.PyCMSError):  # viewers ignore a broken profile too
            profile = io.BytesIO(raster.profile)
            image = ImageCms.profileToProfile(image, profile, _SRGB, outputMode="RGB") or image
    return image if image.mode == "RGB" else image.convert("RGB")
