"""From a file to the frames that a viewer sees."""

import gc
from fractions import Fraction

import av
import numpy as np
import pytest

from os2e.media import hdr
from os2e.media.clips import UnreadableClipError, open_clip
from os2e.media.video import decoder, demuxer, limits

from films import CODECS, counting, number_of, rolling, write_film, zero_packets
from samples import shared

B_FRAMES = {"bf": "2", "sc_threshold": "1000000000"}
OPEN_GOP = {"x264-params": "open-gop=1:b-adapt=0:scenecut=0"}
CLOSED_GOP = {"x264-params": "b-adapt=0:scenecut=0"}
KINDS = {
    "h264.mp4": ("libx264", CLOSED_GOP),
    "hevc.mp4": ("libx265", {}),
    "h264.mkv": ("libx264", OPEN_GOP),
    "vp9.webm": ("libvpx-vp9", {}),
    "h264.avi": ("libx264", CLOSED_GOP),
    "open-gop.avi": ("libx264", OPEN_GOP),
    "mpeg4.avi": ("mpeg4", B_FRAMES),
    "h264.m2ts": ("libx264", OPEN_GOP),
    "mpeg2.ts": ("mpeg2video", B_FRAMES),
    "mpeg1.mpg": ("mpeg1video", B_FRAMES),
    "mpeg2.vob": ("mpeg2video", B_FRAMES),
    "h264.vob": ("libx264", CLOSED_GOP),
    "mpeg2.m2v": ("mpeg2video", B_FRAMES),
    "wmv2.wmv": ("wmv2", {"sc_threshold": "1000000000"}),
    "h264.asf": ("libx264", CLOSED_GOP),
    "h263.flv": ("flv", {"sc_threshold": "1000000000"}),
    "h264.flv": ("libx264", CLOSED_GOP),
}
COLOURS = np.array([[200, 40, 40], [40, 180, 60], [50, 60, 210], [220, 170, 140], [30, 30, 30]])


def counted(folder, kind, count, *, first=0, start=0, **arguments):
    """25 numbered frames a second, and a key frame about every 25."""
    codec, encoder = KINDS[kind]
    frames, times = counting(count, first), start + np.arange(count) / 25
    encoder = encoder | {"g": "25"}
    return write_film(
        folder / kind, frames, times, rate=25, codec=codec, encoder=encoder, **arguments
    )


def every_frame(path):
    """Of a clip that has 25 a second."""
    with open_clip(str(path)) as clip:
        return list(clip.frames((np.arange(round(25 * clip.seconds)) + 0.5) / 25, 224))


def numbers(path):
    return [number_of(frame.pixels) for frame in every_frame(path)]


def assert_seeks_agree(path, places):
    """A frame is the same whether it is sought, or reached by decoding from the start."""
    frames = every_frame(path)
    with open_clip(str(path)) as clip:
        for together in [places, *([place] for place in places[::-1])]:
            found = clip.frames([(place + 0.5) / 25 for place in together], 224)
            for place, frame in zip(together, found, strict=True):
                assert frame.seconds == frames[place].seconds
                assert np.array_equal(frame.pixels, frames[place].pixels)


def greys(count):
    return (np.full((48, 64, 3), 10 + frame % 230, dtype=np.uint8) for frame in range(count))


def seen(path, times, short_side=224):
    with open_clip(str(path)) as clip:
        return clip.seconds, [frame.pixels for frame in clip.frames(times, short_side)]


@pytest.mark.parametrize("suffix", CODECS)
def test_each_container_gives_the_frame_on_screen_even_after_a_seek(suffix, tmp_path):
    path = write_film(tmp_path / f"a{suffix}", greys(220), rate=25)
    seconds, frames = seen(path, [0, 0.42, 7.2, 8, 99])
    assert seconds == pytest.approx(8.8, abs=0.01)
    assert [f.mean() for f in frames] == pytest.approx([10, 20, 190, 210, 229], abs=3)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".webm", ".mts", ".wmv", ".flv"])
