"""PNG. With libdeflate a photograph takes about half of Pillow's time, and hardly any of it holds the GIL.

Only the chunks that bear on pixels are read, so no other can make a file bad.
"""

import struct
import zlib
from collections.abc import Iterator
from typing import Any, NamedTuple

import deflate
import numpy as np

from raydali.batch import HostArray
from raydali.cpu.formats import pillow
from raydali.cpu.formats.image import BadImageError, Header, Pixels, needs_all_bits, palette_of
from raydali.fusion.plan import PixelFormat
from raydali.jit import borrowing, compiled

DEFLATE_RATIO = 1032
"""The most bytes that one byte of a deflate stream stands for."""

_FIRST_CHUNK, _FRAME_BYTES = 8, 12
_GREY, _RGB, _PALETTE, _GREY_ALPHA, _RGBA = 0, 2, 3, 4, 6
_SAMPLES = {_GREY: 1, _RGB: 3, _PALETTE: 1, _GREY_ALPHA: 2, _RGBA: 4}
_DEPTHS = {_GREY: (1, 2, 4, 8, 16), _PALETTE: (1, 2, 4, 8)} | dict.fromkeys(
    (_RGB, _GREY_ALPHA, _RGBA), (8, 16)
)
_NONE, _SUB, _UP, _AVERAGE, _PAETH = range(5)
_ADAM7 = ((0, 0, 8, 8), (4, 0, 8, 8), (0, 4, 4, 8), (2, 0, 4, 4), (0, 2, 2, 4), (1, 0, 2, 2), (0, 1, 1, 2))
"""Each interlaced pass's first column and row, and its steps across and down."""
_ORIENTING_KEYWORDS = (b"exif", b"Raw profile type exif", b"XML:com.adobe.xmp")
_MAX_KEYWORD_BYTES, _MAX_TEXT_BYTES = 80, 1 << 24


class _Frame(NamedTuple):
    """The IHDR chunk."""

    width: int
    height: int
    depth: int
    colour: int
    is_interlaced: int

    @property
    def channels(self) -> int:
        """Pillow has no 16-bit grey with alpha, and gives RGBA for it. So do we."""
        if self.colour == _GREY_ALPHA and self.depth == 16:
            return 4
        return 3 if self.colour == _PALETTE else _SAMPLES[self.colour]

    def line_bytes(self, columns: int) -> int:
        """With the byte that names the line's filter."""
        return 1 + (columns * _SAMPLES[self.colour] * self.depth + 7) // 8


def read_header(file: HostArray) -> Header:
    frame, texts, metadata = _frame(file.data), {}, dict[str, Any]()
    for name, content, _ in _chunks(file.data):  # The orientation may follow the pixels.
        if name == b"eXIf":
            metadata["exif"] = b"Exif\0\0" + content
        elif name in (b"tEXt", b"zTXt", b"iTXt"):
            keyword = bytes(content[:_MAX_KEYWORD_BYTES]).partition(b"\0")[0]
            if keyword in _ORIENTING_KEYWORDS:
                texts[keyword.decode()] = name, content[len(keyword) + 1 :]
    for key, (name, content) in texts.items():
        text = _text(name, bytes(content))
        metadata.setdefault(key, text if key == "exif" else text.decode("latin-1"))
    least_bytes = frame.height * frame.line_bytes(frame.width) // DEFLATE_RATIO
    return Header(frame.height, frame.width, frame.channels, least_bytes, pillow.orientation_in(metadata))


def decode(file: HostArray, wanted: PixelFormat) -> Pixels:
    frame, parts, palette = _frame(file.data), [], None
    for name, content, checksum in _chunks(file.data):
        if name == b"IDAT":
            parts.append(content)  # The stream's own checksum vouches for these.
        elif name == b"PLTE" and frame.colour == _PALETTE:
            _check(name, content, checksum)
            palette = palette_of(content)
    if frame.colour == _PALETTE and palette is None:
        raise BadImageError("the PNG file is truncated, or its palette is missing")
    values = _samples(frame, b"".join(parts))
    if frame.colour == _GREY_ALPHA and frame.channels == 4:
        values = values[..., [0, 0, 0, 1]]
    if frame.depth == 16 and frame.colour != _GREY and not needs_all_bits(wanted):
        return Pixels((values >> 8).astype(np.uint8))  # As in Pillow.
    return Pixels(values, (1 << frame.depth) - 1, palette)


def _chunks(file: memoryview) -> Iterator[tuple[bytes, memoryview, memoryview]]:
    """Each chunk's name, content and checksum."""
    at = _FIRST_CHUNK
    while at + _FRAME_BYTES <= len(file):
        size, name = struct.unpack_from(">I4s", file, at)
        if name == b"IEND":
            return
        end = at + _FRAME_BYTES + size
        yield name, file[at + 8 : end - 4], file[end - 4 : end]
        at = end


