"""Tell the H.264 packets that no other frame is predicted from, and so need not be decoded."""

from typing import Any

_SLICE, _KEY_SLICE = 1, 5


def length_bytes(codec: Any) -> int:
    """The size of the length before each NAL unit, as in MP4 and MKV; 0 for any other stream."""
    header = codec.extradata or b""
    is_prefixed = codec.name == "h264" and len(header) > 4 and header[0] == 1
    return (header[4] & 3) + 1 if is_prefixed else 0


def is_disposable(packet: Any, prefix_bytes: int) -> bool:
    """Whether the packet's first slice has a nal_ref_idc of 0."""
    data, at = memoryview(packet), 0
    while at + prefix_bytes < len(data):
        header = data[at + prefix_bytes]
        if header & 0x1F in (_SLICE, _KEY_SLICE):
            return header == _SLICE
        at += prefix_bytes + int.from_bytes(data[at : at + prefix_bytes])
    return False
