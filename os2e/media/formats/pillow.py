"""Pillow's readers, which decode a picture whole. They are the fastest on ordinary photos."""

import warnings
from dataclasses import replace
from typing import BinaryIO

import numpy as np
import pillow_heif
from PIL import AvifImagePlugin, ExifTags, Image

from os2e.media.formats.raster import (
    MAX_PIXELS,
    TOO_MANY_PIXELS,
    Raster,
    Rows,
    UnreadablePhotoError,
    byte_count,
    check_limits,
    kept_size,
    picture_of,
)
from os2e.parallel import THREADS

pillow_heif.register_heif_opener(decode_threads=min(THREADS, 4))  # its default, or fewer
AvifImagePlugin.DEFAULT_MAX_THREADS = THREADS
# Pillow's own limit is below that of real cameras (pixel-shift files reach 400 megapixels).
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")  # bad EXIF

_PADDING, _START_OF_SCAN, _SEARCHED_BYTES = bytes(64), b"\xff\xda", 2**26
_BYTES_A_PIXEL = {"JPEG": 4, "MPO": 4, "PNG": 4, "BMP": 4, "GIF": 2, "TIFF": 12, "WEBP": 17}
"""The most that each decoder was seen to take."""


def read(file: BinaryIO, short_side: int) -> Raster:
    """Open a JPEG, PNG, WebP, BMP, GIF or plain TIFF, if it can be decoded within the limits."""
    file_bytes = byte_count(file)
    file.seek(max(file_bytes - len(_PADDING), 0))
    padded = file.read() == _PADDING
    image = _opened(file, ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF"))
    stored, kind = image.size, str(image.format)
    raster = _drafted(image, short_side)
    held = _BYTES_A_PIXEL[kind] * image.width * image.height + file_bytes * (kind == "WEBP")
    if kind in ("JPEG", "MPO"):
        if padded:  # as by a download that stopped; Pillow would take the zeros for picture
            raise EOFError("it ends in zeros")
        # One in several scans keeps every coefficient, and Pillow cannot always tell that it is.
        held += 2 * len(image.getbands()) * stored[0] * stored[1]
        raster = replace(
            raster, work=jpeg_work(file, stored[0] / image.width, "progressive" in image.info)
        )
    check_limits(stored, held, f"a {kind}")
    return raster


def read_heif(file: BinaryIO, short_side: int) -> Raster:
    """Open a HEIC or an AVIF. libheif reads the headers of both."""
    file_bytes = byte_count(file)
    container = pillow_heif.open_heif(file)
    header = container[container.primary_index]
    image = _opened(file, ("AVIF", "HEIF"))
    raster = _drafted(image, short_side)
    deep, full_chroma = header.info["bit_depth"] > 8, header.info.get("chroma") != 420
    each = 8.3 if image.format == "HEIF" else 10  # bytes a pixel, as measured
    each += 8 * deep + 3 * full_chroma + 3 * header.has_alpha
    check_limits(image.size, each * image.width * image.height + 2 * file_bytes, "a HEIC or AVIF")

    # The container's own turn overrides EXIF's, but some programs write only the latter.
    if not any(step[0] in ("irot", "imir") for step in header._c_image.transformations):
        by_exif = pillow_heif.set_orientation(dict(header.info)) or 1
        raster = replace(raster, orientation=lambda: by_exif)
    if colours := header.info.get("nclx_profile"):
        cicp = colours["color_primaries"], colours["transfer_characteristics"]
        raster = replace(raster, cicp=cicp)
    return raster


def jpeg_work(file: BinaryIO, shrink: float, progressive: bool) -> float:
    """`Raster.work` of a JPEG that is decoded at 1/`shrink` of its size. Each scan adds to it."""
    file.seek(0)
    scans = file.read(_SEARCHED_BYTES).count(_START_OF_SCAN) if progressive else 1
    return max(1, shrink**2 / 16) * max(1, scans / 3)


def _opened(file: BinaryIO, formats: tuple[str, ...]) -> Image.Image:
    try:
        return Image.open(file, formats=formats)
    except Image.DecompressionBombError as error:
        raise UnreadablePhotoError(TOO_MANY_PIXELS) from error


def _drafted(image: Image.Image, short_side: int) -> Raster:
    """A Raster that uses Pillow's draft mode: a JPEG's DCT scaling, or a HEIC's thumbnail."""
    drafted = image.draft(None, kept_size(image.size, short_side))

    def strip(top: int, bottom: int) -> Image.Image:
        part = image if bottom - top == image.height else image.crop((0, top, image.width, bottom))
        return picture_of(np.asarray(part), 65535) if image.mode.startswith("I") else part

    def decode() -> Rows:
        image.load()
        return Rows(image.size, strip)

    return Raster(
        image.size,
        decode,
        extent=drafted[1][2:] if drafted else None,
        profile=image.info.get("icc_profile"),
        orientation=lambda: _orientation(image),
    )


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # malformed EXIF: viewers show the picture as it is stored
        return 1
