"""Tells from a file's structure what the decoders pass over in silence: a cut, or a length left unwritten."""

import math
import re
import struct
import zlib
from typing import Literal, NamedTuple

from raydali.batch import HostArray

_UNWRITTEN = 0x7F000000
"""Programs that write to a pipe cannot go back, and leave a size from here up in the header."""
_LONGEST_OGG_PAGE, _OGG_HEADER, _LAST_PAGE = 65307, 27, 4
_REVERSED_BITS = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_ID3V1_BYTES, _MOST_PADDING = 128, 1 << 14
_ASF, _ASF_PROPERTIES = b"\x30\x26\xb2\x75", b"\xa1\xdc\xab\x8c\x47\xa9\xcf\x11"
_LONGEST_HEADER = 1 << 16
_MPEG_IN_WAV = (b"P\0", b"U\0")
_SIGNATURE = re.compile(
    rb"(RIFF|RIFX|RF64)....WAVE|FORM....AIF[FC]|fLaC|OggS|ID3|\xff[\xe2-\xe7\xf0-\xfd]|....ftypM4[AB] "
    rb"|NIST_1A|caff|\.snd|riff",
    re.DOTALL,
)


class BadSoundError(Exception):
    """A file cannot be decoded. The message is a clause, such as "it is empty"."""


class Container(NamedTuple):
    """How to decode a file.

    Attributes:
        suits_libsndfile: False where that library would give only a part of it, or knows no such format.
        start: Where it starts, after any ID3 tags.
        mend: Where its header claims that it holds nothing although it does, and what to write there.
    """

    suits_libsndfile: bool
    start: int = 0
    mend: tuple[int, bytes] | None = None


def is_sound(head: bytes) -> bool:
    """Whether a file that starts so is in one of the usual formats for sound alone."""
    return _SIGNATURE.match(head) is not None


def examine(file: HostArray) -> Container:
    """Raises BadSoundError if the file is empty, or its structure shows that it was cut short."""
    if not len(file):
        raise BadSoundError("it is empty")
    start = 0
    while (head := _bytes(file, start, 64)).startswith(b"ID3") and len(head) >= 10:
        size = sum((byte & 0x7F) << 7 * place for place, byte in enumerate(reversed(head[6:10])))
        start += size + (20 if head[5] & 0x10 else 10)
        padding = _bytes(file, start, _MOST_PADDING)  # Some taggers leave it out of the size.
        start += len(padding) - len(padding.lstrip(b"\0"))
    _require(start, len(file))
    body = file[start:]
    if head[:4] in (b"RIFF", b"RIFX", b"RF64", b"FORM") and head[8:12] in (b"WAVE", b"AIFF", b"AIFC"):
        return Container(head[20:22] not in _MPEG_IN_WAV, start, _examine_chunks(body, head))
    if head.startswith(b"OggS"):
        is_one = _is_one_whole_stream(body)
        _examine_ogg_headers(body)
        return Container(is_one and b"\x7fFLAC" not in head, start)
    if head.startswith(b"\xff"):
        return Container(_states_its_length(head, len(body)), start)
    if head.startswith(b"caff"):
        return Container(_examine_caf(body), start)
    _require(_stated_size(body, head), len(body))
    return Container(is_sound(head) and head[4:8] != b"ftyp", start)


def _examine_chunks(file: HostArray, head: bytes) -> tuple[int, bytes] | None:
    order: Literal["little", "big"] = "big" if head[:4] in (b"RIFX", b"FORM") else "little"
    at = 12
    while (chunk := _bytes(file, at, 12))[:4] not in (b"data", b"SSND"):
        if not chunk[:4].isascii() or len(chunk) < 12 or not any(chunk[:4]):
            return None  # libsndfile finds its way past odd padding, or says what is wrong.
        at += 8 + (int.from_bytes(chunk[4:8], order) + 1) // 2 * 2
    size = int.from_bytes(chunk[4:8], order)
    if head.startswith(b"RF64"):
        _require(at + 8 + int.from_bytes(head[28:36], order), len(file))
        return None if any(head[20:36]) else (28, (len(file) - at - 8).to_bytes(8, order))
    if size < _UNWRITTEN and size not in (len(file), len(file) - 8):  # Some count the header too.
        _require(at + 8 + size, len(file))
    is_closed = int.from_bytes(head[4:8], order) + 8 == len(file) and chunk[8:].strip().isalnum()
    return (at + 4, b"\xff" * 4) if size == 0 and not is_closed else None


def _is_one_whole_stream(file: HostArray) -> bool:
    """Of streams that follow each other, or run side by side, libsndfile reads only the first."""
    tail = file[-_LONGEST_OGG_PAGE - _ID3V1_BYTES :].tobytes()
    page = tail[max(tail.rfind(b"OggS\0"), 0) :]
    is_page = page.startswith(b"OggS\0") and len(page) >= _OGG_HEADER
    lacing = page[_OGG_HEADER : _OGG_HEADER + page[_OGG_HEADER - 1]] if is_page else b""
    spare = len(page) - _OGG_HEADER - page[_OGG_HEADER - 1] - sum(lacing) if is_page else -1
    if spare < 0 or (spare and not page[5] & _LAST_PAGE):
        raise BadSoundError("the Ogg file is truncated")
    return page[14:18] == _bytes(file, 14, 4)


