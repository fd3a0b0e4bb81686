"""PNG. One compiled call, without the GIL, takes a file to its unfiltered rows.

Only the chunks that bear on pixels are read, so no other can make a file bad.
"""

import zlib
from typing import Any

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.cpu.formats import pillow, png_chunks
from raydali.cpu.formats.image import (
    UNKNOWN,
    BadImageError,
    Header,
    Pixels,
    needs_all_bits,
    palette_of,
    starts_with,
)
from raydali.cpu.formats.png_chunks import (
    BAD_DATA,
    GREY,
    GREY_ALPHA,
    PALETTE,
    SOUND,
    Frame,
    chunks_of,
    find_palette,
    frame_of,
    inflate,
    joined_data,
    link_libdeflate,
    may_be_turned,
)
from raydali.cpu.formats.png_filters import unfilter
from raydali.fusion.plan import PixelFormat
from raydali.jit import compiled

SIGNATURE = b"\x89PNG\r\n\x1a\n"
DEFLATE_RATIO = 1032
"""The most bytes that one byte of a deflate stream stands for."""

_ADAM7 = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
"""Each interlaced pass's first column and row, and its steps across and down."""
_ORIENTING_KEYWORDS = (png_chunks.EXIF_KEYWORD, png_chunks.PROFILE_KEYWORD, png_chunks.XMP_KEYWORD)
_MAX_KEYWORD_BYTES, _MAX_TEXT_BYTES = 80, 1 << 24
_REASONS = {
    png_chunks.NO_HEADER: "the PNG file's header is damaged or truncated",
    png_chunks.BAD_HEADER: "the PNG file's IHDR chunk is damaged",
    png_chunks.XCODE: "it is a PNG file in Xcode's own variant (`pngcrush` can revert it)",
    png_chunks.NO_PALETTE: "the PNG file is truncated, or its palette is missing",
    png_chunks.BAD_PALETTE: "the PNG file's PLTE chunk is damaged",
    png_chunks.FEW_ROWS: "the PNG file is truncated: its last rows are missing",
    png_chunks.BAD_DATA: "the PNG file's data is damaged",
}


def read_header(file: HostArray) -> Header:
    link_libdeflate()
    fault, header = parse_header(file)
    if fault:
        raise BadImageError(_REASONS[fault])
    return header if header.orientation != UNKNOWN else header._replace(orientation=_orientation(file))


@compiled
def parse_header(file: HostArray) -> tuple[int, Header]:
    """A fault or 0, and the header. Its orientation is `UNKNOWN` where the file has metadata."""
    chunks = chunks_of(file if starts_with(file, SIGNATURE) else file[:0])
    fault, frame = frame_of(file, chunks)
    channels = 3 if frame.colour == PALETTE else frame.samples
    if frame.colour == GREY_ALPHA and frame.depth == 16:  # Pillow has no such mode, and gives RGBA. So do we.
        channels = 4
    least_bytes = frame.height * (1 + bytes_in_row(frame, frame.width)) // DEFLATE_RATIO
    orientation = UNKNOWN if may_be_turned(file, chunks) else 1
    return fault, Header(frame.height, frame.width, channels, least_bytes, orientation, False)


def decode(file: HostArray, wanted: PixelFormat, room: HostArray) -> Pixels:
    link_libdeflate()
    fault, frame, start, stop, rows = _read(file, room.reshape(-1).view(np.uint8))
    if fault == png_chunks.ODD_STREAM:
        fault = _read_leniently(file, frame, rows)
    if fault:
        raise BadImageError(_REASONS[fault])
    values = (
        _interlaced(frame, rows) if frame.is_interlaced else _unpacked(frame, rows, frame.height, frame.width)
    )
    if frame.depth == 16 and frame.colour == GREY_ALPHA:
        values = values[..., [0, 0, 0, 1]]
    if frame.depth == 16 and frame.colour != GREY and not needs_all_bits(wanted):
        return Pixels((values >> 8).astype(np.uint8))  # As in Pillow.
    palette = palette_of(file.data[start:stop]) if frame.colour == PALETTE else None
    return Pixels(values, (1 << frame.depth) - 1, palette)


def _orientation(file: HostArray) -> int:
    texts, metadata = {}, dict[str, Any]()
    for name, start, stop in chunks_of(file).tolist():  # It may follow the pixels.
        content = file.data[start:stop]
        if name == png_chunks.EXIF:
            metadata["exif"] = b"Exif\0\0" + content
        elif name in (png_chunks.TEXT, png_chunks.PACKED_TEXT, png_chunks.UNICODE_TEXT):
            keyword = bytes(content[:_MAX_KEYWORD_BYTES]).partition(b"\0")[0]
            if keyword in _ORIENTING_KEYWORDS:
                texts[keyword.decode()] = name, content[len(keyword) + 1 :]
    for key, (name, content) in texts.items():
        text = _text(name, bytes(content))
        metadata.setdefault(key, text if key == "exif" else text.decode("latin-1"))
    return pillow.orientation_in(metadata)


