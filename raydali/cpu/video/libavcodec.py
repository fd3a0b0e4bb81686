"""Decodes a sound run with the libavcodec inside PyAV, which compiled code calls.

PyAV gives up the GIL several times for each packet, so that many threads would mostly queue for it. This does
once for each frame that is wanted. It stops at anything irregular, which `decoder` then looks into.
"""

import contextlib
import ctypes
import functools
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.cpu.formats.libraries import link
from raydali.cpu.video.colour import standard_matrix
from raydali.cpu.video.library import pyav
from raydali.fusion.video import MAX_PIXELS, Run, VideoIndex
from raydali.jit import c_function, compiled
from raydali.printable import log


def _fields(**fields: tuple[int, str]) -> np.dtype[Any]:
    offsets, formats = zip(*fields.values(), strict=True)
    return np.dtype({"names": list(fields), "offsets": offsets, "formats": formats}, align=True)


# What is used of AVCodecParameters, AVPacket and AVFrame, by its place in FFmpeg 8 and 9.
_PARAMETERS = _fields(codec_tag=(8, "u4"), extradata=(16, "i8"), extradata_size=(24, "i4"))
_PACKET = _fields(pts=(8, "i8"), data=(24, "i8"), size=(32, "i4"), flags=(40, "i4"))
_FRAME = _fields(
    width=(104, "i4"),
    height=(108, "i4"),
    format=(116, "i4"),
    pts=(136, "i8"),
    flags=(276, "i4"),
    color_range=(280, "i4"),
    colorspace=(292, "i4"),
    best_effort_timestamp=(304, "i8"),
    decode_error_flags=(320, "i4"),
)
_LINE_SIZES = 64
_NEW_FRAME = (0, 0, -1, -(1 << 63), 0, 0, 2, -(1 << 63), 0)
_IS_CORRUPT, _IS_KEY, _FULL_RANGE = 1, 2, 2
_AGAIN, _END_OF_FILE = -11, -0x20464F45
_SKIP_NONE, _SKIP_UNREFERENCED = 0, 8
_SKIP_OPTION = np.frombuffer(b"skip_frame\0", np.uint8)
_ENDED, _IRREGULAR = -1, -2

_send = c_function("avcodec_send_packet", "int32(intp, intp)")
_receive = c_function("avcodec_receive_frame", "int32(intp, intp)")
_set_option = c_function("av_opt_set_int", "int32(intp, intp, int64, int32)")
_pack = c_function("av_image_copy_to_buffer", "int32(intp, int32, intp, intp, int32, int32, int32, int32)")


def decode_sound(
    video: VideoIndex, run: Run, table: Ints, wanted: Mapping[int, int], room_of: Callable[[int], HostArray]
) -> Generator[tuple[int, HostArray], None, bool]:
    """Gives the wanted frames' numbers and rooms in order, and returns whether the whole run was sound.

    Args:
        video: Whose run it is.
        run: Its packets.
        table: As `references.packets_for` gives it.
        wanted: The frames' numbers, by packet.
        room_of: Gives the bytes that a frame's planes are to fill.
    """
    picture, library = video.picture, _library()
    if library is None or video.codec.pixel_format != picture.pixel_format:
        return False
    form = picture.width, picture.height, library.av_get_pix_fmt(picture.pixel_format.encode())
    ranks, data = video.packets["rank"][run.span.start : run.span.stop], np.frombuffer(run.data, np.uint8)
    # Only the H.264 decoder holds frames back until all that they refer to is there.
    progress = np.array([0, run.span.start > 0 and video.codec.name != "h264"], np.int64)
    with _decoder(video, run) as context, _allocated("av_frame", _FRAME) as frames:
        if not context:
            return False
        with _allocated("av_packet", _PACKET) as packets:
            advance = functools.partial(
                _advance, context, packets, frames, data, table, ranks, progress, form
            )
            for packet, number in sorted(wanted.items(), key=lambda it: it[1]):
                if advance(packet - run.span.start, room := room_of(number)) < 0:
                    return False
                is_full = frames[0]["color_range"] == _FULL_RANGE or picture.pixel_format.startswith("yuvj")
                colours = standard_matrix(frames[0]["colorspace"]), is_full
                if picture.matrix and colours != (picture.matrix, picture.is_full_range):
                    return False
                yield number, room
            return advance(-1, np.empty(0, np.uint8)) == _ENDED


