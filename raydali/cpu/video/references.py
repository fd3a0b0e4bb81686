"""Finds the packets that no other frame refers to, which no decoder need see unless they are wanted."""

from collections.abc import Collection

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.fusion.video import Codec, Run, VideoIndex
from raydali.jit import brief

_OTHER, _UNREFERENCED, _NEUTRAL = range(3)


def packets_for(video: VideoIndex, run: Run, wanted: Collection[int]) -> Ints:
    """A row for each packet that FFmpeg is given: its place in the run, its start and size in the run's data,
    whether it is a key frame, and whether FFmpeg may skip it if nothing refers to it."""
    packets, is_needed = video.packets[run.span.start : run.span.stop], needed_for(video, run, wanted)
    # FFmpeg finds the unreferenced frames in further forms, but for HEVC it ignores temporal layers.
    may_skip = np.full(len(packets), video.codec.can_skip and video.codec.name != "hevc" and is_needed.all())
    may_skip[[packet - run.span.start for packet in wanted]] = False
    columns = np.arange(len(packets)), run.starts, packets["size"], packets["is_key"], may_skip
    return np.column_stack(columns)[is_needed]


def needed_for(video: VideoIndex, run: Run, wanted: Collection[int]) -> HostArray:
    """One flag a packet of the run. Only H.264 and HEVC are understood, as MP4 and Matroska store them."""
    packets, codec = video.packets[run.span.start : run.span.stop], video.codec
    setup, flags = codec.setups[packets["setup"][0]], np.zeros(len(packets), np.bool_)
    if codec.can_skip and (prefix := length_bytes(codec, setup)):
        top_layer = setup[21] >> 3 & 7 if codec.name == "hevc" else -1
        data, ends = np.frombuffer(run.data, np.uint8), run.starts + packets["size"]
        _flag(data, run.starts, ends, prefix, top_layer, flags)
    flags[[packet - run.span.start for packet in wanted]] = False
    return ~flags


def length_bytes(codec: Codec, setup: bytes) -> int:
    """Those before each NAL unit of H.264 or HEVC. 0 where start codes part them, and for other codecs."""
    at = {"h264": 4, "hevc": 21}.get(codec.name, len(setup))
    return (setup[at] & 3) + 1 if len(setup) > at + 1 and setup[0] == 1 else 0


@brief
def _flag(data: HostArray, starts: Ints, ends: Ints, prefix: int, top_layer: int, flags: HostArray) -> None:
    for packet in range(len(flags)):
        at = starts[packet]
        while at + prefix + 2 <= ends[packet]:
            length = 0
            for byte in data[at : at + prefix]:
                length = length << 8 | byte
            at += prefix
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
