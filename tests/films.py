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
}


def write_film(path, frames, times=None, *, rotation=0, aspect=None, options=None):
    """`times` are each frame's, in seconds; by default there are 20 a second."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w", options=options or {}) as container:
        stream = container.add_stream(CODECS[path.suffix], rate=20, options={"g": "40"})
        stream.bit_rate, stream.codec_context.time_base = 600_000, Fraction(1, 20)
        if rotation:
            stream.set_display_rotation(rotation)
        if aspect:
            stream.codec_context.sample_aspect_ratio = aspect
        for place, pixels in enumerate(frames):
            if place == 0:
                stream.height, stream.width = pixels.shape[:2]
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            frame.pts = place if times is None else round(20 * times[place])
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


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
