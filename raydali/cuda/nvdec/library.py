"""Loads libnvcuvid, and declares its structures as NVIDIA's Video Codec SDK lays them out."""

import ctypes
import functools
from ctypes import c_int, c_int16, c_uint, c_uint8, c_uint16, c_ulong, c_void_p

import llvmlite.binding

from raydali.cuda.device import make_context_current, on_gpu
from raydali.printable import log

H264 = 4
CODECS = {"h264": H264, "hevc": 8}
"""NVDEC decodes others too, but tells nobody when those are damaged."""
CHROMA_420 = 1
NV12, P016 = 0, 1
_CALLED_FROM_NUMBA = {
    "libnvcuvid.so.1": (
        "cuvidParseVideoData",
        "cuvidDecodePicture",
        "cuvidGetDecodeStatus",
        "cuvidMapVideoFrame64",
        "cuvidUnmapVideoFrame64",
    ),
    "libcuda.so.1": ("cuMemcpy2DAsync_v2",),
}


class Capabilities(ctypes.Structure):
    """CUVIDDECODECAPS."""

    _fields_ = (
        *((name, c_int) for name in ("codec", "chroma", "extra_bits")),
        ("_reserved", c_uint * 3),
        ("is_supported", c_uint8),
        ("engines", c_uint8),
        ("surface_formats", c_uint16),
        *((name, c_uint) for name in ("max_width", "max_height", "max_macroblocks")),
        *((name, c_uint16) for name in ("min_width", "min_height")),
        ("_rest", c_uint * 11),
    )

    def admit(self, width: int, height: int) -> bool:
        return bool(
            self.is_supported
            and self.min_width <= width <= self.max_width
            and self.min_height <= height <= self.max_height
            and width * height <= 256 * self.max_macroblocks
        )


class Format(ctypes.Structure):
    """CUVIDEOFORMAT: what the parser has found in a stream's headers."""

    _fields_ = (
        ("codec", c_int),
        ("_frame_rate", c_uint * 2),
        *((name, c_uint8) for name in ("is_progressive", "extra_bits", "extra_chroma_bits", "surfaces")),
        *((name, c_int) for name in ("width", "height", "left", "top", "right", "bottom", "chroma")),
        ("_bitrate_and_aspect", c_int * 3),
        ("_video_format", c_uint8, 3),
        ("is_full_range", c_uint8, 1),
        ("_reserved", c_uint8, 4),
        ("_primaries_and_transfer", c_uint8 * 2),
        ("matrix", c_uint8),
        ("_header_bytes", c_uint),
    )


class Creation(ctypes.Structure):
    """CUVIDDECODECREATEINFO."""

    _fields_ = (
        *((name, c_ulong) for name in ("width", "height", "surfaces")),
        *((name, c_int) for name in ("codec", "chroma")),
        *((name, c_ulong) for name in ("flags", "extra_bits", "_intra_only", "max_width", "max_height")),
        ("_reserved", c_ulong),
        ("display_area", c_int16 * 4),
        *((name, c_int) for name in ("surface_format", "_deinterlacing")),
        *((name, c_ulong) for name in ("target_width", "target_height", "outputs")),
        ("_rest", c_ulong * 7),
    )


class Reconfiguration(ctypes.Structure):
    """CUVIDRECONFIGUREDECODERINFO."""

    _fields_ = (
        *((name, c_uint) for name in ("width", "height", "target_width", "target_height", "surfaces")),
        ("_reserved", c_uint * 12),
        ("display_area", c_int16 * 4),
        ("_rest", c_uint * 13),
    )


OnSequence = ctypes.CFUNCTYPE(c_int, c_void_p, ctypes.POINTER(Format))


class Parsing(ctypes.Structure):
    """CUVIDPARSERPARAMS."""

    _fields_ = (
        *((name, c_uint) for name in ("codec", "surfaces", "_clock_rate", "_error_threshold", "_delay")),
        ("_reserved", c_uint * 5),
        ("state", c_void_p),
        ("on_sequence", OnSequence),
        ("on_picture", c_void_p),
        ("_rest", c_void_p * 9),
    )


@functools.cache
def library() -> ctypes.CDLL | None:
    """None, with a notice, where the driver was installed without it."""
    try:
        found = {name: ctypes.CDLL(name) for name in _CALLED_FROM_NUMBA}
    except OSError as error:
        log.warning(
            "Only the cores decode video, since NVDEC's library is missing (%s). Add `video` to a "
            "container's NVIDIA_DRIVER_CAPABILITIES, or install the driver's libnvidia-decode package.",
            error,
        )
        return None
    for name, functions in _CALLED_FROM_NUMBA.items():
        for function in functions:
            llvmlite.binding.add_symbol(function, ctypes.cast(found[name][function], c_void_p).value)
    return found["libnvcuvid.so.1"]


@functools.cache
def capabilities(gpu: int, codec: int, extra_bits: int) -> Capabilities:
    """A GPU without NVDEC fails the call, and so supports nothing."""
    found = Capabilities(codec, CHROMA_420, extra_bits)
    with on_gpu(gpu):
        make_context_current()
        call("cuvidGetDecoderCaps", ctypes.byref(found))
    return found


def call(function: str, *arguments: object) -> int:
    """Returns CUDA's error code."""
    return int(getattr(library(), function)(*arguments))
