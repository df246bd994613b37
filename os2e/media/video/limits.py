"""Limits on a clip's length and memory. A tiny file can ask a decoder for gigabytes."""

from typing import Any

from os2e.media.video.errors import UnreadableClipError

MAX_SECONDS = 24 * 3600
MAX_FRAME_PIXELS = 8192 * 4352
"""8K, either way up, with the padding that decoders add."""
MAX_FRAME_MEMORY = 420 * 10**6
"""In bytes, for all the frames that a decoder holds at once: eight of 8K UHD at 8 bits."""
_SMALL_PIXELS = 2048 * 1152
"""The 16 reference frames that a codec allows at most fit at this size, whatever their depth."""
_UHD_PIXELS = 3840 * 2160
_WORKING_FRAMES = 3
"""The one on screen, the next one, and the one being decoded."""


def decoder_options(codec: Any) -> dict[str, str]:
    """The FFmpeg options that bound this decoder's memory."""
    options = {"max_pixels": str(MAX_FRAME_PIXELS)}
    if codec.width * codec.height >= _UHD_PIXELS:
        options["max_frame_delay"] = "1"  # or AV1's decoder works on more frames, the more cores
    return options


def check_size(codec: Any) -> None:
    """Raise UnreadableClipError if the stream's frames are larger than 8K."""
    if codec.width * codec.height > MAX_FRAME_PIXELS:
        raise UnreadableClipError(
            f"its frames of {codec.width}×{codec.height} are larger than the limit of 8192×4320"
        )


class FrameMemory:
    """Watches a decoder's frame pool, as FFmpeg can neither cap it nor say how large it gets."""

    def __init__(self, codec: Any) -> None:
        self._codec, self._frame_bytes = codec, 0
        self._buffers: set[int] = set()

    def check(self, frames: list[Any]) -> None:
        """Call with each packet's frames. Raises UnreadableClipError if the pool is too large."""
        codec = self._codec
        check_size(codec)
        if codec.width * codec.height <= _SMALL_PIXELS or codec.format is None:
            return
        frame_bytes = codec.width * codec.height * codec.format.padded_bits_per_pixel // 8
        if frame_bytes != self._frame_bytes:  # the decoder starts a new pool
            self._frame_bytes, self._buffers = frame_bytes, set()
        if not codec.codec.intra_only:
            self._buffers.update(frame.planes[0].buffer_ptr for frame in frames)
        held = max(len(self._buffers), codec.reorder_depth + _WORKING_FRAMES)
        if held * frame_bytes > MAX_FRAME_MEMORY:
            raise UnreadableClipError(
                f"its frames of {codec.width}×{codec.height} take more than the limit of "
                f"{MAX_FRAME_MEMORY // 10**6} MB to decode: convert it to a smaller size"
            )