def test_a_variable_frame_rate_is_read_by_time(suffix, tmp_path):
    shades = (np.full((48, 64, 3), shade, dtype=np.uint8) for shade in (20, 60, 100, 140, 180))
    path = write_film(tmp_path / f"a{suffix}", shades, [0, 0.05, 0.1, 3, 3.5])
    found = [frame.mean() for frame in seen(path, [0.06, 1, 2.9, 3.1])[1]]
    assert found == pytest.approx([60, 100, 100, 140], abs=4)


@pytest.mark.parametrize("suffix", [".mp4", ".mkv", ".avi", ".mts", ".wmv"])
def test_wide_pixels_are_made_square(suffix, tmp_path):
    path = write_film(tmp_path / f"a{suffix}", greys(9), aspect=Fraction(3, 2))
    assert seen(path, [0], 24)[1][0].shape == (24, 48, 3)


@pytest.mark.parametrize("suffix", [".mp4", ".mov", ".mkv", ".avi", ".webm", ".wmv", ".flv"])
def test_a_clip_that_is_cut_short_is_refused(suffix, tmp_path):
    options = {"movflags": "faststart"} if suffix == ".mp4" else None
    path = write_film(tmp_path / f"a{suffix}", rolling(0, (3, 1), 120), options=options)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(UnreadableClipError, match=r"cut short|not a readable"):
        seen(path, [0])


@pytest.mark.parametrize("suffix", [".mp4", ".ts", ".mpg", ".flv", ".m3u8"])
@pytest.mark.parametrize(
    "playlist",
    [
        "ffconcat version 1.0\nfile other.mts\n",
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nother.mts\n#EXT-X-ENDLIST\n",
    ],
)
def test_a_playlist_does_not_open_the_files_that_it_names(playlist, suffix, tmp_path, monkeypatch):
    monkeypatch.chdir(write_film(tmp_path / "other.mts", greys(20)).parent)
    (tmp_path / f"a{suffix}").write_text(playlist)
    with pytest.raises(UnreadableClipError, match="not a readable"):
        seen(tmp_path / f"a{suffix}", [0])


@pytest.mark.parametrize("kind", KINDS)
def test_each_frame_comes_once_and_in_order_however_it_is_reached(kind, tmp_path):
    path = counted(tmp_path, kind, 230, start=0 if kind.endswith(".avi") else 100)
    frames = every_frame(path)
    assert [number_of(frame.pixels) for frame in frames] == list(range(230))
    assert [frame.seconds for frame in frames] == pytest.approx(np.arange(230) / 25, abs=1e-3)
    assert_seeks_agree(path, [0, 24, 25, 26, 49, 198, 199, 200, 201, 229])


@pytest.mark.parametrize("kind", KINDS)
def test_a_start_between_key_frames_moves_to_the_first_whole_frame(kind, tmp_path):
    path = counted(tmp_path, kind, 75, skipped=10)
    found = numbers(path)
    assert 24 <= found[0] <= 27 and found == list(range(found[0], 75))
    assert every_frame(path)[0].seconds == pytest.approx(0)


@pytest.mark.parametrize("kind", ["h264.mp4", "hevc.mp4", "h264.mkv", "h264.m2ts", "vp9.webm"])
def test_a_long_wait_for_the_first_key_frame_is_not_damage(kind, tmp_path):
    assert numbers(counted(tmp_path, kind, 33, skipped=3)) == list(range(25, 33))


@pytest.mark.parametrize("kind", ["h264.m2ts", "mpeg2.ts", "mpeg2.vob"])
def test_recordings_that_were_joined_follow_each_other(kind, tmp_path):
    starts = {0: 50, 75: 0, 150: 900}
    parts = [counted(tmp_path, kind, 75, first=n, start=s).read_bytes() for n, s in starts.items()]
    (tmp_path / kind).write_bytes(b"".join(parts))
    assert numbers(tmp_path / kind) == list(range(225))
    assert_seeks_agree(tmp_path / kind, [10, 80, 220])


@pytest.mark.parametrize("codec", ["libx264", "libx265", "mpeg4", "libvpx-vp9"])
def test_only_the_frames_that_an_edit_list_trims_are_left_out(codec, tmp_path):
    times = np.arange(-10, 50) / 25
    path = write_film(tmp_path / "a.mp4", counting(60), times, rate=25, codec=codec)
    assert numbers(path) == list(range(10, 60))


