"""Turns packets of H.264 or HEVC into the byte stream that NVDEC's parser reads. This needs no GPU."""

import re
from collections.abc import Collection
from typing import NamedTuple

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.cpu.video.references import length_bytes, needed_for
from raydali.fusion.video import Codec, Run, VideoIndex
from raydali.jit import brief, compiled

_START_CODE = b"\0\0\1"
_FIRST_SLICE = {
    "h264": re.compile(_START_CODE + rb"([\x01-\x05\x21-\x25\x41-\x45\x61-\x65])"),
    "hevc": re.compile(_START_CODE + rb"([\x00-\x3f])"),
}
_H264_SEI, _HEVC_SEI, _FILM_GRAIN = 6, 39, 19
_H264_IDR, _HEVC_IRAP, _HEVC_LEADING, _HEVC_RASL = 5, range(16, 22), range(6, 10), (8, 9)


class Bitstream(NamedTuple):
    """Packets that decode by themselves. The first one holds the parameter sets too.

    Attributes:
        numbers: Each one's place in the video.
        bounds: Its start and its end in `data`.
    """

    data: HostArray
    numbers: Ints
    bounds: Ints


def bitstream(video: VideoIndex, run: Run, wanted: Collection[int]) -> Bitstream | None:
    """What the `wanted` packets need of the run. None if it is malformed, or not for NVDEC.

    It must start at a clean key frame. FFmpeg tells whether other kinds, such as those of H.264's
    open groups, give whole pictures.
    """
    codec, packets = video.codec, video.packets[run.span.start : run.span.stop]
    is_needed = needed_for(video, run, wanted)
    numbers, data = run.span.start + np.flatnonzero(is_needed), np.frombuffer(run.data, np.uint8)
    bounds = np.column_stack([run.starts, run.starts + packets["size"]])[is_needed]
    setup = codec.setups[packets["setup"][0]]
    prefix, header = length_bytes(codec, setup), _parameter_sets(codec, setup)
    # A unit takes at least two bytes with its length, which a start code replaces.
    stream = np.empty(len(header) + (1 if prefix > 2 else 2) * int(packets["size"].sum()), np.uint8)
    stream[: len(header)] = np.frombuffer(header, np.uint8)
    if not _copy_units(data, bounds, prefix, stream, len(header)):
        return None
    if _has_film_grain(stream[: bounds[-1, 1]], codec.name == "hevc"):
        return None
    bounds[0, 0] = 0
    kinds = (_first_slice(codec, stream[start:stop]) for start, stop in bounds.tolist())
    if next(kinds) not in ((_H264_IDR,) if codec.name == "h264" else _HEVC_IRAP):
        return None
    is_decodable = np.ones(len(numbers), np.bool_)
    for at, kind in enumerate(kinds if codec.name == "hevc" else (), 1):
        if kind not in _HEVC_LEADING:  # Only the key frame's own leading pictures refer to what is gone.
            break
        is_decodable[at] = kind not in _HEVC_RASL
    return Bitstream(stream, numbers[is_decodable], bounds[is_decodable])


def _first_slice(codec: Codec, packet: HostArray) -> int:
    """Its NAL unit type, or -1."""
    if not (found := _FIRST_SLICE[codec.name].search(packet.data)):
        return -1
    return found[1][0] & 31 if codec.name == "h264" else found[1][0] >> 1


def _parameter_sets(codec: Codec, setup: bytes) -> bytes:
    """Those of an avcC or hvcC record, with start codes. Any other setup has them already."""
    if not length_bytes(codec, setup):
        return setup
    is_hevc, units = codec.name == "hevc", []
    at = 23 if is_hevc else 5

    def take(size: int) -> bytes:
        nonlocal at
        at += size
        return setup[at - size : at]

    def number(size: int) -> int:
        return int.from_bytes(take(size), "big")

    # Each group of units starts with their count, which shares its bytes with other fields.
    for mask in [0xFFFF] * setup[22] if is_hevc else (31, 255):
        for _ in range(min(number(3 if is_hevc else 1) & mask, max(len(setup) - at, 0))):
            units.append(_START_CODE + take(number(2)))
    return b"".join(units)


@compiled
def _copy_units(data: HostArray, bounds: Ints, prefix: int, out: HostArray, to: int) -> bool:
    """Writes packets from `to` on, with a start code for each length of `prefix` bytes, and moves `bounds`.

    Returns whether the lengths add up, and no unit holds what the parser would take for its end.
    """
    for packet in range(len(bounds)):
        at, end = bounds[packet]
        bounds[packet, 0] = to
        while at < end:
            length = end - at
            if prefix:
                length = 0
                for byte in data[at : min(at + prefix, end)]:
                    length = length << 8 | byte
                at += prefix
                if not 0 < length <= end - at or _has_start_code(data[at : at + length]):
                    return False
                out[to], out[to + 1], out[to + 2] = 0, 0, 1
                to += 3
            source, target = data[at : at + length], out[to : to + length]
            for index in range(length):
                target[index] = source[index]
            at, to = at + length, to + length
        bounds[packet, 1] = to
    return True


@compiled
def _has_start_code(unit: HostArray) -> bool:
    """Or a run of zeros, as a lost sector leaves."""
    found = False
    for at in range(len(unit) - 2):
        found |= (unit[at] | unit[at + 1] == 0) & (unit[at + 2] < 3)
    return found


@brief
def _has_film_grain(stream: HostArray, is_hevc: bool) -> bool:
    """Whether an SEI message asks for it. FFmpeg adds it to the frames, and NVDEC does not."""
    at = 2
    while at + 2 < len(stream):
        if stream[at] > 1:
            at += 3  # No start code ends at either of the next two bytes.
            continue
        is_unit = stream[at] == 1 and stream[at - 1] == 0 and stream[at - 2] == 0
        at += 1
        is_sei = is_unit and stream[at] == (_HEVC_SEI << 1 if is_hevc else _H264_SEI)
        if is_sei and _has_message(stream[at + 1 + is_hevc :], _FILM_GRAIN):
            return True
    return False


@brief
def _has_message(sei: HostArray, wanted: int) -> bool:
    """A message is its type, its size and its bytes. The two numbers go on for as long as a byte is 255."""
    zeros, number, to_skip, is_size = 0, 0, 0, False
    for byte in sei:
        is_escape, zeros = zeros >= 2, 0 if byte else zeros + 1
        if is_escape and byte != 3:  # The next unit's start code.
            break
        if is_escape:
            continue
        if to_skip:
            to_skip -= 1
            continue
        number += byte
        if byte != 255:
            if number == wanted and not is_size:
                return True
            to_skip, number, is_size = number if is_size else 0, 0, not is_size
    return False
