"""JPEG XL, by libjxl. imagecodecs gives its pixels alone, so the header is read here."""

import re
from dataclasses import replace
from typing import BinaryIO

from os2e.media.formats.raster import Raster, Size, byte_count, check_limits, of_array

_CODESTREAM = re.compile(rb"(?:^|jxlc(?:.{8})??|jxlp.{4})\xff\x0a(.{1,4096})", re.DOTALL)
_RATIOS = ((1, 1), (12, 10), (4, 3), (3, 2), (16, 9), (5, 4), (2, 1))
_ALPHA, _SPOT_COLOUR, _MOSAIC = 0, 2, 5
_RGB, _CUSTOM = 0, 2


def read(file: BinaryIO, short_side: int) -> Raster:
    """Open the first frame of a JPEG XL file. libjxl applies its orientation."""
    import imagecodecs  # 80 MB of codecs, which the kit for a bare GPU machine leaves out

    file_bytes = byte_count(file)
    if not (start := _CODESTREAM.search(file.read(2**24))):
        raise EOFError("it holds no picture")
    header = _Header(start[1])
    each = (3 + header.extra_channels) * (3 + header.depth // 8)
    check_limits(header.size, each * header.size[0] * header.size[1] + file_bytes, "a JPEG XL")
    file.seek(0)
    white = 1 if header.floats else 2**header.depth - 1
    raster = of_array(header.size, lambda: imagecodecs.jpegxl_decode(file.read(), index=0), white)
    return replace(raster, cicp=header.cicp)


class _Header:
    """SizeHeader and ImageMetadata of ISO/IEC 18181-1, as far as the colour encoding."""

    def __init__(self, content: bytes) -> None:
        self._stream = int.from_bytes(content, "little")
        self.size = self._size()
        self.floats, self.depth, self.extra_channels = False, 8, 0
        self.cicp: tuple[int, int] | None = None
        if self._bits(1):  # all defaults
            return
        if self._bits(1):
            self._skip_extra_fields()
        self.floats, self.depth = self._bit_depth()
        self._bits(1)
        self.extra_channels = self._number(0, 1, (2, 4), (1, 12))
        for _ in range(self.extra_channels):
            self._skip_channel()
        self._bits(1)
        self.cicp = self._colour_encoding()

    def _size(self) -> Size:
        def side() -> int:
            return (
                8 + 8 * self._bits(5) if small else self._number((1, 9), (1, 13), (1, 18), (1, 30))
            )

        small = self._bits(1)
        height = side()
        if not (ratio := self._bits(3)):
            return side(), height
        across, down = _RATIOS[ratio - 1]
        return height * across // down, height

    def _bit_depth(self) -> tuple[bool, int]:
        if not self._bits(1):
            return False, self._number(8, 10, 12, (1, 6))
        depth = self._number(32, 16, 24, (1, 6))
        self._bits(4)
        return True, depth

    def _colour_encoding(self) -> tuple[int, int] | None:
        """None for sRGB, an ICC profile, grey, and colours that H.273 has no number for."""
        if self._bits(1) or self._bits(1) or self._enum() != _RGB or self._enum() == _CUSTOM:
            return None
        primaries = self._enum()
        return None if primaries == _CUSTOM or self._bits(1) else (primaries, self._enum())

    def _skip_extra_fields(self) -> None:
        """The orientation, the size to show it at, the preview and the animation."""
        self._bits(3)
        if self._bits(1):
            self._size()
        if self._bits(1):
            eighths = self._bits(1)
            side = (
                (16, 32, (1, 5), (33, 9)) if eighths else ((1, 6), (65, 8), (321, 10), (1345, 12))
            )
            self._number(*side)
            if not self._bits(3):
                self._number(*side)
        if self._bits(1):
            self._number(100, 1000, (1, 10), (1, 30))
            self._number(1, 1001, (1, 8), (1, 10))
            self._number(0, (0, 3), (0, 16), (0, 32))
            self._bits(1)

    def _skip_channel(self) -> None:
        if self._bits(1):
            return
        kind = self._enum()
        self._bit_depth()
        self._number(0, 3, 4, (1, 3))
        self._bits(8 * self._number(0, (0, 4), (16, 5), (48, 10)))
        self._bits({_ALPHA: 1, _SPOT_COLOUR: 64}.get(kind, 0))
        if kind == _MOSAIC:
            self._number(1, (0, 2), (3, 4), (19, 8))

    def _enum(self) -> int:
        return self._number(0, 1, (2, 4), (18, 6))

    def _number(self, *choices: int | tuple[int, int]) -> int:
        """Two bits choose a constant, or an offset and a number of further bits."""
        choice = choices[self._bits(2)]
        return choice if isinstance(choice, int) else choice[0] + self._bits(choice[1])

    def _bits(self, count: int) -> int:
        self._stream, value = divmod(self._stream, 1 << count)
        return value
