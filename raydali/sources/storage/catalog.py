"""The folder that `raydali index` writes: a manifest of counts, and for each shard where its records lie.

A shard is known there by its name, size and version. So the index of a shard that has changed is never used.
"""

from __future__ import annotations

import io
import json
import os
import zipfile
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from raydali.errors import DatasetError
from raydali.order.digests import digest_of
from raydali.sources.storage.faults import FormatError
from raydali.sources.storage.indexes import Index
from raydali.sources.storage.locations import INDEX_FOLDER, Location
from raydali.sources.storage.remote import absolute, overlapped
from raydali.sources.storage.whole import read_whole, write_whole

IndexFolder: TypeAlias = str | os.PathLike[str] | None
_MANIFEST, _VERSION = "manifest.json", 1
_AGAIN = "Run `raydali index` again"


@dataclass(frozen=True, slots=True)
class Entry:
    """What is stored of one shard.

    Attributes:
        folder: The index.
        key: The shard's name there.
        blocks: The samples in each of its blocks, or None where that depends on the reader.
    """

    folder: str
    key: str
    blocks: tuple[int, ...] | None

    def load(self, part: str) -> Index:
        path = self._path(part)
        try:
            with np.load(io.BytesIO(read_whole(path) or b""), allow_pickle=False) as arrays:
                return dict(arrays)
        except (zipfile.BadZipFile, ValueError, EOFError, OSError, zlib.error):
            raise FormatError("it is missing or damaged", f"{_AGAIN}, with --force.").naming(path) from None

    def save(self, part: str, content: bytes) -> None:
        write_whole(self._path(part), content)

    def _path(self, part: str) -> str:
        return f"{self.folder}/{self.key}.{part}.npz"


def packed(index: Mapping[str, Any]) -> bytes:
    """A part of an entry, as it is stored."""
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
    distinct = list(dict.fromkeys(folders))
    manifests = dict(
        zip(distinct, overlapped(lambda own: read_manifest(own, folder is None), distinct), strict=True)
    )
    entries: list[Entry | None] = []
    for location, own in zip(locations, folders, strict=True):
        entries.append(entry := manifests[own].get(key_of(form, location, own)) if manifests[own] else None)
        if entry is None and folder is not None:
            raise DatasetError(
                f"The index {own} does not cover {location.path}, or that has changed since. Run `raydali "
                f"index PATH --output {own}` on the data, or leave out `index`."
            )
    return entries


def read_manifest(folder: str, is_optional: bool = False) -> dict[str, Entry]:
    """The entries by key. A folder without a manifest has none."""
    if (text := read_whole(path := f"{folder}/{_MANIFEST}", is_optional)) is None:
        return {}
    if is_optional and text.lstrip().startswith(b"<"):  # Some web servers answer any path with a page.
        return {}
    try:
        manifest = json.loads(text)
        if manifest["version"] != _VERSION:
            reason = f"it has format version {manifest['version']!r}, and this release reads {_VERSION}"
            raise FormatError(reason, "Upgrade raydali.").naming(path)
        return {
            key: Entry(folder, key, None if blocks is None else tuple(map(int, blocks)))
            for key, blocks in manifest["shards"].items()
        }
    except (ValueError, LookupError, TypeError, AttributeError):
        raise FormatError("it is damaged", f"{_AGAIN}, with --force.").naming(path) from None


def write_manifest(folder: str, entries: Mapping[str, Entry]) -> None:
    manifest = {"version": _VERSION, "shards": {key: entry.blocks for key, entry in entries.items()}}
    write_whole(f"{folder}/{_MANIFEST}", json.dumps(manifest).encode())
