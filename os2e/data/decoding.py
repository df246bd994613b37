"""From a file's bytes to the picture that a person sees."""

import io
import warnings

import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

from os2e.arrays import Pixels
from os2e.data import storage

MAX_PIXELS = 500_000_000
MAX_BYTES = 2**31
MAX_ASPECT = 8
"""A longer panorama is squeezed to this many times its short side."""
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF")  # JPEG also opens MPO
PHOTO_SUFFIXES = {
    ".avif", ".bmp", ".gif", ".heic", ".heif", ".jfif", ".jpeg", ".jpg", ".png", ".tif", ".tiff",
    ".webp",
}  # fmt: skip

pillow_heif.register_heif_opener()
# Pillow's own limit is below that of real cameras (pixel-shift files reach 400 megapixels).
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning)
warnings.filterwarnings("ignore", category=UserWarning, module="PIL.TiffImagePlugin")  # bad EXIF

_SRGB = ImageCms.createProfile("sRGB")
_UPRIGHT = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_TOO_LARGE = f"larger than the limit of {MAX_PIXELS // 10**6} megapixels"


class UnreadablePhotoError(ValueError):
    """The message is the reason, without the file's name."""


def read_photo(location: str, etag: str | None = None) -> bytes:
    try:
        content = storage.read(location, at_most=MAX_BYTES, etag=etag)
    except OSError as error:
        raise UnreadablePhotoError(f"cannot be read: {error.strerror or error}") from error
    if len(content) == MAX_BYTES:
        raise UnreadablePhotoError(f"larger than the limit of {MAX_BYTES // 2**30} GiB")
    return content


def starts_like_a_photo(first_bytes: bytes) -> bool:
    Image.init()
    if first_bytes.startswith(b"BM"):  # as does many a text, but a bitmap's next field is zero
        return first_bytes[6:10] == bytes(4)
    return any(accept(first_bytes) for name in FORMATS if (accept := Image.OPEN[name][1]))


def decode(content: bytes, short_side: int) -> Pixels:
    """Upright sRGB pixels, shrunk (never enlarged) to `short_side`: (height, width, 3)."""
    if not content:
        raise UnreadablePhotoError("empty file")
    try:
        with Image.open(io.BytesIO(content), formats=FORMATS) as image:
            return np.asarray(_as_seen(image, short_side))
    except UnreadablePhotoError:
        raise
    except Image.DecompressionBombError as error:
        raise UnreadablePhotoError(_TOO_LARGE) from error
    except UnidentifiedImageError as error:
        known = "JPEG, PNG, WebP, AVIF, HEIC, TIFF, BMP or GIF"
        raise UnreadablePhotoError(f"not a readable {known} photo") from error
    except Exception as error:  # the codecs raise whatever the damage happens to trip
        raise UnreadablePhotoError(f"damaged or cut short: {error}".strip()) from error


def thumbnail(pixels: Pixels, size: tuple[int, int], quality: int) -> bytes:
    """A JPEG that fits within `size`."""
    picture, jpeg = Image.fromarray(pixels), io.BytesIO()
    picture.thumbnail(size)
    picture.save(jpeg, "JPEG", quality=quality)
    return jpeg.getvalue()


def _as_seen(image: Image.Image, short_side: int) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise UnreadablePhotoError(f"{image.width}×{image.height} is {_TOO_LARGE}")
    # A JPEG decodes straight to 1/2, 1/4 or 1/8 of its size, at a fraction of the cost.
    drafted = image.draft(None, kept_size(image.size, short_side))
    image.load()  # TIFF turns itself upright here, so the size is read afterwards
    box = drafted[1] if drafted else (0, 0, *image.size)
    size = kept_size((round(box[2]), round(box[3])), short_side)
    small = _opaque(image).resize(size, Image.Resampling.BICUBIC, box, reducing_gap=3)
    picture = _in_srgb(small, image.info.get("icc_profile"))
    turn = _UPRIGHT.get(_orientation(image))
    return picture if turn is None else picture.transpose(turn)


def kept_size(size: tuple[int, int], short_side: int) -> tuple[int, int]:
    short = min(*size, short_side)
    width, height = (min(round(side * short / min(size)), MAX_ASPECT * short) for side in size)
    return width, height


def _opaque(image: Image.Image) -> Image.Image:
    """8 bits a channel, with anything transparent laid over white."""
    if image.mode.startswith("I") or image.mode == "F":
        white = 1 if image.mode == "F" else 65535
        grey = np.asarray(image, dtype=np.float32) * (255 / white)
        return Image.fromarray(np.nan_to_num(grey).clip(0, 255).round().astype(np.uint8))
    if image.has_transparency_data:
        paper = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(paper, image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("RGB", "CMYK", "L") else image.convert("RGB")


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile:
        try:
            managed = ImageCms.profileToProfile(image, io.BytesIO(profile), _SRGB, outputMode="RGB")
        except ImageCms.PyCMSError:
            managed = None  # viewers ignore a broken profile too
        image = managed or image
    return image.convert("RGB")


def _orientation(image: Image.Image) -> int:
    try:
        return int(image.getexif().get(ExifTags.Base.Orientation, 1))
    except Exception:  # malformed EXIF: viewers show the picture as it is stored
        return 1
