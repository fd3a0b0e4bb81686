"""WebP. Its header is read here, since libwebp takes memory for the pixels as it opens a file."""

import struct
from collections.abc import Iterator

from raydali.batch import HostArray
from raydali.cpu.formats import pillow
from raydali.cpu.formats.image import BadImageError, Header, Pixels, least_bytes_of_blank
from raydali.fusion.plan import PixelFormat

_FIRST_CHUNK, _FRAME_HEADER_BYTES = 12, 16
_HAS_XMP, _HAS_EXIF, _HAS_ALPHA = 4, 8, 16


def read_header(file: HostArray) -> Header:
    (size,) = struct.unpack_from("<4xI", file.data)
    chunks = dict(_chunks(file.data[_FIRST_CHUNK : 8 + size]))
    if b"VP8X" in chunks:
        flags, across, down = struct.unpack_from("B3x3s3s", chunks[b"VP8X"])
        height, width = int.from_bytes(down, "little") + 1, int.from_bytes(across, "little") + 1
    elif b"VP8L" in chunks:
        (bits,) = struct.unpack_from("<xI", chunks[b"VP8L"])
        flags, height, width = 0, (bits >> 14 & 0x3FFF) + 1, (bits & 0x3FFF) + 1
    elif b"VP8 " in chunks:
        across, down = struct.unpack_from("<6xHH", chunks[b"VP8 "])
        flags, height, width = 0, down & 0x3FFF, across & 0x3FFF
    else:
        raise BadImageError("the WebP file's header is damaged or truncated")
    has_alpha = flags & _HAS_ALPHA or b"ALPH" in chunks
    if b"VP8L" in chunks:  # A lossless image has a flag of its own, which libwebp prefers.
        has_alpha = chunks[b"VP8L"][4] & _HAS_ALPHA
    metadata = {
        key: bytes(chunks[name])
        for key, name, flag in (("exif", b"EXIF", _HAS_EXIF), ("xmp", b"XMP ", _HAS_XMP))
        if flags & flag and name in chunks
    }
    frame = dict(_chunks(chunks[b"ANMF"][_FRAME_HEADER_BYTES:])) if b"ANMF" in chunks else chunks
    least_bytes, orientation = least_bytes_of_blank(height * width), pillow.orientation_in(metadata)
    return Header(height, width, 4 if has_alpha else 3, least_bytes, orientation, b"VP8 " in frame)


def decode(file: HostArray, wanted: PixelFormat) -> Pixels:
    with pillow.open_image(file, "WebP") as image:
        return pillow.load(image)


def _chunks(data: memoryview) -> Iterator[tuple[bytes, memoryview]]:
    """The first chunk of each name, and its content."""
    at, seen = 0, set()
    while at + 8 <= len(data):
        name, size = struct.unpack_from("<4sI", data, at)
        if name not in seen:
            seen.add(name)
            yield name, data[at + 8 : at + 8 + size]
        at += 8 + size + size % 2