def _examine_ogg_headers(file: HostArray) -> None:
    """Checks the pages up to the first with sound. libsndfile leaks memory when it fails among them."""
    at, has_sound = 0, False
    while not has_sound and at < len(file):
        head = _bytes(file, at, _OGG_HEADER + 255).ljust(_OGG_HEADER)
        lacing = head[_OGG_HEADER : _OGG_HEADER + head[_OGG_HEADER - 1]]
        page = _bytes(file, at, _OGG_HEADER + len(lacing) + sum(lacing))
        # Ogg's checksum is zlib's with the bits in the other order, and nothing inverted.
        blank = (page[:22] + bytes(4) + page[26:]).translate(_REVERSED_BITS)
        checksum = (zlib.crc32(blank, 0xFFFFFFFF) ^ 0xFFFFFFFF).to_bytes(4, "big").translate(_REVERSED_BITS)
        if checksum != page[22:26]:
            raise BadSoundError("its Ogg header is damaged")
        at, has_sound = at + len(page), int.from_bytes(page[6:14], "little", signed=True) > 0


def _states_its_length(head: bytes, size: int) -> bool:
    """libsndfile stops at an MP3's stated length, or else at a guess, which a variable bit rate foils."""
    if not (xing := re.search(rb"(?:Xing|Info)\0\0\0[\x03\x07\x0b\x0f]....(....)", head, re.DOTALL)):
        return False
    stated = int.from_bytes(xing[1], "big")
    if size < stated * 0.99:  # Some encoders count a tag. A smaller loss shows in the decoded length.
        _require(stated, size)
    return size <= stated + _ID3V1_BYTES


def _examine_caf(file: HostArray) -> bool:
    """Whether it states its size. Written to a pipe it has -1 there, which libsndfile refuses."""
    at, chunk = 8, b""
    while not chunk.startswith(b"data"):
        chunk = _bytes(file, at, 12)
        if (size := int.from_bytes(chunk[4:], "big", signed=True)) < 0:
            return False
        at += 12 + size
        _require(at, len(file))
    return True


def _stated_size(file: HostArray, head: bytes) -> int:
    """The bytes that its header says it has at least, or 0."""
    if head.startswith(b"NIST_1A"):
        return _size_of_sphere(_bytes(file, 0, 1024))
    if head[4:8] == b"ftyp":
        return _size_of_mp4(file)
    if head.startswith(b"\x1a\x45\xdf\xa3") and (at := head.find(b"\x18\x53\x80\x67") + 4) > 3:  # Matroska
        width = 9 - _bytes(file, at, 1).ljust(1, b"\xff")[0].bit_length()
        unknown = (1 << 7 * width) - 1
        size = int.from_bytes(_bytes(file, at, width), "big") & unknown
        return 0 if size == unknown else at + width + size
    size = 0
    if head.startswith(b"RIFF"):
        size = 8 + int.from_bytes(head[4:8], "little")
    elif head.startswith(b"riff"):  # Wave64
        size = int.from_bytes(head[16:24], "little")
    elif head.startswith(b".snd"):
        size = int.from_bytes(head[4:8], "big") + int.from_bytes(head[8:12], "big")
    elif head.startswith(_ASF):
        properties = _bytes(file, 0, _LONGEST_HEADER).partition(_ASF_PROPERTIES)[2]
        size = int.from_bytes(properties[32:40], "little")
    elif head.startswith(b"FLV"):
        number = _bytes(file, 0, _LONGEST_HEADER).partition(b"\0\x08filesize\0")[2][:8]
        size = struct.unpack(">d", number.ljust(8, b"\0"))[0]
    return int(size) if 0 < size < _UNWRITTEN else 0


def _size_of_sphere(header: bytes) -> int:
    sizes = re.findall(rb"\n(?:sample_count|sample_n_bytes|channel_count) -i (\d+)", header)
    is_plain = len(sizes) == 3 and b"embedded" not in header  # That would name a compression.
    return len(header) + math.prod(map(int, sizes)) if is_plain else 0


def _size_of_mp4(file: HostArray) -> int:
    at = end = 0
    while (box := _bytes(file, at, 16))[4:8].isalnum():
        size = int.from_bytes(box[8:] if box[:4] == b"\0\0\0\1" else box[:4], "big")
        if size < 8:
            break
        at += size
        if box[4:8] in (b"moov", b"moof", b"mdat"):  # Phones append data of their own.
            end = at
    return end


def _require(stated: int, size: int) -> None:
    if stated > size:
        raise BadSoundError(f"it is truncated: {size:,} of its {stated:,} bytes are there")


def _bytes(file: HostArray, start: int, size: int) -> bytes:
    return file[start : start + size].tobytes()
