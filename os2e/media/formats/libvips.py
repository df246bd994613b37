"""Readers that use libvips, which decodes a strip at a time and tolerates bad metadata."""

import io
import logging
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import pyvips
from PIL import Image

from os2e.media.formats.pillow import jpeg_work
from os2e.media.formats.raster import (
    MAX_DECODER_BYTES,
    Raster,
    Rows,
    UnreadablePhotoError,
    byte_count,
    check_limits,
    kept_size,
    picture_of,
)
from os2e.parallel import THREADS

logging.getLogger("pyvips").setLevel(logging.ERROR)
pyvips.concurrency_set(THREADS)
pyvips.cache_set_max(0)  # it knows a file by its name alone, and would hold on to pixels

_END_OF_IMAGE = b"\xff\xd9"
_PACKED_TEXT = (b"zTXt", b"iTXt")
_CHUNK_START = 90
"""Enough for a PNG chunk's size and name, and a text's keyword and compression flag."""
_TYPES = {
    "uchar": "u1", "char": "i1", "ushort": "u2", "short": "i2", "uint": "u4", "int": "i4",
    "float": "f4", "double": "f8",
}  # fmt: skip


def read_jpeg(file: BinaryIO, short_side: int, *, unfinished: bool = False) -> Raster:
    """Open a JPEG, to be decoded at the smallest scale that covers `short_side`.

    With `unfinished`, a missing end marker is added, and any warning from the decoder is an error.
    """
    header = load("jpeg", file)
    size, several_scans = (header.width, header.height), header.get("jpeg-multiscan")
    halved = header.get("jpeg-chroma-subsample").startswith("4:2:0")
    coefficients = 2 * (header.bands - 1.5 * halved) * header.width * header.height
    held = 2 * byte_count(file) + coefficients * several_scans
    check_limits(size, held, "a progressive JPEG" if several_scans else "a JPEG")

    file = io.BytesIO(file.read().rstrip(b"\0") + _END_OF_IMAGE * unfinished)
    shrink = next(k for k in (8, 4, 2, 1) if k <= _spare_factor(size, short_side))
    image = load("jpeg", file, shrink=shrink, fail_on="warning" if unfinished else "truncated")
    return replace(raster_of(image), work=jpeg_work(file, shrink, several_scans))


def read_png(file: BinaryIO, short_side: int) -> Raster:
    """Open a PNG, dropping its compressed text, which libvips would unpack without a limit."""
    chunks, held = list(_png_chunks(file)), 0
    if any(name in _PACKED_TEXT for name, _, _ in chunks):
        kept = [(start, size) for name, start, size in chunks if name not in _PACKED_TEXT]
        held = 2 * sum(size for _, size in kept)
        if held > MAX_DECODER_BYTES:
            raise UnreadablePhotoError("a PNG this large is read only without compressed text")
        original, file = file, io.BytesIO()
        for start, size in kept:
            original.seek(start)
            file.write(original.read(size))
    image = load("png", file)
    if image.get_typeof("interlaced"):
        held += image.width * image.height * image.bands * np.dtype(_TYPES[image.format]).itemsize
    check_limits((image.width, image.height), held, "an interlaced PNG")
    return raster_of(image)


def _png_chunks(file: BinaryIO) -> Iterator[tuple[bytes, int, int]]:
    """The name, offset and size of the signature and each chunk. Uncompressed text is "tEXt"."""
    start = size = 8
    yield b"", 0, size
    while file.seek(start) and len(header := file.read(_CHUNK_START)) >= 8:
        size, name = 12 + int.from_bytes(header[:4]), header[4:8]
        is_plain = name == b"iTXt" and header[8:].partition(b"\0")[2].startswith(b"\0")
        yield b"tEXt" if is_plain else name, start, size
        start += size


def read_webp(file: BinaryIO, short_side: int) -> Raster:
    """Open a WebP, to be scaled down while decoding if it is far larger than `short_side`."""
    header = load("webp", file)
    size = header.width, header.height
    check_limits(size, 5.5 * header.width * header.height + byte_count(file), "a WebP")
    scale = min(1, 3 / _spare_factor(size, short_side))
    return replace(raster_of(load("webp", file, scale=scale)), work=1 / scale**2)


def load(kind: str, file: BinaryIO, **options: Any) -> Any:
    """Open a file with the loader for `kind`. Left to choose, libvips would also render SVG."""
    options = {"access": "sequential", "fail_on": "truncated", **options}
    if isinstance(file, io.BytesIO):
        return pyvips.Operation.call(f"{kind}load_buffer", file.getvalue(), **options)
    return pyvips.Operation.call(f"{kind}load", os.fsencode(file.name), **options)


def raster_of(image: Any) -> Raster:
    """Wrap a libvips image as a Raster. It decodes on the calling thread, at its priority."""
    profile = image.get("icc-profile-data") if image.get_typeof("icc-profile-data") else None
    orientation = image.get("orientation") if image.get_typeof("orientation") else 1
    if image.interpretation in ("lab", "labq", "labs"):
        image, profile = image.colourspace("srgb"), None
    region = pyvips.Region.new(image)

    def strip(top: int, bottom: int) -> Image.Image:
        content = region.fetch(0, top, image.width, bottom - top)
        samples = np.frombuffer(content, _TYPES[image.format]).reshape(
            bottom - top, -1, image.bands
        )
        picture = picture_of(samples)
        if image.interpretation == "cmyk":
            return Image.frombytes("CMYK", picture.size, picture.tobytes())
        return picture

    size = image.width, image.height
    return Raster(size, lambda: Rows(size, strip), profile=profile, orientation=lambda: orientation)


def _spare_factor(size: tuple[int, int], short_side: int) -> float:
    """How many times larger than it needs to be a picture is."""
    return min(side / kept for side, kept in zip(size, kept_size(size, short_side), strict=True))