def test_a_long_clip_needs_only_a_sample_of_its_key_frames(tmp_path, monkeypatch):
    monkeypatch.setattr(demuxer, "_MAX_KEY_FRAMES", 4)
    path = counted(tmp_path, "h264.mp4", 300)
    with path.open("rb") as file:
        found = demuxer.Demuxer(file)
        found.scan()
    assert [pts * found.time_base for pts in found.key_frames] == [0, 4, 8]
    assert_seeks_agree(path, [30, 190, 299])


@pytest.mark.parametrize("kind", ["h264.mp4", "hevc.mp4", "vp9.webm", "mpeg4.avi", "h263.flv"])
@pytest.mark.parametrize("bad", ["first", "middle", "key frame", "last"])
def test_one_bad_packet_spoils_no_more_than_its_group_of_pictures(kind, bad, tmp_path):
    path = counted(tmp_path, kind, 125)
    with av.open(str(path)) as container:
        keys = [place for place, packet in enumerate(container.demux()) if packet.is_keyframe]
    place = {"first": 0, "middle": 60, "key frame": keys[2], "last": 124}[bad]
    found = numbers(zero_packets(path, [place]))
    if bad == "first":
        assert 24 <= found[0] <= 27 and found == list(range(found[0], 125))
    else:
        assert len(found) == 125
        assert all(place - 4 <= n < place + 28 for n in range(125) if found[n] != n)
    assert_seeks_agree(path, [0, 47, 50, 55, 65, 90])


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_what_follows_from_one_bad_packet_does_not_count_as_damage(codec, tmp_path):
    path = write_film(tmp_path / "a.mp4", counting(40), rate=25, codec=codec, encoder={"bf": "0"})
    found = numbers(zero_packets(path, [9]))
    assert len(found) == 40 and found[:5] == list(range(5))


@pytest.mark.parametrize("kind", ["h264.mp4", "hevc.mp4", "vp9.webm", "mpeg4.avi", "h264.flv"])
@pytest.mark.parametrize("first_bad", [0, 20])
def test_a_clip_that_is_mostly_bad_packets_is_refused(kind, first_bad, tmp_path):
    path = zero_packets(counted(tmp_path, kind, 100), range(first_bad, first_bad + 70))
    with pytest.raises(UnreadableClipError, match=r"damaged: \d+% of it cannot be decoded"):
        seen(path, [0.5, 1.5, 2.5, 3.5])


@pytest.mark.parametrize(("every", "is_refused"), [(1, True), (3, False)])
def test_a_long_clips_damage_is_judged_by_samples(every, is_refused, tmp_path, monkeypatch):
    monkeypatch.setattr(decoder, "_PACKETS_A_SAMPLE", 20)
    path = write_film(tmp_path / "a.avi", greys(400), encoder={"g": "10"})
    zero_packets(path, [place for place in range(0, 400, every) if place % 10 > 2 or every > 1])
    if is_refused:
        with pytest.raises(UnreadableClipError, match="damaged: 70%"):
            seen(path, [2.4, 12.4])
    else:
        assert len(seen(path, [2.4, 12.4])[1]) == 2


