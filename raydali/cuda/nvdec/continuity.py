"""Notices that packets have been lost. NVDEC would decode on from other pictures, and call that a success.

`picture` is a CUVIDPICPARAMS, as 32-bit integers, and `state` is a `pictures.STATE`.
"""

from typing import Any

from raydali.jit import compiled

_IS_INTRA = 15
_H264_NUMBER_BITS_ABOVE_4, _H264_IS_REFERENCE, _H264_NUMBER = 46, 68, 69
_HEVC_IS_IDR = 53  # In its last byte.
_HEVC_LATER_COUNT, _HEVC_ORDER, _HEVC_SURFACES, _HEVC_ORDERS, _HEVC_LATER = 106, 108, 109, 125, 147


@compiled
def h264_follows(state: Any, picture: Any) -> bool:
    """A frame's number is one above that of the last frame that can be referred to."""
    number = picture[_H264_NUMBER]
    follows = number == state["expected"] or (number == 0 and picture[_IS_INTRA] != 0)
    if picture[_H264_IS_REFERENCE]:
        state["expected"] = (number + 1) % (16 << picture[_H264_NUMBER_BITS_ABOVE_4])
    return bool(follows)


@compiled
def hevc_follows(state: Any, picture: Any) -> bool:
    """A picture's order count keeps in step with its rank in the file, unless one before it is gone.

    For a later one that is gone, the parser names one that is there, which breaks their rising order.
    """
    order = picture[_HEVC_ORDER]
    if not state["pictures"] or picture[_HEVC_IS_IDR] >> 24:
        state["expected"] = order - state["rank"]
    if order - state["rank"] != state["expected"]:
        return False
    for at in range(min(picture[_HEVC_LATER_COUNT], 8)):
        entry = picture[_HEVC_LATER + at // 4] >> 8 * (at % 4) & 255
        if entry >= 16 or picture[_HEVC_SURFACES + entry] < 0 or picture[_HEVC_ORDERS + entry] <= order:
            return False
        order = picture[_HEVC_ORDERS + entry]
    return True
