"""The folder that `raydali index` writes: a manifest of counts, and for each shard where its records lie.

A shard is known there by its name, size and version. So the index of a shard that has changed is never used.

Runs may overlap, and no lock reaches across stores. So each lists its shards in a journal of its own, and the
manifest gathers the journals for readers, which then need one request and no listing.
"""

from __future__ import annotations

import functools
import io
import json
import operator
import os
import time
import uuid
import zipfile
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from raydali.errors import DatasetError
from raydali.order.digests import digest_of
from raydali.sources.storage.faults import FormatError
from raydali.sources.storage.indexes import Index
from raydali.sources.storage.locations import INDEX_FOLDER, Location, children, look_up
from raydali.sources.storage.npz import arrays_in
from raydali.sources.storage.remote import absolute, overlapped
from raydali.sources.storage.whole import read_guessed, read_whole, write_whole

IndexFolder: TypeAlias = str | os.PathLike[str] | None
_MANIFEST, _JOURNALS, _VERSION = "manifest.json", "journals", 1
_AGAIN = "Run `raydali index` again"


@dataclass(frozen=True, slots=True)
class Entry:
    """What is stored of one shard.

    Attributes:
        folder: The index.
        key: The shard's name there.
        blocks: The samples in each of its blocks, or None where that depends on the reader.
        parts: What each of its records holds, as in `layouts.Regular`.
    """

    folder: str
    key: str
    blocks: tuple[int, ...] | None
    parts: tuple[str, ...]

    def load(self, name: str) -> Index:
        path = self._path(name)
        try:
            return arrays_in(io.BytesIO(read_whole(path) or b""))
        except (zipfile.BadZipFile, ValueError, EOFError, OSError, zlib.error):
            raise FormatError("it is missing or damaged", f"{_AGAIN}, with --force.").naming(path) from None

    def save(self, name: str, content: bytes) -> None:
        write_whole(self._path(name), content)

    def _path(self, name: str) -> str:
        return f"{self.folder}/{self.key}.{name}.npz"


def packed(index: Mapping[str, Any]) -> bytes:
    """A file of an entry, as it is stored."""
    np.savez_compressed(out := io.BytesIO(), **index)
    return out.getvalue()


def default_folder(location: Location) -> str:
    return f"{os.path.dirname(location.path)}/{INDEX_FOLDER}"


def key_of(form: str, location: Location, folder: str) -> str:
    """An index beside its shards can move with them. Any other must tell shards of one name apart."""
    name = os.path.basename(location.path) if folder == default_folder(location) else location.path
    stamp = location.stamp
    version = location.identity.partition(location.path)[2] if stamp is None else stamp.modified
    return digest_of([os.fsencode(f"{form}\0{name}\0{location.size}\0{version}")])


def entries_for(form: str, locations: Sequence[Location], folder: IndexFolder) -> list[Entry | None]:
    """Each shard's entry in the index `folder`, which must have it, or else in one beside it, if any does."""
    if folder is None:
        folders = list(map(default_folder, locations))
    else:
        folders = [absolute(os.fspath(folder))] * len(locations)
    shards = dict(zip(folders, locations, strict=True))

    def manifest_in(own: str) -> dict[str, Entry]:
        path = f"{own}/{_MANIFEST}"
        text = read_guessed(path, shards[own].path) if folder is None else read_whole(path)
        if text is None or (folder is None and text.lstrip().startswith(b"<")):
            return {}  # Some web servers answer any path with a page.
        if (found := _parsed(text, path, own)) is None:
            raise FormatError("it is damaged", f"{_AGAIN}.").naming(path)
        return found

    manifests = dict(zip(shards, overlapped(manifest_in, shards), strict=True))
    entries: list[Entry | None] = []
    for location, own in zip(locations, folders, strict=True):
        entries.append(entry := manifests[own].get(key_of(form, location, own)) if manifests[own] else None)
        if entry is None and folder is not None:
            raise DatasetError(
                f"The index {own} does not cover {location.path}, or that has changed since. Run `raydali "
                f"index PATH --output {own}` on the data, or leave out `index`."
            )
    return entries


class Journal:
    """What one run adds to an index."""

    def __init__(self, folder: str) -> None:
        self._folder, self._added, self._saved = folder, list[Entry](), -1
        self._path = f"{folder}/{_JOURNALS}/{time.time_ns()}-{uuid.uuid4().hex}.json"

    def add(self, entry: Entry) -> None:
        """Any thread may call this."""
        self._added.append(entry)

    def save(self) -> None:
        if len(added := self._added.copy()) > self._saved:
            write_whole(self._path, _listed(added))
            self._saved = len(added)
            gather(self._folder)


def gather(folder: str) -> dict[str, Entry]:
    """Brings the manifest up to date with the journals, of which the newest counts, and returns its entries.

    Whoever writes it looks again afterwards, and so puts back what it has overwritten of another run's.
    """

    def entries_in(path: str) -> dict[str, Entry]:
        """The shards of a damaged file are indexed again."""
        return _parsed(read_whole(path) or b"", path, folder) or {}

    manifest, journals = f"{folder}/{_MANIFEST}", f"{folder}/{_JOURNALS}"
    while True:
        paths = [it for it in children(journals) if it.endswith(".json")] if look_up(journals) is True else []
        stored, *added = overlapped(entries_in, [manifest, *paths])
        if (entries := functools.reduce(operator.ior, added, stored.copy())) == stored:
            return entries
        write_whole(manifest, _listed(entries.values()))


def _listed(entries: Iterable[Entry]) -> bytes:
    shards = {entry.key: (entry.blocks, entry.parts) for entry in entries}
    return json.dumps({"version": _VERSION, "shards": shards}).encode()


def _parsed(text: bytes, path: str, folder: str) -> dict[str, Entry] | None:
    """The entries of a manifest or a journal by key, unless it is damaged."""
    shared = functools.cache(lambda *parts: tuple(map(os.fspath, parts)))  # Most shards have the same.
    try:
        document = json.loads(text)
        if document["version"] != _VERSION:
            reason = f"it has format version {document['version']!r}, and this release reads {_VERSION}"
            raise FormatError(reason, "Upgrade raydali.").naming(path)
        return {
            key: Entry(folder, key, None if blocks is None else tuple(map(int, blocks)), shared(*parts))
            for key, (blocks, parts) in document["shards"].items()
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        return None