@pytest.mark.parametrize("kind", ["h264.m2ts", "mpeg2.vob", "wmv2.wmv", "h263.flv"])
def test_a_stream_that_is_mostly_wiped_is_refused(kind, tmp_path):
    path = counted(tmp_path, kind, 100)
    content = np.fromfile(path, np.uint8)
    content[len(content) // 5 : -len(content) // 10] = 0
    content.tofile(path)
    with pytest.raises(UnreadableClipError, match=r"damaged|cut short"):
        seen(path, [0.5, 1.5, 2.5, 3.5])


def test_a_padded_stream_is_not_taken_for_a_damaged_one(tmp_path):
    assert numbers(counted(tmp_path, "mpeg2.ts", 50, options={"muxrate": "8M"})) == list(range(50))


@pytest.mark.parametrize("suffix", [".mov", ".mkv"])
@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("turns", range(4))
def test_each_display_matrix_is_applied(turns, mirrored, suffix, tmp_path):
    upright = np.zeros((64, 48, 3), dtype=np.uint8)
    upright[:16, :16] = 255
    stored = np.rot90(upright[:, ::-1] if mirrored else upright, -turns)
    path = write_film(tmp_path / f"a{suffix}", [stored] * 3, rotation=90 * turns, mirrored=mirrored)
    assert np.abs(seen(path, [0])[1][0] - upright.astype(int)).mean() < 5


@pytest.mark.parametrize("suffix", [".mts", ".vob"])
def test_the_fields_of_an_interlaced_frame_blend_as_it_shrinks(suffix, tmp_path):
    combed = np.full((96, 128, 3), 40, dtype=np.uint8)
    combed[::2] = 200
    encoder = {"flags": "+ildct+ilme"}
    path = write_film(tmp_path / f"a{suffix}", [combed] * 9, rate=25, encoder=encoder)
    assert seen(path, [0], 24)[1][0] == pytest.approx(np.full((24, 32, 3), 120), abs=8)


def stripes(signal, matrix, full_range, bits):
    """A Y'CbCr frame with a stripe for each of the colours (stripes, 3), by H.273's formulas."""
    red, blue = {1: (0.2126, 0.0722), 6: (0.299, 0.114), 9: (0.2627, 0.0593)}[matrix]
    luma = signal @ [red, 1 - red - blue, blue]
    chroma = (signal[:, [2, 0]].T - luma) / (2 - 2 * np.array([[blue], [red]]))
    step, top = 2 ** (bits - 8), 2**bits - 1
    luma = top * luma if full_range else step * (16 + 219 * luma)
    chroma = 128 * step + (top if full_range else 224 * step) * chroma
    frame = av.VideoFrame(32 * len(signal), 64, "yuv420p" if bits == 8 else "yuv420p10le")
    for plane, values in zip(frame.planes, [luma, *chroma], strict=True):
        rows = np.frombuffer(plane, np.uint8 if bits == 8 else "<u2").reshape(plane.height, -1)
        rows[:, : plane.width] = values.round().repeat(plane.width // len(signal))
    frame.colorspace, frame.color_range = matrix, 1 + full_range
    return frame


def stripes_seen(path, signal, *, codec, matrix, transfer, full_range, bits):
    tags = {"colorspace": matrix, "color_primaries": matrix, "color_trc": transfer}
    encoder = {name: str(tag) for name, tag in (tags | {"color_range": 1 + full_range}).items()}
    frames = [stripes(signal, matrix, full_range, bits) for _ in range(3)]
    (pixels,) = seen(write_film(path, frames, codec=codec, encoder=encoder), [0], 32)[1]
    return pixels[16, 8::16].astype(int)


@pytest.mark.parametrize("matrix", [1, 6])
@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(("codec", "bits"), [("libx264", 8), ("libx265", 10), ("libvpx-vp9", 8)])
def test_sdr_colours_follow_the_matrix_and_the_range(codec, bits, full_range, matrix, tmp_path):
    coding = {"codec": codec, "bits": bits, "full_range": full_range, "matrix": matrix}
    found = stripes_seen(tmp_path / "a.mkv", COLOURS / 255, transfer=1, **coding)
    assert found == pytest.approx(COLOURS, abs=5)


def hdr_signal(colours, transfer):
    """sRGB colours in BT.2020 (BT.2087), with white at 203 nits, encoded as BT.2100 says."""
    to_bt2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    nits = 203 * ((colours / 255 + 0.055) / 1.055) ** 2.4 @ np.transpose(to_bt2020)
    if transfer == hdr.PQ:
        power = (nits / 10_000) ** 0.1593017578125
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    scene = nits / 1000 * (nits @ [[0.2627], [0.6780], [0.0593]] / 1000) ** (-0.2 / 1.2)
    logarithmic = 0.17883277 * np.log(np.maximum(12 * scene, 1) - 0.28466892) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithmic)


@pytest.mark.parametrize("transfer", hdr.HDR_TRANSFERS)
@pytest.mark.parametrize("full_range", [False, True])
@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mov", "libx265"), ("a.mts", "libx264"), ("a.webm", "libvpx-vp9"), ("a.mp4", "libsvtav1")],
)
def test_hdr_clips_get_the_colours_of_sdr(name, codec, full_range, transfer, tmp_path):
    bits = 8 if codec == "libvpx-vp9" else 10  # PyAV's build encodes no more
    coding = {"codec": codec, "bits": bits, "full_range": full_range, "transfer": transfer}
    found = stripes_seen(tmp_path / name, hdr_signal(COLOURS, transfer), matrix=9, **coding)
    assert found == pytest.approx(COLOURS, abs=6 if bits == 10 else 16)


