"""TIFF, which is also the wrapper of most RAW formats."""

import logging
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from typing import Any, BinaryIO

import numpy as np
import tifffile

from os2e.media.formats import libvips, pillow, raw
from os2e.media.formats.raster import MAX_DECODER_BYTES, Raster, byte_count, check_limits, of_array

logging.getLogger("tifffile").setLevel(logging.CRITICAL)

_GREY, _RGB, _YCBCR, _MOSAIC, _LINEAR_RAW = 1, 2, 6, 32803, 34892
_UNCOMPRESSED, _INTERLEAVED = 1, 1
_USUAL = (1, 2, 3, 4, 5, 6, 7, 8, 32773, 32946)
"""Compressions: none, CCITT, LZW, JPEG, Deflate and PackBits."""
_FIRST_PAGES = 8


def read(file: BinaryIO, short_side: int) -> Raster:
    """Open a TIFF's first page that is not a preview, or the RAW photo that it wraps.

    Pillow is the fastest on plain 8-bit files, but misreads others. libvips streams, and knows
    every colour space. tifffile knows every depth and compression.
    """
    is_cr2, file_bytes = file.read(10).endswith(b"CR"), byte_count(file)
    pages: list[Any] = list(islice(tifffile.TiffFile(file, name="photo").pages, _FIRST_PAGES))
    if not pages:
        raise EOFError("it holds no picture")
    family = [*pages, *islice(pages[0].pages or (), _FIRST_PAGES)]
    kinds = {each.photometric for each in family}
    if is_cr2 or pages[0].is_dng or kinds & {_MOSAIC, _LINEAR_RAW}:
        return raw.read(file, short_side, mosaic=_LINEAR_RAW not in kinds)

    place = next((place for place, each in enumerate(family) if not each.is_reduced), 0)
    page = family[place]
    ends = np.add(page.dataoffsets, page.databytecounts)
    if page.compression != _UNCOMPRESSED and ends.max() > file_bytes:
        raise EOFError("it ends before its picture does")
    if page.photometric in (_GREY, _RGB):
        if not _is_ordinary(page):
            return _whole(page)
        plain = page.bitspersample == 8 and page.planarconfig == _INTERLEAVED and not page.is_tiled
        if plain and place == 0:
            with suppress(OSError, ValueError):  # too large for it, or with odd metadata
                return pillow.read(file, short_side)
    where = {"page": place} if place < len(pages) else {"subifd": place - len(pages)}
    return _streamed(file, page, where)


def _is_ordinary(page: Any) -> bool:
    """Whether libvips reads the page correctly. Its wheel lacks Zstandard and LZMA, for one."""
    large_floats = page.dtype == np.float32 and 3 * page.nbytes > MAX_DECODER_BYTES
    usual = page.dtype in (np.uint8, np.uint16) or large_floats
    unpacked = page.bitspersample == 1 or (usual and page.bitspersample == 8 * page.dtype.itemsize)
    tiled_planes = page.is_tiled and page.planarconfig != _INTERLEAVED
    return bool(unpacked and not tiled_planes and page.compression in _USUAL)


def _whole(page: Any) -> Raster:
    held = 2 * page.nbytes + sum(page.databytecounts) + page.dtype.itemsize * np.prod(page.chunks)
    check_limits((page.imagewidth, page.imagelength), held, "a TIFF of this depth or compression")

    def samples() -> Any:
        found = np.atleast_3d(page.asarray(maxworkers=1))
        found = np.moveaxis(found, 0, -1) if page.axes[0] == "S" else found
        return found[..., : page.samplesperpixel - _spare_channels(page)]

    white = 2**page.bitspersample - 1 if page.dtype in (np.uint8, np.uint16) else None
    orientation = page.tags.valueof("Orientation", 1)
    return replace(
        of_array((page.imagewidth, page.imagelength), samples, white),
        profile=page.tags.valueof("InterColorProfile"),
        orientation=lambda: orientation,
    )


def _streamed(file: BinaryIO, page: Any, where: dict[str, int]) -> Raster:
    size = page.imagewidth, page.imagelength
    by_rows = not page.is_tiled and page.planarconfig == _INTERLEAVED and page.photometric != _YCBCR
    rows = 1 if by_rows else page.tilelength or min(page.rowsperstrip, size[1])
    band = rows * max(size[0], page.tilewidth) * max(page.samplesperpixel, 4) * page.dtype.itemsize
    packed = max(page.databytecounts) * (page.compression != _UNCOMPRESSED)
    check_limits(size, 3 * band + packed, "a TIFF with such large strips or tiles")
    image = libvips.load("tiff", file, fail_on="error", unlimited=True, **where)
    return libvips.raster_of(image[: image.bands - _spare_channels(page)])


def _spare_channels(page: Any) -> int:
    """How many channels follow the colours and the alpha, such as Photoshop's selections."""
    extras = page.extrasamples
    return len(extras) - bool(extras and extras[0])
