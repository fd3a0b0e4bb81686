"""Reads the chunks of a PNG file, in compiled code. Any bytes are safe to pass, after `link_libdeflate`."""

from typing import NamedTuple

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.cpu.formats.image import starts_with
from raydali.cpu.formats.libraries import link
from raydali.cpu.integers import integer_at
from raydali.jit import c_function, compiled

GREY, RGB, PALETTE, GREY_ALPHA, RGBA = 0, 2, 3, 4, 6
EXIF, TEXT, PACKED_TEXT, UNICODE_TEXT, _IHDR, _PLTE, IDAT, _IEND, _CGBI = (
    int.from_bytes(name, "big") for name in b"eXIf tEXt zTXt iTXt IHDR PLTE IDAT IEND CgBI".split()
)
EXIF_KEYWORD, PROFILE_KEYWORD, XMP_KEYWORD = b"exif", b"Raw profile type exif", b"XML:com.adobe.xmp"
SOUND, NO_HEADER, BAD_HEADER, XCODE, NO_PALETTE, BAD_PALETTE, ODD_STREAM, FEW_ROWS, BAD_DATA = range(9)
"""What may be wrong with a file."""

_FIRST_CHUNK, _FRAME_BYTES, _HEADER_BYTES = 8, 12, 13
_SAMPLES = (1, 0, 3, 1, 2, 0, 4)  # By colour type.

_crc32 = c_function("libdeflate_crc32", "uint32(uint32, intp, intp)")
_new_inflater = c_function("libdeflate_alloc_decompressor", "intp()")
_free_inflater = c_function("libdeflate_free_decompressor", "void(intp)")
_inflate = c_function("libdeflate_zlib_decompress", "int32(intp, intp, intp, intp, intp, intp)")
_LIBDEFLATE = (
    "libdeflate_crc32",
    "libdeflate_alloc_decompressor",
    "libdeflate_free_decompressor",
    "libdeflate_zlib_decompress",
)


class Frame(NamedTuple):
    """The IHDR chunk, and the samples in a pixel of its colour type."""

    width: int
    height: int
    depth: int
    colour: int
    samples: int
    is_interlaced: bool


def link_libdeflate() -> None:
    link("deflate", "deflate._deflate", _LIBDEFLATE)


@compiled
def chunks_of(file: HostArray) -> Ints:
    """Each chunk's name, and where its content starts and stops. The last may stop past the file's end."""
    rows, at = [(0, 0, 0)][:0], _FIRST_CHUNK
    while at + _FRAME_BYTES <= len(file) and integer_at(file, at + 4, 4, False) != _IEND:
        stop = at + 8 + integer_at(file, at, 4, False)
        rows.append((integer_at(file, at + 4, 4, False), at + 8, stop))
        at = stop + 4
    table = np.empty((len(rows), 3), np.int64)
    for number, row in enumerate(rows):
        table[number] = row
    return table


@compiled
def frame_of(file: HostArray, chunks: Ints) -> tuple[int, Frame]:
    """A fault or `SOUND`, and the frame."""
    none = Frame(0, 0, 0, 0, 0, False)
    for name, start, stop in chunks:
        if name == _CGBI:
            return XCODE, none
        if name != _IHDR:
            continue
        if not _is_intact(file, start, stop) or stop - start < _HEADER_BYTES:
            return BAD_HEADER, none
        depth, colour = integer_at(file, start + 8, 1, False), integer_at(file, start + 9, 1, False)
        samples = _SAMPLES[colour] if colour <= RGBA else 0
        is_allowed = (
            depth == 8 or (depth == 16 and colour != PALETTE) or (depth in (1, 2, 4) and samples == 1)
        )
        if samples and is_allowed:
            width, height = integer_at(file, start, 4, False), integer_at(file, start + 4, 4, False)
            return SOUND, Frame(width, height, depth, colour, samples, file[start + 12] != 0)
    return NO_HEADER, none


@compiled
def may_be_turned(file: HostArray, chunks: Ints) -> bool:
    """Whether a chunk could hold an orientation."""
    for name, start, stop in chunks:
        if name == EXIF:
            return True
        if name in (TEXT, PACKED_TEXT, UNICODE_TEXT):
            text = file[start:stop]
            if (
                starts_with(text, EXIF_KEYWORD)
                or starts_with(text, PROFILE_KEYWORD)
                or starts_with(text, XMP_KEYWORD)
            ):
                return True
    return False


@compiled
def find_palette(file: HostArray, chunks: Ints) -> tuple[int, int, int]:
    """A fault or `SOUND`, and where the last palette starts and stops."""
    found = NO_PALETTE, 0, 0
    for name, start, stop in chunks:
        if name == _PLTE:
            if not _is_intact(file, start, stop):
                return BAD_PALETTE, 0, 0
            found = SOUND, start, stop
    return found


@compiled
def joined_data(file: HostArray, chunks: Ints) -> HostArray:
    """The zlib stream. Its own checksum vouches for these chunks."""
    joined, size = np.empty(len(file), np.uint8), 0
    for name, start, stop in chunks:
        if name == IDAT:
            part, place = file[start:stop], joined[size:]
            for at in range(len(part)):  # Numba's assignment to a slice is several times slower.
                place[at] = part[at]
            size += len(part)
    return joined[:size]


@compiled
def inflate(data: HostArray, stream: HostArray) -> int:
    """Fills `stream`. Returns a fault or `SOUND`."""
    inflater, size = _new_inflater(), np.zeros(1, np.intp)
    if not inflater:
        raise MemoryError
    failure = _inflate(
        inflater, data.ctypes.data, len(data), stream.ctypes.data, len(stream), size.ctypes.data
    )
    _free_inflater(inflater)
    return ODD_STREAM if failure else FEW_ROWS if size[0] < len(stream) else SOUND


@compiled
def _is_intact(file: HostArray, start: int, stop: int) -> bool:
    if stop + 4 > len(file):
        return False
    return bool(
        _crc32(0, file[start - 4 :].ctypes.data, 4 + stop - start) == integer_at(file, stop, 4, False)
    )
