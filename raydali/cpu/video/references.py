"""Finds the packets that no other frame refers to, which no decoder need see unless they are wanted."""

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.fusion.video import Run, VideoIndex
from raydali.jit import brief

_OTHER, _UNREFERENCED, _NEUTRAL = range(3)


def unreferenced(video: VideoIndex, run: Run) -> HostArray:
    """One flag a packet. Only H.264 and HEVC are understood, as MP4 and Matroska store them."""
    packets, codec = video.packets[run.span.start : run.span.stop], video.codec
    setup, flags = codec.setups[packets["setup"][0]], np.zeros(len(packets), np.bool_)
    if codec.can_skip and codec.name in ("h264", "hevc") and len(setup) > 22 and setup[0] == 1:
        is_hevc = codec.name == "hevc"
        length_bytes = (setup[21 if is_hevc else 4] & 3) + 1
        top_layer = setup[21] >> 3 & 7 if is_hevc else -1
        data, ends = np.frombuffer(run.data, np.uint8), run.starts + packets["size"]
        _flag(data, run.starts, ends, length_bytes, top_layer, flags)
    return flags


@brief
def _flag(
    data: HostArray, starts: Ints, ends: Ints, length_bytes: int, top_layer: int, flags: HostArray
) -> None:
    for packet in range(len(flags)):
        at = starts[packet]
        while at + length_bytes + 2 <= ends[packet]:
            length = 0
            for byte in data[at : at + length_bytes]:
                length = length << 8 | byte
            at += length_bytes
            kind = _h264_kind(data[at]) if top_layer < 0 else _hevc_kind(data[at], data[at + 1], top_layer)
            if kind == _OTHER:
                break
            flags[packet] |= kind == _UNREFERENCED
            at += length
        flags[packet] &= at == ends[packet]


@brief
def _h264_kind(header: int) -> int:
    """A slice whose nal_ref_idc is 0, or else SEI, a delimiter or filler."""
    return _UNREFERENCED if header == 1 else _NEUTRAL if header in (6, 9, 12) else _OTHER


@brief
def _hevc_kind(first: int, second: int, top_layer: int) -> int:
    """A slice's mark says only that nothing in its own temporal layer refers to it."""
    unit = first >> 1
    if unit <= 8 and unit % 2 == 0 and second & 7 == top_layer:
        return _UNREFERENCED
    return _NEUTRAL if unit in (35, 38, 39, 40) else _OTHER
