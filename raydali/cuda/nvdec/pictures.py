"""Takes a run's pictures from the parser through a decoder to the host, all without the GIL.

A surface is looked at only when the parser needs it again, or the run ends, so the engine is kept ahead.
"""

from typing import Any

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.cuda.nvdec.continuity import h264_follows, hevc_follows
from raydali.cuda.nvdec.library import H264
from raydali.jit import c_function, callback_address, carray, compiled

MAX_SURFACES = 32
STATE = np.dtype(
    [
        *(
            (name, np.int64)
            for name in ("codec", "decoder", "target", "rank", "pictures", "expected", "has_failed")
        ),
        ("is_unchecked", np.int64, MAX_SURFACES),
        ("targets", np.int64, MAX_SURFACES),
        ("planes", np.int64, (2, 5)),
        ("status", np.int32, 48),
        ("mapping", np.int64, 33),
        ("mapped", np.int64, 2),
        ("copy", np.int64, 16),
    ]
)
"""What the parser's callbacks share.

`target` is the address at which the current packet's frame is due, or 0, and `targets` has that by surface.
`rank` is its place in the order of showing, and `expected` is what `continuity` keeps between pictures.
A row of `planes` is a plane's first row and byte in a surface, its bytes in a row, its rows, and its place in
a target. The rest is room for the driver's arguments: CUVIDGETDECODESTATUS, CUVIDPROCPARAMS, a surface's
address and pitch, and CUDA_MEMCPY2D.
"""
_PROGRESSIVE, _STREAM = 0, 7  # Words of CUVIDPROCPARAMS.
_FROM_KIND, _FROM, _FROM_PITCH, _TO_KIND, _TO, _TO_PITCH, _WIDTH, _HEIGHT = 2, 4, 6, 9, 10, 13, 14, 15
_HOST, _DEVICE = 1, 2
_SURFACE, _IS_FIELD = 2, 3  # Integers of CUVIDPICPARAMS.
_IN_PROGRESS, _SUCCESS = 1, 2
_END_OF_PICTURE = 8
_POLL_MICROSECONDS = 200

_parse = c_function("cuvidParseVideoData", "int32(intp, intp)")
_decode = c_function("cuvidDecodePicture", "int32(intp, CPointer(int32))")
_get_status = c_function("cuvidGetDecodeStatus", "int32(intp, int32, intp)")
_map = c_function("cuvidMapVideoFrame64", "int32(intp, int32, intp, intp, intp)")
_unmap = c_function("cuvidUnmapVideoFrame64", "int32(intp, intp)")
_copy = c_function("cuMemcpy2DAsync_v2", "int32(intp, intp)")
_usleep = c_function("usleep", "int32(int32)")


def new_state(codec: int, stream: int) -> HostArray:
    states = np.zeros(1, STATE)
    states["codec"], states["mapping"][0, [_PROGRESSIVE, _STREAM]] = codec, (1, stream)
    return states


def picture_callback() -> int:
    return callback_address(_on_picture, "int32(voidptr, CPointer(int32))")


@compiled
def feed(parser: int, states: HostArray, data: HostArray, bounds: Ints, ranks: Ints, targets: Ints) -> bool:
    """Decodes packets, and queues a copy of each one's frame to its target, unless that is 0.

    Returns whether each was one sound picture.
    """
    state, packet, is_sound = states[0], np.zeros(4, np.int64), True
    for at, target in enumerate(targets):
        start, stop = bounds[at]
        packet[0], packet[1], packet[2] = _END_OF_PICTURE, stop - start, data[start:].ctypes.data
        state["target"], state["rank"] = target, ranks[at]
        if _parse(parser, packet.ctypes.data) or state["has_failed"] or state["pictures"] != at + 1:
            is_sound = False
            break
    for surface in range(MAX_SURFACES):  # Also after a failure, so that the decoder is left idle.
        is_sound &= _retire(state, surface)
    return is_sound


def _on_picture(address: Any, picture: Any) -> int:
    state, surface = carray(address, 1, STATE)[0], picture[_SURFACE]
    if (
        state["has_failed"]
        or not (state["decoder"] and 0 <= surface < MAX_SURFACES)
        or picture[_IS_FIELD]
        or not (h264_follows(state, picture) if state["codec"] == H264 else hevc_follows(state, picture))
        or not _retire(state, surface)
        or _decode(state["decoder"], picture)
    ):
        state["has_failed"] = True
        return 0
    state["is_unchecked"][surface], state["targets"][surface] = True, state["target"]
    state["pictures"] += 1
    return 1


@compiled
def _retire(state: Any, surface: int) -> bool:
    """Awaits the verdict on a surface's picture, and queues its copy if one is due."""
    if not state["is_unchecked"][surface]:
        return True
    state["is_unchecked"][surface], status, target = False, state["status"], state["targets"][surface]
    while True:
        if _get_status(state["decoder"], surface, status.ctypes.data):
            return False
        if status[0] != _IN_PROGRESS:
            return status[0] == _SUCCESS and (not target or _copy_out(state, surface, target))
        _usleep(_POLL_MICROSECONDS)


@compiled
def _copy_out(state: Any, surface: int, target: int) -> bool:
    mapped, mapping, copy, error = state["mapped"], state["mapping"], state["copy"], 0
    if _map(state["decoder"], surface, mapped.ctypes.data, mapped[1:].ctypes.data, mapping.ctypes.data):
        return False
    address, pitch = mapped
    for plane in range(2):
        top, left, width, height, place = state["planes"][plane]
        copy[_FROM_KIND], copy[_FROM], copy[_FROM_PITCH] = _DEVICE, address + top * pitch + left, pitch
        copy[_TO_KIND], copy[_TO], copy[_TO_PITCH] = _HOST, target + place, width
        copy[_WIDTH], copy[_HEIGHT] = width, height
        error |= _copy(copy.ctypes.data, mapping[_STREAM])
    # The next mapping fills the same memory, but on the same stream, and so after these copies.
    return not (_unmap(state["decoder"], address) or error)