@pytest.mark.parametrize(("transfer", "white"), [(hdr.PQ, 0.58), (hdr.HLG, 0.75)])
def test_tone_mapping_keeps_mid_tones_and_rolls_highlights_off(transfer, white):
    def mapped(signal, primaries=9):
        return hdr.tone_mapped(signal[None], transfer=transfer, primaries=primaries)[0].astype(int)

    assert mapped(hdr_signal(COLOURS, transfer)) == pytest.approx(COLOURS, abs=1)
    assert mapped(hdr_signal(COLOURS, transfer), primaries=2) == pytest.approx(COLOURS, abs=1)
    levels = np.array([0, 0.38, white, white + 0.05, 1])  # BT.2408's grey card and white
    black, grey, paper, brighter, peak = mapped(levels[:, None].repeat(3, axis=1))[:, 0]
    assert black == 0 and grey == pytest.approx(100, abs=2)
    assert 235 < paper < brighter < peak and peak > 250


@pytest.mark.parametrize("suffix", [".mp4", ".mts", ".flv"])
def test_frames_beyond_the_limit_are_refused(suffix, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_FRAME_PIXELS", 32 * 32)
    with pytest.raises(UnreadableClipError, match="64×48 are larger than the limit"):
        seen(write_film(tmp_path / f"a{suffix}", greys(9), codec="libx264"), [0])


def test_a_decoder_that_hoards_large_frames_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "_SMALL_PIXELS", 0)
    monkeypatch.setattr(limits, "MAX_FRAME_MEMORY", 8 * 80 * 48 * 3 // 2)
    few, many = (
        write_film(tmp_path / f"{refs}.mp4", counting(30), encoder={"refs": refs, "bf": "0"})
        for refs in ("2", "16")
    )
    assert number_of(seen(few, [1.4])[1][0]) == 28
    with pytest.raises(UnreadableClipError, match="MB to decode"):
        seen(many, [1.4])


@pytest.mark.parametrize("times", [[], [0.1, 0.5]])
def test_a_clips_memory_does_not_wait_for_the_garbage_collector(times, tmp_path):
    def alive():
        return sum(type(each) in (av.VideoFrame, av.VideoCodecContext) for each in gc.get_objects())

    path = write_film(tmp_path / "a.mov", greys(20), rotation=90)
    gc.collect()
    gc.disable()
    try:
        before = alive()
        seen(path, times)
        assert alive() == before
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("name", "first", "distinct", "tolerance"),
    [
        ("starts-between-keyframes.mp4", 25, 75, 0),
        ("one-bad-frame.mp4", 0, 99, 0.5),
        ("mirrored.mp4", 0, 100, 4),
        ("h264-b-frames.avi", 0, 100, 1),
        ("hlg.mp4", 0, 100, 5),
        ("camcorder.mts", 0, 100, 1),
    ],
)
def test_awkward_clips_show_what_their_original_does(name, first, distinct, tolerance):
    found, right = (every_frame(shared("awkward-files") / n) for n in (name, "right.mp4"))
    times = [frame.seconds for frame in found]
    assert times == sorted(times) and len(set(times)) == distinct
    pairs = zip(found, right[first:], strict=True)
    assert np.mean([np.abs(a.pixels.astype(int) - b.pixels) for a, b in pairs]) <= tolerance
