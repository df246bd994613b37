"""Pictures that are in memory already, as PIL images or arrays."""

import io
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from os2e.errors import UserError


def as_file(picture: Any) -> bytes:
    """A lossless file's content, so that the picture takes the same path as one from disk."""
    image = picture if isinstance(picture, Image.Image) else _from_array(np.asarray(picture))
    upright = ImageOps.exif_transpose(image)
    upright = upright.convert("RGBA") if upright.has_transparency_data else upright
    kind = "TIFF" if upright.mode in ("CMYK", "F", "I", "LAB") else "PNG"
    upright = upright.convert("RGB") if upright.mode in ("HSV", "RGBX", "YCbCr") else upright
    upright.save(
        file := io.BytesIO(), kind, compress_level=0, icc_profile=image.info.get("icc_profile")
    )
    return file.getvalue()


def _from_array(array: Any) -> Image.Image:
    if array.dtype.kind == "f" and array.size and array.min() >= 0 and array.max() <= 1:
        array = np.rint(array * 255).astype(np.uint8)
    array = array[..., 0] if array.shape[2:] == (1,) else array
    if (
        array.dtype != np.uint8
        or array.ndim < 2
        or array.shape[2:] not in ((), (3,), (4,))
        or not array.size
    ):
        raise UserError(
            f"an array of {array.dtype} with the shape {array.shape} is not a picture; give "
            "(height, width, 3) RGB, or grey or RGBA, as uint8 or as floats from 0 to 1"
        )
    return Image.fromarray(array)
