import io
import struct
import subprocess
import sys
import zlib
from itertools import repeat

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import pyvips
import tifffile
from PIL import Image, ImageCms, PngImagePlugin

from os2e.media.decoding import UnreadablePhotoError, decode, decoding_cost

from samples import encoded, flat_png, picture, shared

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
    assert_shows(encoded(PICTURE.quantize(), "PNG"), PICTURE.quantize(), tolerance=1)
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


LARGER = picture(0, (384, 256))
SAMPLES = np.asarray(PICTURE)


@pytest.mark.parametrize("padding", [0, 5000])
@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_rows": 1}])
def test_a_jpeg_without_its_end_marker_is_read_unless_picture_is_missing_too(options, padding):
    content = encoded(LARGER, **options)
    assert np.array_equal(decode(content[:-2] + bytes(padding), 256), decode(content, 256))
    for missing in (40, len(content) // 2):
        with pytest.raises(UnreadablePhotoError, match="cut short"):
            decode(content[:-missing] + bytes(padding and missing + padding), 256)


def test_what_follows_a_jpegs_end_is_ignored():
    assert_shows(
        encoded(PICTURE) + b"\0\0\0\x18ftypmp42 a motion photo's clip \xff\xda" + bytes(99)
    )


def test_padding_after_the_end_does_not_make_a_harmless_flaw_fatal():
    jpeg = encoded(PICTURE)
    assert_shows(jpeg[:20] + b"junk" + jpeg[20:] + b"a maker's trailer" + bytes(99))


def test_metadata_that_pillow_refuses_does_not_cost_the_photo_or_its_turn():
    exif = Image.Exif()
    exif[0x0112] = 6
    sideways = PICTURE.transpose(Image.Transpose.ROTATE_90)
    jpeg = encoded(sideways, exif=exif.tobytes())
    assert_shows(jpeg[:2] + b"\xff\xe0\0\x07JFIF\0" + jpeg[2:])

    notes = PngImagePlugin.PngInfo()
    notes.add_text("history", "edited " * 10**6, zip=True)
    assert_shows(encoded(sideways, "PNG", pnginfo=notes, exif=exif.tobytes()), tolerance=0.01)
    png = bytearray(encoded(PICTURE, "PNG", icc_profile=b"junk" * 50))
    png[png.index(b"IDAT") - 5] ^= 1  # the profile's checksum
    assert_shows(bytes(png), tolerance=0.01)


def tiff(samples, **options):
    tifffile.imwrite(file := io.BytesIO(), samples, **{"photometric": "rgb", **options})
    return file.getvalue()


@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize(
    ("kind", "white", "options"),
    [
        ("u1", 255, {"compression": "lzw"}),
        ("u1", 255, {"compression": "zstd", "tile": (32, 32)}),
        ("u2", 2**10 - 1, {"bitspersample": 10}),
        ("u2", 2**12 - 1, {"bitspersample": 12}),
        ("u2", 2**14 - 1, {"bitspersample": 14}),
        ("u2", 2**16 - 1, {"byteorder": ">"}),
        ("u2", 2**16 - 1, {"compression": "deflate", "predictor": True, "tile": (32, 32)}),
        ("u4", 2**32 - 1, {"bigtiff": True}),
        ("f2", 1, {}),
        ("f4", 1, {"compression": "deflate"}),
        ("f8", 1, {}),
        ("f4", 255, {}),
        ("i4", 65535, {}),
    ],
)
def test_a_tiff_of_any_depth_and_layout_shows_the_picture(kind, white, options, planar):
    samples = (SAMPLES / 255 * white).astype(kind)
    layout = {"planarconfig": "separate"} if planar else {}
    content = tiff(np.moveaxis(samples, 2, 0) if planar else samples, **options, **layout)
    assert_shows(content, tolerance=1)
    with pytest.raises(UnreadablePhotoError):
        decode(content[: len(content) * 3 // 4], 256)


def test_a_tiffs_other_colour_spaces_spare_channels_and_previews():
    grey = PICTURE.convert("L")
    assert_shows(tiff(255 - np.asarray(grey), photometric="miniswhite"), grey, 1)
    deep = np.asarray(grey).astype("u2") * 16
    assert_shows(tiff(deep, photometric="minisblack", bitspersample=12), grey, 1)
    assert_shows(encoded(grey.convert("1"), "TIFF", compression="group4"), grey.convert("1"), 1)
    assert_shows(encoded(PICTURE.convert("CMYK"), "TIFF"), tolerance=1)
    assert_shows(encoded(PICTURE.quantize(), "TIFF"), PICTURE.quantize(), tolerance=1)
    assert_shows(tiff(SAMPLES, compression="jpeg"))
    assert_shows(pyvips.Image.new_from_array(SAMPLES).colourspace("lab").tiffsave_buffer())
    assert_shows(tiff(np.dstack([SAMPLES, 0 * deep.astype("u1")]), extrasamples=[0]), tolerance=1)
    for preview_has in ({"subifds": 1}, {}):
        with tifffile.TiffWriter(file := io.BytesIO()) as writer:
            writer.write(SAMPLES[::4, ::4], photometric="rgb", subfiletype=1, **preview_has)
            writer.write(SAMPLES, photometric="rgb")
        assert_shows(file.getvalue(), tolerance=1)


def dng(image, preview, orientation=1):
    """A Bayer mosaic from a camera whose colours are sRGB's, behind a JPEG preview."""
    encoded_light = np.asarray(image) / 255
    light = np.where(
        encoded_light > 0.04045, ((encoded_light + 0.055) / 1.055) ** 2.4, encoded_light / 12.92
    )
    rows, columns = np.indices(light.shape[:2])
    mosaic = (65535 * light[rows, columns, rows % 2 + columns % 2]).astype("u2")
    from_xyz = (32406, -15372, -4986, -9689, 18758, 415, 557, -2040, 10570)
    camera = [
        (274, "H", 1, orientation),
        (50706, "B", 4, (1, 4, 0, 0)),
        (50708, "s", 0, "Test camera"),
        (50721, "2i", 9, [part for value in from_xyz for part in (value, 10000)]),
        (50728, "2I", 3, (1, 1) * 3),
    ]
    sensor = [(33421, "H", 2, (2, 2)), (33422, "B", 4, (0, 1, 1, 2))]
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        whole = {"compression": "jpeg", "rowsperstrip": preview.height, "photometric": "rgb"}
        writer.write(np.asarray(preview), subfiletype=1, subifds=1, extratags=camera, **whole)
        writer.write(mosaic, photometric="cfa", extratags=sensor)
    return file.getvalue()


@pytest.mark.parametrize("size", [(384, 256), (1536, 1024)])
def test_a_raw_file_is_developed_and_not_judged_by_its_thumbnail(size):
    thumbnail = picture(1, (256, 171))
    content = dng(picture(0, size), thumbnail)
    assert_shows(content, LARGER, 3)
    sideways = picture(0, size).transpose(Image.Transpose.ROTATE_90)
    assert_shows(dng(sideways, thumbnail, orientation=6), LARGER, 3)
    with pytest.raises(UnreadablePhotoError, match="RAW"):
        decode(content[: len(content) // 2], 256)


def test_a_raw_files_large_preview_is_taken_as_the_camera_rendered_it():
    sideways = picture(0, (1536, 1024)).transpose(Image.Transpose.ROTATE_270)
    assert_shows(dng(picture(1, sideways.size), sideways, orientation=8), LARGER, 3)


@pytest.mark.parametrize("kind", ["HEIF", "AVIF"])
def test_a_turn_that_only_exif_records_is_applied(kind):
    exif = Image.Exif()
    exif[0x0112], exif[0x010F] = 1, "maker"
    stored = encoded(PICTURE.transpose(Image.Transpose.ROTATE_90), kind, exif=exif.tobytes())
    upright, turned = (struct.pack(">HHIH", 0x0112, 3, 1, value) for value in (1, 6))
    if upright not in stored:  # AVIF's writer moves that tag into the container
        upright, turned = struct.pack(">HHI", 0x010F, 2, 6), turned
        at = stored.index(upright)
        upright = stored[at : at + len(turned)]
    assert_shows(stored.replace(upright, turned))


def test_a_pq_photo_is_tone_mapped():
    """Greys of 10, 40 and 100 nits, against a reference white of 203."""
    signal = np.array([0.2997, 0.4193, 0.5081]).repeat(32)[None, :, None] * np.ones((64, 1, 3))
    photo = pillow_heif.from_bytes("RGB;16", (96, 64), (65535 * signal).astype("u2").tobytes())
    colours = {"color_primaries": 9, "transfer_characteristics": 16, "matrix_coefficients": 9}
    photo.save(file := io.BytesIO(), quality=95, **colours)
    assert decode(file.getvalue(), 256)[32, 16::32, 1].tolist() == pytest.approx(
        [63, 123, 186], abs=3
    )


@pytest.mark.parametrize("options", [{"level": 90}, {"lossless": True, "usecontainer": True}])
def test_jpeg_xl_is_read(options):
    assert_shows(content := imagecodecs.jpegxl_encode(SAMPLES, **options))
    assert_shows(imagecodecs.jpegxl_encode(np.stack([SAMPLES, 255 - SAMPLES]), **options))
    clear, white = np.dstack([SAMPLES, 0 * SAMPLES[..., 0]]), Image.new("L", PICTURE.size, 255)
    assert_shows(imagecodecs.jpegxl_encode(clear, **options), white, 1)
    linear = (4095 * (SAMPLES / 255) ** 2.2).astype("u2")  # as its encoder takes deep samples
    assert_shows(imagecodecs.jpegxl_encode(linear, bitspersample=12, **options))
    with pytest.raises(UnreadablePhotoError):
        decode(content[: len(content) // 2], 256)


def test_a_jpeg_recompressed_as_jpeg_xl_keeps_its_turn():
    exif = Image.Exif()
    exif[0x0112] = 6
    jpeg = encoded(PICTURE.transpose(Image.Transpose.ROTATE_90), exif=exif.tobytes())
    assert_shows(imagecodecs.jpegxl_encode_jpeg(jpeg))


PEAK = """
import sys
from os2e.media.decoding import decode
def peak():
    return int(next(line for line in open("/proc/self/status") if "VmHWM" in line).split()[1])
before, pixels = peak(), decode(sys.argv[1], 256)
print(1024 * (peak() - before), *pixels[128, 64], *pixels[128, 192])
"""


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
@pytest.mark.parametrize("kind", ["png", "tif"])
def test_a_small_file_of_400_megapixels_decodes_within_half_a_gigabyte(kind, tmp_path):
    (path := tmp_path / "huge").write_bytes(flat_png(20_000, transparent=True))
    if kind == "tif":
        row = np.repeat(np.uint8([[255, 255, 255], [0, 0, 200]]), 10_000, axis=0)
        strips = repeat(zlib.compress(100 * row.tobytes()), 200)
        layout = {"shape": (20_000, 20_000, 3), "dtype": "u1", "rowsperstrip": 100}
        path.write_bytes(tiff(strips, compression="deflate", **layout))
    grown, *colours = map(int, subprocess.check_output([sys.executable, "-c", PEAK, path]).split())
    assert grown < 500e6
    assert colours == pytest.approx([255, 255, 255, 0, 0, 200], abs=2)
    assert decoding_cost(path.read_bytes(), 256) >= 20 * decoding_cost(flat_png(1008), 256) > 0


@pytest.mark.skipif(sys.platform != "linux", reason="reads the peak memory from /proc")
def test_a_pngs_compressed_text_is_never_unpacked_past_that(tmp_path):
    notes, packed = PngImagePlugin.PngInfo(), zlib.compress(b"a" * 7_000_000)
    for number in range(100):
        notes.add(b"zTXt", b"note %d\0\0" % number + packed)
        notes.add(b"iTXt", b"word %d\0\1\0\0\0" % number + packed)
    Image.new("RGB", (256, 256), "blue").save(path := tmp_path / "notes.png", pnginfo=notes)
    grown, *colours = map(int, subprocess.check_output([sys.executable, "-c", PEAK, path]).split())
    assert grown < 100e6 and colours == [0, 0, 255] * 2


def test_a_jpeg_costs_more_for_each_scan():
    content = encoded(LARGER, progressive=True)
    last_scan = content[content.rindex(b"\xff\xda") : -2]
    repeated = content[:-2] + 1000 * last_scan + content[-2:]
    assert decoding_cost(repeated, 256) > 50 * decoding_cost(content, 256)


def test_what_cannot_be_decoded_within_that_is_refused_from_its_header():
    png = bytearray(flat_png(20_000))
    png[28] = 1  # interlaced
    png[29:33] = struct.pack(">I", zlib.crc32(png[12:29]))
    jpeg = bytearray(encoded(PICTURE, progressive=True))
    struct.pack_into(">HH", jpeg, jpeg.index(b"\xff\xc2") + 5, 20_000, 20_000)
    gif = bytearray(encoded(PICTURE, "GIF"))
    struct.pack_into("<HH", gif, 6, 20_000, 20_000)
    bitmap = bytearray(encoded(PICTURE, "BMP"))
    struct.pack_into("<II", bitmap, 18, 20_000, 20_000)
    side = 2 | 19_999 << 2  # 18 bits, after the two that say so
    jpeg_xl = b"\xff\x0a" + (side << 1 | 1 << 21 | 1 << 24).to_bytes(8, "little")
    one_tile = bytearray(tiff(SAMPLES, tile=(16, 16), compression="deflate"))
    for tag in tifffile.TiffFile(io.BytesIO(one_tile)).pages[0].tags:
        if tag.name in ("ImageWidth", "ImageLength", "TileWidth", "TileLength"):
            struct.pack_into("<I", one_tile, tag.valueoffset, 20_000)
    for content in (png, jpeg, gif, bitmap, jpeg_xl, one_tile):
        with pytest.raises(
            UnreadablePhotoError, match=r"20000×20000 it may pass the limit of 0\.5"
        ):
            decode(bytes(content), 256)


@pytest.mark.parametrize(
    ("name", "tolerance"),
    {
        "no-end-marker.jpg": 3,
        "odd-resolution-tag.jpg": 3,
        "long-text.png": 0.01,
        "turned-by-exif-only.heic": 3,
        "pq.heic": 5,
        "grey-12-bit.tif": 1,
        "rgb-16-planar.tif": 0.01,
        "rgb-float.tif": 0.01,
    }.items(),
)
def test_awkward_real_photos_show_their_picture(name, tolerance):
    folder = shared("awkward-files")
    right = np.asarray(Image.open(folder / ("right-grey.png" if "grey" in name else "right.png")))
    expected = Image.fromarray(right[::2, ::2] if "float" in name else right)
    assert_shows((folder / name).read_bytes(), expected, tolerance)
