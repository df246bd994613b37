"""Tell a photo's format from its first bytes, and name the readers to try on it, in order."""

import re
from functools import partial

from os2e.media.formats import jpeg_xl, libvips, pillow, raw, tiff
from os2e.media.formats.raster import Reader

SIGNATURE_BYTES = 32
NAMES = "JPEG, PNG, WebP, AVIF, HEIC, JPEG XL, TIFF, BMP, GIF or RAW"
RAW_SUFFIXES = {
    ".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".iiq", ".mrw", ".nef", ".nrw", ".orf", ".pef",
    ".raf", ".rw2", ".rwl", ".sr2", ".srw",
}  # fmt: skip
PHOTO_SUFFIXES = RAW_SUFFIXES | {
    ".avif", ".bmp", ".gif", ".heic", ".heif", ".hif", ".jfif", ".jpe", ".jpeg", ".jpg", ".jxl",
    ".mpo", ".png", ".tif", ".tiff", ".webp",
}  # fmt: skip

# Pillow is the fastest on an ordinary photo. What it refuses, or could not hold, goes to libvips.
_READERS: dict[bytes, tuple[Reader, ...]] = {
    rb"\xff\xd8\xff": (pillow.read, libvips.read_jpeg, partial(libvips.read_jpeg, unfinished=True)),
    rb"\x89PNG\r\n\x1a\n": (pillow.read, libvips.read_png),
    rb"RIFF....WEBP": (pillow.read, libvips.read_webp),
    rb"GIF8[79]a|BM.{13}\0\0\0": (pillow.read,),
    rb"....ftyp(avi[fs]|he[iv][cmsx]|mif[12]|msf1)": (pillow.read_heif,),
    rb"\xff\x0a|\0\0\0\x0cJXL ": (jpeg_xl.read,),
    rb"II[*+]\0|MM\0[*+]": (tiff.read,),
    rb"....ftypcrx |FUJIFILMCCD-RAW|IIR[OS]\x08|MMOR\0|IIU\0|II....HEAPCCDR|\0MRM": (raw.read,),
}


def readers(first_bytes: bytes) -> tuple[Reader, ...]:
    """The readers to try on a file that starts with these bytes. Empty if it is no photo."""
    found = (each for start, each in _READERS.items() if re.match(start, first_bytes, re.DOTALL))
    return next(found, ())


def starts_like_a_photo(first_bytes: bytes) -> bool:
    """Whether these bytes begin with the signature of a supported photo format."""
    return bool(readers(first_bytes))
