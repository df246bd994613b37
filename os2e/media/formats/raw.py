"""Cameras' RAW files, by LibRaw."""

import io
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any, BinaryIO

import rawpy

from os2e.media.formats import pillow
from os2e.media.formats.raster import (
    MAX_DECODER_BYTES,
    Raster,
    UnreadablePhotoError,
    byte_count,
    check_limits,
    of_array,
)

_ORIENTATIONS = {0: 1, 1: 2, 2: 4, 3: 3, 4: 5, 5: 8, 6: 6, 7: 7}
"""EXIF's, by LibRaw's `flip`."""
_SRGB_CURVE = (2.4, 12.92)
_ADVICE = "export it as a JPEG"


def read(file: BinaryIO, short_side: int, *, mosaic: bool = True) -> Raster:
    """Open a RAW file: its embedded JPEG preview if that is large enough, else the sensor data.

    `mosaic` is false for a DNG that has all three colours at every pixel.
    """
    if (file_bytes := byte_count(file)) > MAX_DECODER_BYTES:
        raise UnreadablePhotoError(f"a RAW file of over {MAX_DECODER_BYTES // 10**6} MB; {_ADVICE}")
    with _refusing_as_raw():
        photo = rawpy.imread(file)
    orientation = _ORIENTATIONS[photo.sizes.flip]
    raster = _preview(photo, short_side) or _developed(photo, short_side, file_bytes, mosaic)
    return replace(raster, orientation=lambda: orientation)


def _preview(photo: Any, short_side: int) -> Raster | None:
    with suppress(rawpy.LibRawError, OSError):
        preview = photo.extract_thumb()
        if preview.format == rawpy.ThumbFormat.JPEG:
            raster = pillow.read(io.BytesIO(preview.data), 2 * short_side)
            return raster if min(raster.size) >= 2 * short_side else None
    return None


def _developed(photo: Any, short_side: int, file_bytes: int, mosaic: bool) -> Raster:
    """Demosaic the sensor data. At half size, four cells make a pixel with no interpolation."""
    sizes = photo.sizes
    halved = mosaic and min(sizes.width, sizes.height) >= 2 * short_side
    held = (6 if halved else 22) * sizes.raw_width * sizes.raw_height + file_bytes
    check_limits((sizes.width, sizes.height), held, "a RAW file with no large preview")

    def develop() -> Any:
        with _refusing_as_raw():
            return photo.postprocess(
                half_size=halved,
                use_camera_wb=True,
                no_auto_bright=True,
                gamma=_SRGB_CURVE,
                user_flip=0,
            )

    return of_array((sizes.width, sizes.height), develop)


@contextmanager
def _refusing_as_raw() -> Iterator[None]:
    try:
        yield
    except rawpy.LibRawError as error:
        raise UnreadablePhotoError(
            f"a RAW file that is damaged, or that LibRaw cannot read; {_ADVICE}"
        ) from error
