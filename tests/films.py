"""Small real video files for tests."""

from fractions import Fraction

import av
import numpy as np

CODECS = {
    ".mp4": "libx264",
    ".mov": "libx264",
    ".mkv": "libx264",
    ".avi": "mpeg4",
    ".webm": "libvpx",
    ".mts": "libx264",
    ".m2ts": "libx264",
    ".ts": "mpeg2video",
    ".mpg": "mpeg1video",
    ".vob": "mpeg2video",
    ".wmv": "wmv2",
    ".flv": "flv",
}
_QUICK_AND_QUIET = {
    "libx265": {"preset": "ultrafast", "x265-params": "log-level=none:scenecut=0"},
    "libvpx-vp9": {"deadline": "realtime", "cpu-used": "8"},
}


def write_film(
    path,
    frames,
    times=None,
    *,
    rate=20,
    codec=None,
    encoder=None,
    rotation=0,
    mirrored=False,
    aspect=None,
    options=None,
    skipped=0,
):
    """`frames` are RGB pixels or PyAV's frames, and `times` each one's, in seconds.

    `encoder` holds the encoder's options and `options` the muxer's. The first `skipped` packets
    are left out.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    codec = codec or CODECS[path.suffix]
    encoder = {"g": "40"} | _QUICK_AND_QUIET.get(codec, {}) | (encoder or {})
    with av.open(str(path), "w", options=options or {}) as container:
        stream = container.add_stream(codec, rate=rate, options=encoder)
        stream.codec_context.bit_rate, stream.codec_context.time_base = 600_000, Fraction(1, rate)
        if rotation or mirrored:
            stream.set_display_rotation(rotation, hflip=mirrored)
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        packets = []
        for place, frame in enumerate(frames):
            if isinstance(frame, np.ndarray):
                frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(frame), "rgb24")
            elif place == 0:
                stream.codec_context.pix_fmt = frame.format.name
            if place == 0:
                stream.codec_context.height, stream.codec_context.width = frame.height, frame.width
            frame.pts = place if times is None else round(rate * times[place])
            packets += stream.encode(frame)
        container.mux([*packets, *stream.encode()][skipped:])
    return path


def zero_packets(path, places):
    """Overwrites video packets, which the container must store whole. Returns the path."""
    content = bytearray(path.read_bytes())
    with av.open(str(path)) as container:
        packets = [packet for packet in container.demux(video=0) if packet.size]
    for packet in (packets[place] for place in places):
        start = content.index(bytes(packet), packet.pos)
        content[start : start + packet.size] = bytes(packet.size)
    path.write_bytes(content)
    return path


def counting(count, first=0):
    """Frames with their number in binary along the top, over a texture that moves."""
    ground = np.random.default_rng(0).integers(60, 200, (12, 96, 3), dtype=np.uint8)
    ground = ground.repeat(4, 0).repeat(4, 1)
    for number in range(first, first + count):
        pixels = np.roll(ground, 2 * number, axis=1)[:, :80].copy()
        pixels[:16] = (20 + 215 * (number >> np.arange(10) & 1)).repeat(8)[:, None]
        yield pixels


def number_of(pixels):
    return int((pixels[4:12, 4::8].mean(axis=(0, 2)) > 128) @ 2 ** np.arange(10))


def rolling(seed, step, count=24, still=0):
    """A textured block that moves by `step` (across, down) a frame, after `still` frames."""
    rng = np.random.default_rng(seed)
    ground = rng.integers(90, 130, (16, 20, 3), dtype=np.uint8).repeat(6, 0).repeat(6, 1)
    block = rng.integers(0, 255, (8, 8, 3), dtype=np.uint8).repeat(4, 0).repeat(4, 1)
    for frame in range(count):
        across, down = (8 + max(frame - still, 0) * np.array(step)) % (88, 64)
        pixels = ground.copy()
        pixels[down : down + 32, across : across + 32] = block
        yield pixels