def _check(name: bytes, content: memoryview, checksum: memoryview) -> None:
    if zlib.crc32(content, zlib.crc32(name)).to_bytes(4, "big") != checksum:
        raise BadImageError(f"the PNG file's {name.decode()} chunk is damaged")


def _frame(file: memoryview) -> _Frame:
    for name, content, checksum in _chunks(file):
        if name == b"CgBI":
            raise BadImageError("it is a PNG file in Xcode's own variant (`pngcrush` can revert it)")
        if name == b"IHDR":
            _check(name, content, checksum)
            frame = _Frame(*struct.unpack_from(">IIBB2xB", content))
            if frame.depth in _DEPTHS.get(frame.colour, ()):
                return frame
    raise BadImageError("the PNG file's header is damaged or truncated")


def _text(name: bytes, content: bytes) -> bytes:
    """What follows a text chunk's keyword, unpacked."""
    if name == b"tEXt":
        return content
    text = content[1:] if name == b"zTXt" else content[2:].split(b"\0", 2)[-1]
    if name == b"iTXt" and content[:1] == b"\0":
        return text
    try:
        return zlib.decompressobj().decompress(text, _MAX_TEXT_BYTES)
    except zlib.error:  # Damaged metadata does not spoil the pixels.
        return b""


def _samples(frame: _Frame, compressed: bytes) -> HostArray:
    passes = []
    for left, top, across, down in _ADAM7 if frame.is_interlaced else ((0, 0, 1, 1),):
        rows, columns = len(range(top, frame.height, down)), len(range(left, frame.width, across))
        if rows and columns:
            passes.append((np.s_[top::down, left::across], rows, columns))
    stream = _inflate(compressed, sum(rows * frame.line_bytes(columns) for _, rows, columns in passes))
    if not frame.is_interlaced:
        return _read_pass(frame, stream, frame.width)
    shape = frame.height, frame.width, _SAMPLES[frame.colour]
    values = np.empty(shape, np.uint16 if frame.depth == 16 else np.uint8)
    for places, rows, columns in passes:
        lines, stream = np.split(stream, [rows * frame.line_bytes(columns)])
        values[places] = _read_pass(frame, lines, columns)
    return values


def _inflate(compressed: bytes, size: int) -> HostArray:
    try:
        stream: bytes | bytearray = deflate.zlib_decompress(compressed, size)
    except deflate.DeflateError:  # zlib also takes a stream that runs on, or that lacks only its end.
        inflater = zlib.decompressobj()
        stream = inflater.decompress(compressed, 2 * size)
        if len(stream) > size and not inflater.eof:  # No checksum has vouched for it.
            raise BadImageError("the PNG file's data is damaged") from None
    if len(stream) < size:
        raise BadImageError("the PNG file is truncated: its last rows are missing")
    return np.frombuffer(stream, np.uint8, size)


def _read_pass(frame: _Frame, stream: HostArray, columns: int) -> HostArray:
    lines, samples = stream.reshape(-1, frame.line_bytes(columns)), _SAMPLES[frame.colour]
    rows = np.empty((len(lines), lines.shape[1] - 1), np.uint8)
    if not _unfilter(lines, max(samples * frame.depth // 8, 1), rows):
        raise BadImageError("the PNG file's data is damaged")
    if frame.depth == 16:
        rows = rows.view(">u2").astype(np.uint16)
    elif frame.depth < 8:
        shifts = np.arange(8 - frame.depth, -1, -frame.depth, dtype=np.int8).view(np.uint8)
        rows = (rows[..., None] >> shifts & np.uint8((1 << frame.depth) - 1)).reshape(len(rows), -1)
    return rows[:, : columns * samples].reshape(len(rows), columns, samples)


@compiled
def _unfilter(lines: HostArray, step: int, rows: HostArray) -> bool:
    """Undoes the filter that each line's first byte names. Returns whether all of them exist.

    `step` is the bytes in a pixel, or 1 where it has fewer.
    """
    above = np.zeros(rows.shape[1], np.uint8)
    for number, row in enumerate(rows):
        kind, stored = lines[number, 0], lines[number, 1:]
        if kind > _PAETH:
            return False
        for at in range(step):
            row[at] = stored[at] + _predict(kind, 0, above[at], 0)
        # Shifted views keep every index positive, which spares a check for wrapping around.
        rest, stored, up = row[step:], stored[step:], above[step:]
        for at in range(len(rest)):
            rest[at] = stored[at] + _predict(kind, row[at], up[at], above[at])
        above = row
    return True


@borrowing
def _predict(kind: int, left: Any, up: Any, corner: Any) -> Any:
    left, up, corner = np.int64(left), np.int64(up), np.int64(corner)
    if kind == _PAETH:
        from_left, from_up, from_corner = abs(up - corner), abs(left - corner), abs(left + up - 2 * corner)
        other = up if from_up <= from_corner else corner
        return left if from_left <= min(from_up, from_corner) else other
    return left if kind == _SUB else up if kind == _UP else (left + up) >> 1 if kind == _AVERAGE else 0
