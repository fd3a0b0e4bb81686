"""Recognises and unpacks files that are compressed as a whole."""

import bz2
import gzip
import lzma
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import BinaryIO

from raydali.sources.storage.cache import require_room
from raydali.sources.storage.faults import FormatError, is_tfrecord
from raydali.sources.storage.locations import Location
from raydali.sources.storage.ranges import open_through

_CHUNK_BYTES = 1 << 20
_COMPRESSIONS = {
    "gzip": rb"\x1f\x8b\x08",
    "bzip2": rb"BZh[1-9]1AY&SY",
    "xz": rb"\xfd7zXZ\x00",
    "zlib": rb"\x78[\x01\x5e\x9c\xda]",
}


def compression_of(head: bytes) -> str | None:
    found = next((name for name, start in _COMPRESSIONS.items() if re.match(start, head)), None)
    # A record's length or a member's name can look like any signature.
    return None if found is None or is_tfrecord(head) or head[257:262] == b"ustar" else found


def decompressed(location: Location) -> Iterator[bytes]:
    """A compressed file's content, in pieces of bounded size."""
    compression = None
    try:
        with open_through(location) as file:
            compression = compression_of(file.read(512))
            file.seek(0)
            if compression == "zlib":
                yield from _inflated(file)
                return
            opener = {"bzip2": bz2.open, "xz": lzma.open}.get(compression or "", gzip.open)
            with opener(file, "rb") as content:  # type: ignore[operator]
                yield from iter(lambda: content.read(_CHUNK_BYTES), b"")
    except EOFError:
        raise FormatError(f"its {compression} stream is truncated").naming(location.path) from None
    except (OSError, zlib.error, lzma.LZMAError) as error:
        raise FormatError(f"its {compression} stream is damaged ({error})").naming(location.path) from None


def _inflated(file: BinaryIO) -> Iterator[bytes]:
    stream = zlib.decompressobj()
    while not stream.eof:
        data = stream.unconsumed_tail or file.read(_CHUNK_BYTES)
        piece = stream.decompress(data, _CHUNK_BYTES)
        if not data and not piece and not stream.eof:
            raise EOFError
        yield piece


@dataclass(frozen=True)
class CompressedFile:
    """A block of the disk cache that holds this file's content."""

    location: Location

    @property
    def key(self) -> str:
        return f"decompressed:{self.location.identity}"

    def unpack(self, out: BinaryIO, limit: int) -> None:
        for piece in decompressed(self.location):
            require_room(self.location.path, out.tell() + len(piece), limit)
            out.write(piece)