@compiled
def _advance(
    context: int,
    packets: HostArray,
    frames: HostArray,
    data: HostArray,
    table: Ints,
    ranks: HostArray,
    progress: Ints,
    form: tuple[int, int, int],
    awaited: int,
    room: HostArray,
) -> int:
    """Decodes until the frame of the packet `awaited` is in `room`. Packets count from the run's start.

    `progress` has the rows of `table` that have been sent, and whether the next frame must be a key frame.
    """
    packet, frame, address = packets[0], frames[0], frames.ctypes.data
    while True:
        status = _receive(context, address)
        if status == _END_OF_FILE:
            return _ENDED
        if status == _AGAIN and progress[0] <= len(table):
            if progress[0] < len(table):
                number, start, size, is_key, may_skip = table[progress[0]]
                packet["pts"], packet["data"] = number, data[start:].ctypes.data
                packet["size"], packet["flags"] = size, is_key
                _set_option(
                    context, _SKIP_OPTION.ctypes.data, _SKIP_UNREFERENCED if may_skip else _SKIP_NONE, 0
                )
            progress[0] += 1
            if _send(context, packets.ctypes.data if progress[0] <= len(table) else 0) < 0:
                return _IRREGULAR
            continue
        number = frame["pts"]
        if status < 0 or not 0 <= number < len(ranks):
            return _IRREGULAR
        if ranks[number] < max(ranks[0], 0):  # It may refer to what lies before the key frame.
            continue
        is_doubtful = frame["flags"] & _IS_CORRUPT or (progress[1] and not frame["flags"] & _IS_KEY)
        if is_doubtful or frame["decode_error_flags"]:
            return _IRREGULAR
        progress[1] = False
        if number == awaited:
            width, height, pixels = form
            if (frame["width"], frame["height"], frame["format"]) != form:
                return _IRREGULAR
            size = _pack(
                room.ctypes.data, len(room), address, address + _LINE_SIZES, pixels, width, height, 1
            )
            return _IRREGULAR if size < 0 else awaited


@contextlib.contextmanager
def _decoder(video: VideoIndex, run: Run) -> Iterator[int]:
    """The address of a new AVCodecContext, set up as `decoder` sets up PyAV's, or 0."""
    library: Any = _library()
    codec, picture = video.codec, video.picture
    options = {
        "threads": 1,
        "max_pixels": MAX_PIXELS,
        "video_size": f"{picture.width}x{picture.height}",
        "pixel_format": codec.pixel_format,
        "colorspace": codec.colorspace,
        "color_range": codec.color_range,
        "bits_per_coded_sample": codec.coded_bits,
        "has_b_frames": codec.reorder_depth,
    }
    text = ":".join(f"{name}={value}" for name, value in options.items()).encode()
    setup = np.frombuffer(codec.setups[video.packets["setup"][run.span.start]], np.uint8)
    found = ctypes.c_void_p(library.avcodec_find_decoder_by_name(codec.name.encode()))
    context = ctypes.c_void_p(library.avcodec_alloc_context3(found))
    try:
        with _allocated("avcodec_parameters", _PARAMETERS) as parameters:
            address, tag = ctypes.c_void_p(parameters.ctypes.data), codec.tag.encode("latin-1")
            library.avcodec_parameters_from_context(address, context)
            parameters[0] = int.from_bytes(tag, "little"), setup.ctypes.data if len(setup) else 0, len(setup)
            status = library.avcodec_parameters_to_context(context, address)
            parameters["extradata"] = 0  # It is not FFmpeg's to free.
        is_open = (
            status >= 0
            and library.av_set_options_string(context, text, b"=", b":") >= 0
            and library.avcodec_open2(context, found, None) >= 0
        )
        yield (context.value or 0) if is_open else 0
    finally:
        library.avcodec_free_context(ctypes.byref(context))


@contextlib.contextmanager
def _allocated(kind: str, fields: np.dtype[Any]) -> Iterator[HostArray]:
    """One of FFmpeg's structures, as an array of one record."""
    library = _linked()
    if not (address := getattr(library, f"{kind}_alloc")()):
        raise MemoryError
    try:
        yield np.frombuffer(memoryview((ctypes.c_char * fields.itemsize).from_address(address)), fields)
    finally:
        getattr(library, f"{kind}_free")(ctypes.byref(ctypes.c_void_p(address)))


@functools.cache
def _linked() -> ctypes.CDLL:
    pyav()
    names = "avcodec_send_packet", "avcodec_receive_frame", "av_opt_set_int", "av_image_copy_to_buffer"
    library = link("av", "av.codec.context", names)
    allocators = "av_frame_alloc", "av_packet_alloc", "avcodec_parameters_alloc", "avcodec_alloc_context3"
    for name in (*allocators, "avcodec_find_decoder_by_name"):
        getattr(library, name).restype = ctypes.c_void_p
    return library


@functools.cache
def _library() -> ctypes.CDLL | None:
    """None, with a notice, where FFmpeg has moved the fields of a frame."""
    with _allocated("av_frame", _FRAME) as frames:
        if frames[0].item() == _NEW_FRAME:
            return _linked()
    log.warning("Video decodes more slowly with this PyAV's FFmpeg. To mend that, run: pip install 'av<19'")
    return None