def _text(name: int, content: bytes) -> bytes:
    """What follows a text chunk's keyword, unpacked."""
    if name == png_chunks.TEXT:
        return content
    text = content[1:] if name == png_chunks.PACKED_TEXT else content[2:].split(b"\0", 2)[-1]
    if name == png_chunks.UNICODE_TEXT and content[:1] == b"\0":
        return text
    try:
        return zlib.decompressobj().decompress(text, _MAX_TEXT_BYTES)
    except zlib.error:  # Damaged metadata does not spoil the pixels.
        return b""


@compiled
def _read(file: HostArray, room: HostArray) -> tuple[int, Frame, int, int, HostArray]:
    """A fault or `SOUND`, the frame, where the palette starts and stops, and every pass's rows end to end."""
    chunks = chunks_of(file)
    (fault, frame), start, stop = frame_of(file, chunks), 0, 0
    if frame.colour == PALETTE:
        fault, start, stop = find_palette(file, chunks)
    if fault:
        return fault, frame, start, stop, room
    lines, size = _extent(frame)
    stream, rows = np.empty(lines + size, np.uint8), room if len(room) == size else np.empty(size, np.uint8)
    fault = inflate(joined_data(file, chunks), stream)
    return fault if fault else _unfilter_passes(frame, stream, rows), frame, start, stop, rows


@compiled
def decode_stored(file: HostArray, channels: int, is_mask: bool, room: HostArray) -> bool:
    """Fills `room` where the file is sound, and stores its pixels as the bytes that are wanted."""
    fault, frame = frame_of(file, chunks_of(file if starts_with(file, SIGNATURE) else file[:0]))
    if fault or frame.depth != 8 or frame.is_interlaced or (frame.colour == PALETTE and not is_mask):
        return False
    is_fit = frame.samples == channels and frame.height * frame.width * channels == len(room)
    return is_fit and _read(file, room)[0] == SOUND


def _read_leniently(file: HostArray, frame: Frame, rows: HostArray) -> int:
    """Unlike libdeflate, zlib takes a stream that runs on, or that lacks only its end."""
    inflater, size = zlib.decompressobj(), sum(_extent(frame))
    stream = inflater.decompress(joined_data(file, chunks_of(file)).data, 2 * size)
    if len(stream) > size and not inflater.eof:  # No checksum has vouched for it.
        return BAD_DATA
    if len(stream) < size:
        return png_chunks.FEW_ROWS
    return _unfilter_passes(frame, np.frombuffer(stream, np.uint8, size).copy(), rows)


@compiled
def _passes(frame: Frame) -> Ints:
    """For each pass that has pixels, its place as in `_ADAM7`, its rows, its columns and a row's bytes."""
    passes, count = np.empty((len(_ADAM7), 7), np.int64), 0
    for number in range(len(_ADAM7) if frame.is_interlaced else 1):
        left, top, across, down = _ADAM7[number] if frame.is_interlaced else (0, 0, 1, 1)
        height, width = len(range(top, frame.height, down)), len(range(left, frame.width, across))
        if height and width:
            passes[count] = left, top, across, down, height, width, bytes_in_row(frame, width)
            count += 1
    return passes[:count]


@compiled
def bytes_in_row(frame: Frame, width: int) -> int:
    return (width * frame.samples * frame.depth + 7) // 8


@compiled
def _extent(frame: Frame) -> tuple[int, int]:
    """How many rows all passes have, and how many bytes. The stream has one more byte for each row."""
    lines = size = 0
    for _, _, _, _, height, _, row_bytes in _passes(frame):
        lines, size = lines + height, size + height * row_bytes
    return lines, size


@compiled
def _unfilter_passes(frame: Frame, stream: HostArray, rows: HostArray) -> int:
    step = max(frame.samples * frame.depth // 8, 1)
    for _, _, _, _, height, _, row_bytes in _passes(frame):
        size = height * row_bytes
        lines = stream[: height + size].reshape(height, 1 + row_bytes)
        if not unfilter(lines, step, rows[:size].reshape(height, row_bytes)):
            return BAD_DATA
        stream, rows = stream[height + size :], rows[size:]
    return SOUND


def _interlaced(frame: Frame, rows: HostArray) -> HostArray:
    values = np.empty(
        (frame.height, frame.width, frame.samples), np.uint16 if frame.depth == 16 else np.uint8
    )
    for left, top, across, down, height, width, row_bytes in _passes(frame).tolist():
        own, rows = np.split(rows, [height * row_bytes])
        values[top::down, left::across] = _unpacked(frame, own, height, width)
    return values


def _unpacked(frame: Frame, rows: HostArray, height: int, width: int) -> HostArray:
    if frame.depth == 16:
        rows = rows.view(">u2").astype(np.uint16)
    elif frame.depth < 8:
        shifts = np.arange(8 - frame.depth, -1, -frame.depth, dtype=np.int8).view(np.uint8)
        rows = (rows[:, None] >> shifts & np.uint8((1 << frame.depth) - 1)).reshape(height, -1)[:, :width]
    return rows.reshape(height, width, frame.samples)
