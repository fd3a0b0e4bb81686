"""Lists the members of a tar archive: ustar, GNU and pax.

The standard library's tarfile is several times slower, and takes a damaged header for the archive's end.
"""

import re
import zlib
from collections.abc import Iterator
from typing import BinaryIO, NamedTuple

from raydali.sources.storage.containers import read_at
from raydali.sources.storage.faults import FormatError, require_readable_size, wrong_format
from raydali.sources.storage.transfers import MAX_RECORD_BYTES

BLOCK = 512
_ZEROS = bytes(BLOCK)
_MAX_EXTENDED_BYTES = 1 << 20
_REGULAR, _HARD_LINK, _FOLDER = (b"0", b"\0", b"7"), b"1", b"5"
_PAX, _PAX_GLOBAL, _LONG_NAME, _LONG_LINK = b"x", b"g", b"L", b"K"
_PAX_RECORD = re.compile(rb"([0-9]{1,9}) ([^=]*)=")


class Member(NamedTuple):
    """A file in an archive. `start` is -1 for one whose bytes are not there, such as a symbolic link."""

    name: bytes
    start: int
    size: int


def members(file: BinaryIO, size: int, at: int = 0) -> Iterator[Member]:
    """Everything but folders from the header at `at` on, through any archives that were appended."""
    seen: dict[bytes, Member] = {}
    extended: dict[bytes, bytes] = {}
    name, has_ended = b"", False
    while at + BLOCK <= size:
        header = read_at(file, at, BLOCK)
        has_ended = header == _ZEROS
        if has_ended:
            at += BLOCK
            continue
        length = size_in(header)
        if length is None:
            if not at:
                raise wrong_format(header, "a tar archive")
            raise FormatError(f"the header at byte {at:,}{_after(name)} is damaged")
        kind, start = header[156:157], at + BLOCK
        if kind in (_PAX, _PAX_GLOBAL, _LONG_NAME, _LONG_LINK):
            if length > _MAX_EXTENDED_BYTES:
                raise FormatError(f"the header at byte {at:,}{_after(name)} is damaged")
            extended.update(_extension(kind, read_at(file, start, length)))
        else:
            name = extended.get(b"path") or _name_in(header)
            if extended.get(b"size", b"").isdigit():
                length = int(extended[b"size"][:20])
            if kind == _HARD_LINK:
                target = seen.get(extended.get(b"linkpath") or header[157:257].partition(b"\0")[0])
                length = 0
                yield Member(name, -1, 0) if target is None else target._replace(name=name)
            elif kind in _REGULAR and b"GNU.sparse.name" not in extended:
                if length > min(size - start, MAX_RECORD_BYTES):
                    require_readable_size(f"the member {shown(name)}", length)
                    raise FormatError(f"it is truncated in the member {shown(name)}, at {size:,} bytes")
                seen[name] = Member(name, start, length)
                yield seen[name]
            elif kind != _FOLDER:
                yield Member(extended.get(b"GNU.sparse.name", name), -1, 0)
            extended = {}
        at = start + padded(length)
    if not at:
        raise wrong_format(read_at(file, 0, BLOCK), "a tar archive")
    if not has_ended:
        raise FormatError(f"it is truncated{_after(name)}: its end marker is missing")


def padded(size: int) -> int:
    return -(-size // BLOCK) * BLOCK


def shown(name: bytes) -> str:
    return repr(name.decode(errors="replace"))


def size_in(header: bytes) -> int | None:
    """The size that a header gives, or None if it is no header."""
    try:
        if int(header[148:156].strip(b" \0"), 8) != _sum(header) - sum(header[148:156]) + 8 * ord(" "):
            return None
        if header[124] == 0x80:
            return int.from_bytes(header[125:136], "big")
        size = int(header[124:136].strip(b" \0") or b"0", 8)
    except ValueError:
        return None
    return size if size >= 0 else None


def _sum(header: bytes) -> int:
    """Adler-32's low half is the sum of up to 256 bytes, and comes many times sooner than `sum`'s."""
    return (zlib.adler32(header[:256], 0) & 0xFFFF) + (zlib.adler32(header[256:], 0) & 0xFFFF)


def _after(name: bytes) -> str:
    return f" after the member {shown(name)}" if name else ""


def _name_in(header: bytes) -> bytes:
    name = header[:100].partition(b"\0")[0]
    if header[345] and header[257:263] == b"ustar\0":
        return header[345:500].partition(b"\0")[0] + b"/" + name
    return name


def _extension(kind: bytes, data: bytes) -> Iterator[tuple[bytes, bytes]]:
    if kind in (_LONG_NAME, _LONG_LINK):
        yield b"path" if kind == _LONG_NAME else b"linkpath", data.partition(b"\0")[0]
    at = 0
    while kind == _PAX and (record := _PAX_RECORD.match(data, at)) and int(record[1]):
        at += int(record[1])
        yield record[2], data[record.end() : at - 1].partition(b"\0")[0]
