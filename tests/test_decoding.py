import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms

from os2e.data.decoding import UnreadablePhotoError, decode

from samples import encoded, picture

PICTURE = picture(0)
FORMATS = ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF", "BMP", "GIF"]


def assert_shows(content, expected=PICTURE, tolerance=6):
    pixels, expected = decode(content, 256), np.asarray(expected.convert("RGB"))
    assert pixels.shape == expected.shape
    assert np.abs(pixels.astype(int) - expected).mean() < tolerance


@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_shows_the_picture(kind):
    assert_shows(encoded(PICTURE, kind), tolerance=9)


@pytest.mark.parametrize("kind", FORMATS)
def test_half_a_file_is_refused(kind):
    content = encoded(picture(0, (600, 400)), kind)
    with pytest.raises(UnreadablePhotoError):
        decode(content[: len(content) // 2], 256)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF", "HEIF", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_exif_orientation_is_applied_once(kind, orientation):
    upright = np.asarray(PICTURE)
    sideways = upright.swapaxes(0, 1)
    stored = [upright, upright[:, ::-1], upright[::-1, ::-1], upright[::-1]]
    stored += [sideways, sideways[::-1], sideways[::-1, ::-1], sideways[:, ::-1]]
    exif = Image.Exif()
    exif[0x0112] = orientation
    assert_shows(encoded(Image.fromarray(stored[orientation - 1]), kind, exif=exif.tobytes()))


def test_malformed_exif_and_profiles_are_ignored():
    assert_shows(
        encoded(PICTURE, exif=b"Exif\0\0MM\0*\0\0\0\x08\xff\xff\x01\x12", icc_profile=b"junk")
    )
    assert_shows(encoded(PICTURE, "PNG", exif=b"Exif\0\0not a TIFF header"))


def test_cmyk_palettes_profiles_and_mpo():
    assert_shows(encoded(PICTURE.convert("CMYK")))
    assert_shows(encoded(PICTURE.quantize(), "PNG"), tolerance=9)
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    assert_shows(encoded(PICTURE, icc_profile=srgb))
    assert_shows(encoded(PICTURE, "MPO", save_all=True, append_images=[picture(1)]))


@pytest.mark.parametrize("kind", ["PNG", "TIFF"])
def test_16_bit_grey_keeps_its_tones(kind):
    grey = PICTURE.convert("L")
    assert_shows(encoded(Image.fromarray(np.asarray(grey).astype(np.uint16) * 257), kind), grey, 1)


def test_what_is_transparent_is_white():
    white = Image.new("RGB", PICTURE.size, "white")
    hidden = PICTURE.convert("RGBA")
    hidden.putalpha(0)
    assert_shows(encoded(hidden, "PNG"), white, 1)
    assert_shows(encoded(hidden.convert("LA"), "PNG"), white, 1)
    assert_shows(encoded(Image.new("P", PICTURE.size), "GIF", transparency=0), white, 1)


def test_a_large_photo_is_shrunk_and_a_panorama_bounded():
    assert_shows(encoded(picture(0, (3001, 2001))), picture(0, (384, 256)), 3)
    assert decode(encoded(picture(0, (9000, 300))), 256).shape == (256, 2048, 3)


def test_too_many_pixels_are_refused_from_the_header():
    content = bytearray(encoded(PICTURE, "PNG"))
    for side in (25_000, 100_000):
        content[16:24] = struct.pack(">II", side, side)
        content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
        with pytest.raises(UnreadablePhotoError, match="limit of 500 megapixels"):
            decode(bytes(content), 256)


@pytest.mark.parametrize(("content", "reason"), [(b"", "empty"), (b"<html>", "not a readable")])
def test_other_files_are_refused_with_a_reason(content, reason):
    with pytest.raises(UnreadablePhotoError, match=reason):
        decode(content, 256)
