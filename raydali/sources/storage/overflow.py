"""Holds cache entries in this process's memory, while the cache's disk is full."""

import os
import threading
from collections import OrderedDict
from collections.abc import Callable
from typing import BinaryIO

import psutil

from raydali.cpu.memory_files import memory_file

_MOST_BYTES = 2 << 30
_SHARE_OF_MEMORY = 16
"""Every actor of a node may overflow at once."""
_MOST_ENTRIES = 256
"""Each takes a file descriptor."""

_entries: OrderedDict[str, tuple[BinaryIO, int]] = OrderedDict()
_lock = threading.Lock()


def limit() -> int:
    return min(_MOST_BYTES, int(psutil.virtual_memory().total) // _SHARE_OF_MEMORY)


def add(path: str, write: Callable[[BinaryIO], None]) -> BinaryIO:
    """Makes the entry that belongs at `path`, and opens it. Those used longest ago make room."""
    file = memory_file("raydali-cache")
    try:
        write(file)
        file.flush()
        size, opened = file.seek(0, os.SEEK_END), _reopened(file)
    except BaseException:
        file.close()
        raise
    discard(path)
    with _lock:
        _entries[path] = file, size
        while len(_entries) > _MOST_ENTRIES or sum(size for _, size in _entries.values()) > max(
            limit(), size
        ):
            _entries.popitem(last=False)[1][0].close()
    return opened


def find(path: str) -> BinaryIO | None:
    with _lock:
        if path not in _entries:
            return None
        _entries.move_to_end(path)
        return _reopened(_entries[path][0])


def discard(path: str) -> None:
    with _lock:
        if entry := _entries.pop(path, None):
            entry[0].close()


def _reopened(file: BinaryIO) -> BinaryIO:
    """Unlike a duplicate of the descriptor, it has a position of its own."""
    return open(f"/proc/self/fd/{file.fileno()}", "rb")
