"""Checksums that let any range of a cached block be verified without reading the rest.

A sealed file holds its content, zeros up to a whole page, the running CRC-32C at the start of each page and
at the end of the last, and the content's size. So a range is sound if it, with the rest of its first and last
pages, leads from one stored sum to the other. The sums are masked by a seed, so that neither a file of zeros
nor another block's file passes.
"""

import os
import struct
import zlib
from typing import BinaryIO

import numpy as np

from raydali.batch import HostArray
from raydali.sources.storage import crc32c

PAGE_BYTES, SUM_BYTES = 2048, 4
_SIZE = struct.Struct("<QI")  # The content's size, and a checksum of that.
SPARE_BYTES = SUM_BYTES + _SIZE.size
"""What a sealed file holds besides its pages and a sum for each."""
_CHUNK_BYTES = 2048 * PAGE_BYTES


def seed_of(key: str) -> int:
    return zlib.crc32(os.fsencode(key)) | 1


def seal(file: BinaryIO, seed: int, content: HostArray | None = None) -> None:
    """Appends the checksums to a file that is open for reading and writing. `content` spares reading it."""
    size = file.seek(0, os.SEEK_END)
    file.write(bytes(-size % PAGE_BYTES))
    trailer = _trailer(file, size, seed, content)
    file.seek(0, os.SEEK_END)
    file.write(trailer)


def verified_size(file: BinaryIO, seed: int) -> int | None:
    """The size of a sealed file's content, or None if any of it is damaged."""
    end = file.seek(0, os.SEEK_END)
    if end < SPARE_BYTES:
        return None
    file.seek(end - _SIZE.size)
    size: int = _SIZE.unpack(file.read())[0]
    if end != _pages_in(size) * (PAGE_BYTES + SUM_BYTES) + SPARE_BYTES:
        return None
    return size if _trailer(file, size, seed) == file.read() else None


def _pages_in(size: int) -> int:
    return -(-size // PAGE_BYTES)


def _trailer(file: BinaryIO, size: int, seed: int, content: HostArray | None = None) -> bytes:
    """What should follow the pages. It leaves the file at their end."""
    sums = np.full(_pages_in(size) + 1, crc32c.EMPTY, np.int64)
    if done := 0 if content is None else len(content) // PAGE_BYTES:
        assert content is not None
        crc32c.run_through(sums, content[: done * PAGE_BYTES].reshape(-1, PAGE_BYTES))
    file.seek(done * PAGE_BYTES)
    for first in range(done, len(sums) - 1, _CHUNK_BYTES // PAGE_BYTES):
        some = sums[first : first + _CHUNK_BYTES // PAGE_BYTES + 1]
        pages = np.frombuffer(file.read((len(some) - 1) * PAGE_BYTES), np.uint8)
        crc32c.run_through(some, pages.reshape(-1, PAGE_BYTES))
    return (sums ^ seed).astype("<u4").tobytes() + _SIZE.pack(size, zlib.crc32(b"%d" % size))
