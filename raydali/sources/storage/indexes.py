"""Builds the index of each container once, and keeps it in the cache under the file's identity."""

import contextlib
import functools
import zipfile
from collections.abc import Callable, Sequence
from typing import Any, BinaryIO, TypeAlias

import numpy as np

from raydali.batch import HostArray
from raydali.errors import DatasetError
from raydali.printable import log
from raydali.sources.storage.cache import Cache, CacheError
from raydali.sources.storage.faults import FormatError
from raydali.sources.storage.locations import Location
from raydali.sources.storage.npz import arrays_in
from raydali.sources.storage.remote import overlapped

Index: TypeAlias = dict[str, HostArray]


_VERSION = 2
"""Part of every key. Raise it when an index's arrays change their meaning."""
_LIMIT = 8 << 30
_LOCAL_THREADS, _REMOTE_THREADS = 4, 16


def index_each(locations: Sequence[Location], kind: str | None, build: Callable[[int], Index]) -> list[Index]:
    """`build(number)` of each file. `kind` is all else that it depends on, or None where it is not kept."""
    refusals: list[CacheError] = []

    def index(number: int) -> Index:
        location = locations[number]

        def explained() -> Index:
            try:
                return build(number)
            except FormatError as error:
                raise error.naming(location.path) from None

        return (
            explained() if kind is None else cached(f"{kind}:{location.identity}", explained, refusals.append)
        )

    threads = _REMOTE_THREADS if any(location.remote for location in locations) else _LOCAL_THREADS
    indexes = overlapped(index, range(len(locations)), threads)
    if refusals:
        _warn(refusals[0])
    return indexes


def _warn(refusal: CacheError) -> None:
    log.warning("%s Until then, the dataset is indexed at every start.", refusal)


def cached(
    key: str,
    build: Callable[[], Index],
    on_refusal: Callable[[CacheError], None] = _warn,
    section: str = "indexes",
) -> Index:
    """`build()`, or what it gave before under this key. `section` is locked, so `build` must not use it."""

    @functools.cache
    def build_once() -> Index:
        try:
            return build()
        except CacheError as error:  # It is the blocks' section that refused.
            raise DatasetError(str(error)) from None

    try:
        return _through(_cache(section), f"{_VERSION}:{key}", build_once)
    except CacheError as error:
        on_refusal(error)
    return build_once()


def kept(key: str, section: str) -> Index | None:
    """What was last given to `keep`, if the cache still has it."""
    if (file := _cache(section).find(f"{_VERSION}:{key}")) is None:
        return None
    with file:
        return _loaded(file)


def keep(key: str, index: Index, section: str) -> None:
    _cache(section).discard(f"{_VERSION}:{key}")
    cached(key, lambda: index, section=section)


def column(indexes: Sequence[Index], name: str) -> HostArray:
    """One array of every index, end to end."""
    return np.concatenate([index[name] for index in indexes])


def _through(cache: Cache, key: str, build: Callable[[], Index]) -> Index:
    def write(out: BinaryIO, limit: int) -> None:
        arrays: dict[str, Any] = build()
        np.savez(out, **arrays)

    with cache.open(key, write) as file:
        if (index := _loaded(file)) is not None:
            return index
    cache.discard(key)
    return build()


def _loaded(file: BinaryIO) -> Index | None:
    """None if it is damaged."""
    with contextlib.suppress(zipfile.BadZipFile, ValueError, EOFError, OSError, RuntimeError):
        if zipfile.ZipFile(file).testzip() is None:  # NumPy would act on a header before it saw the checksum.
            return arrays_in(file)
    return None


def _cache(section: str) -> Cache:
    return Cache(section, _LIMIT, is_checksummed=True)
