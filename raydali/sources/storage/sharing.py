"""Keeps one copy a node of each large index, however many ranks and actors hold it."""

import hashlib
import mmap
from typing import Any, BinaryIO

import numpy as np

from raydali.batch import HostArray
from raydali.printable import log
from raydali.sources.storage.cache import Cache, CacheError, require_room
from raydali.sources.storage.locations import Location

_LEAST_BYTES, _LIMIT = 4 << 20, 8 << 30


class _Mapping(mmap.mmap):
    """A cache entry, in the memory of this process."""


def share_arrays(holder: Any, seen: set[int] | None = None) -> None:
    """Swaps each large array of a source, and of its parts, for an equal one mapped from the cache."""
    attributes, seen = getattr(holder, "__dict__", {}), set() if seen is None else seen
    for name, value in attributes.items():
        if isinstance(value, list | tuple):  # Many parts hold the list of all shards.
            if id(value) in seen:
                continue
            seen.add(id(value))
        if isinstance(value, np.ndarray) and value.nbytes >= _LEAST_BYTES and not value.dtype.hasobject:
            attributes[name] = _shared(value)
        parts = list(value.values()) if isinstance(value, dict) else value
        for part in parts if isinstance(parts, list | tuple) else (parts,):
            is_ours = type(part).__module__.startswith(("raydali.sources.", "raydali.data."))
            if not is_ours or isinstance(part, Location):
                break
            share_arrays(part, seen)


def is_shared(memory: object) -> bool:
    """Whether an array, or a view of one, lies in such a mapping."""
    while isinstance(memory, np.ndarray | memoryview):
        memory = memory.base if isinstance(memory, np.ndarray) else memory.obj
    return isinstance(memory, _Mapping)


def _shared(array: HostArray) -> HostArray:
    content = array.ravel().view(np.uint8).data

    def write(out: BinaryIO, limit: int) -> None:
        require_room("An index", array.nbytes, limit)
        out.write(content)

    cache, key = Cache("mapped", _LIMIT, is_local=True), hashlib.sha256(content).hexdigest()

    def mapped() -> _Mapping:
        # A mapping of a network file would kill the process if another machine removed that file.
        with cache.open(key, write) as file:
            # Copy-on-write pages are shared too, and Numba need not compile again for read-only arrays.
            return _Mapping(file.fileno(), array.nbytes, access=mmap.ACCESS_COPY)

    try:
        if hashlib.sha256(mapping := mapped()).hexdigest() != key:
            cache.discard(key)
            mapping = mapped()
    except (CacheError, OSError, ValueError) as error:
        log.warning("This process keeps a copy of its own of the dataset's index. %s", error)
        return array if array.flags.writeable else array.copy()
    return np.ndarray(array.shape, array.dtype, mapping)
