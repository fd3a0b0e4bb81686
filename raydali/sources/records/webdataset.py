"""Tar archives in which the members that share a name, up to its first dot, are one sample."""

from __future__ import annotations

import contextlib
import itertools
import os
import re
from collections.abc import Sequence
from functools import partial
from typing import Any, BinaryIO

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.errors import DatasetError
from raydali.sources.records import tar
from raydali.sources.records.side_index import bad_line, locate_indexes
from raydali.sources.records.tar_layout import TarLayout
from raydali.sources.records.tar_samples import LISTED_EXTENSIONS, Components, index_samples, missing_member
from raydali.sources.source import Allocate, Unread, filled
from raydali.sources.storage.catalog import IndexFolder
from raydali.sources.storage.containers import RecordSource, probed
from raydali.sources.storage.faults import FormatError, stale_index
from raydali.sources.storage.indexes import column
from raydali.sources.storage.locations import Location, locate
from raydali.sources.storage.names import Names
from raydali.sources.storage.ragged import copy_ranges, host_bytes, starts_of
from raydali.sources.storage.row_faults import Faults
from raydali.sources.storage.shards import index_of
from raydali.sources.storage.transfers import MAX_RECORD_BYTES

ARCHIVE_NAME = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz)$", re.IGNORECASE)
_PROBED_BYTES, _PROBED_MEMBERS = 2048, 128
_THREADS = 16


def locate_archives(paths: Sequence[str]) -> list[Location]:
    return locate(paths, ARCHIVE_NAME.search, "tar archives", "paths")


class WebdatasetSource(RecordSource):
    """One member of each sample for each output."""

    def __init__(
        self,
        locations: Sequence[Location],
        index_paths: Sequence[str] | None,
        components: Components,
        dtypes: Sequence[np.dtype[Any]],
        index: IndexFolder = None,
        streaming: bool | None = False,
    ) -> None:
        self._components, self._dtypes = components, dtypes
        self._side_indexes = None if index_paths is None else locate_indexes(index_paths, locations)
        self._required: tuple[int, ...] = ()
        self._extensions: list[str] | None = None
        self._open(locations, TarLayout(components), index, streaming)
        if components.extensions and not len(self):
            raise DatasetError(f"No sample in {self._paths[0]} has every one of `ext`. {self._choices()}")

    def _index_all(self) -> None:
        if given := self._side_indexes:
            indexes = self._scan(
                lambda n, file, size: index_samples(_trust(given[n], file, size), self._components)
            )
        else:
            indexes = self._walk_all()
        self._keys = Names.joined([Names(index["text"], index["text_starts"]) for index in indexes])
        strays = column(indexes, "strays")
        if self._components.when_missing is None and strays.any() and not strays.all():
            self._keep(kept := np.flatnonzero(~strays))
            self._keys = self._keys.take(kept)
            self.version_1_listing = 'missing_component_behavior="empty"'
        self._extensions = np.unique(column(indexes, "extensions")).tolist()

    @property
    def found_extensions(self) -> list[str]:
        """Those of all archives, or if they are not indexed, of the first one's first members."""
        if self._extensions is None:
            with self._store.open_stored(0) as file, contextlib.suppress(FormatError):
                members = itertools.islice(tar.members(file, self._store.locations[0].size), _PROBED_MEMBERS)
                self._extensions = index_samples(members, Components(()))["extensions"].tolist()
        if self._extensions is None:  # It is compressed, or indexing it says what is wrong.
            self._extensions = index_of(self._layout, self._store, 0, self._entries[0])["extensions"].tolist()
        return self._extensions

    def keys(self, indices: Ints, in_bulk: bool = False) -> Batch:
        """The samples' names. In bulk they come from each archive's index, which may spare fetching it."""
        if self._segments is None:
            return self._keys.batch(indices)
        if not in_bulk or not len(indices):
            return self._places(indices)[1].names.batch(np.arange(len(indices)))
        whole = self._segments.whole
        found, places = self.by_file(indices, lambda file, rows: whole(file).names.take(rows), _THREADS)
        return Names.joined(found).batch(np.arange(len(indices)) if places is None else places)

    def holds(self, output: int, indices: Ints) -> HostArray:
        """Whether each of these samples has this output's member."""
        return np.asarray(self._places(indices)[1].starts[:, output] > 0)

    def holders(self, output: int, files: int | None = None) -> Ints:
        """Samples that have this output's member: all, or if those are not indexed, the first to be found.

        The search then ends after so many `files`.
        """
        if self._segments is None:
            return np.flatnonzero(self._starts[:, output])
        first = probed(self, len(self))
        found = first[self.holds(output, first)]
        for file in range(len(self._paths))[:files]:
            if len(found):
                break
            found = (
                self._firsts[file]
                + np.flatnonzero(self._segments.whole(file).starts[:, output])[: len(first)]
            )
        return found

    def members(self, outputs: Sequence[int], indices: Ints) -> list[Unread]:
        """The bytes of these outputs. A sample that lacks a member has none."""
        files, (starts, sizes, _) = self._places(indices)
        for number in self._required:
            for row in np.flatnonzero(starts[:, number] == 0)[:1]:
                raise self._missing(int(indices[row]), number)
        starts, sizes = starts.T[list(outputs)], sizes.T[list(outputs)]
        fill = self._store.fill if self._side_indexes is None else partial(self._fill_verified, indices)
        fills = [partial(fill, files, *own) for own in zip(starts, sizes, strict=True)]
        if self._store.is_remote and len(outputs) > 1:  # A sample's members then come by one request.
            places, count = starts_of(sizes.ravel()), len(outputs)
            data = host_bytes(int(places[-1]))
            fill(np.tile(files, count), starts.ravel(), sizes.ravel(), data.ctypes.data + places[:-1])
            held = zip(places[:-1].reshape(count, -1), sizes, strict=True)
            fills = [partial(_copy_from, data, *own) for own in held]
        return [Unread(own[:, None], np.dtype(np.uint8), it) for own, it in zip(sizes, fills, strict=True)]

    def read(self, indices: Ints, allocate: Allocate) -> tuple[Batch, ...]:
        outputs, faults = [], Faults()
        for number, member in enumerate(self.members(range(len(self._dtypes)), indices)):
            dtype = self._dtypes[number]
            is_odd = member.shapes[:, 0] % dtype.itemsize > 0
            faults.add(is_odd, f"the size of its {self._name(number)} does not fit {dtype}")
            faults.raise_any()
            outputs.append(Batch(filled(member, allocate).data.view(dtype), member.shapes // dtype.itemsize))
        return tuple(outputs)

    def describe(self, index: int) -> str:
        return f"{self._place_of(index)[0]}, sample {self._key(index)!r}"

    def fingerprint(self) -> str:
        return super().fingerprint() if self.is_streamed else self._keys.digest()

    def contents(self) -> str:
        return self._contents_by_ends(_PROBED_BYTES, _PROBED_BYTES)

    def require_output(self, number: int) -> None:
        when_missing = self._components.when_missing
        if self._segments is not None and when_missing != "empty":  # Each sample is checked as it is read.
            self._required += (number,)
        elif not len(self.holders(number)):
            raise self.absent(number)
        elif when_missing is None and not self._starts[:, number].all():
            raise self._missing(int(self._starts[:, number].argmin()), number)

    def absent(self, output: int) -> DatasetError:
        return DatasetError(f"No sample in {self._paths[0]} has a {self._name(output)}. {self._choices()}")

    def _missing(self, index: int, output: int) -> DatasetError:
        error = missing_member(repr(self._key(index)), self._components.extensions[output])
        return DatasetError(f"{error.naming(self._place_of(index)[0])} {self._choices()}")

    def _key(self, index: int) -> str:
        return os.fsdecode(self.keys(np.array([index])).data.tobytes())

    def _name(self, output: int) -> str:
        return f"{';'.join(self._components.extensions[output])!r} member"

    def _choices(self) -> str:
        return f"The extensions there are: {', '.join(self.found_extensions[:LISTED_EXTENSIONS]) or 'none'}."

    def _fill_verified(self, indices: Ints, files: Ints, starts: Ints, sizes: Ints, addresses: Ints) -> None:
        """Reads each member's header too, to see that the index that the user gave is still true."""
        assert self._side_indexes is not None
        present = starts > 0
        headers = np.zeros((len(sizes), tar.BLOCK), np.uint8)
        header_addresses = headers.ctypes.data + tar.BLOCK * np.arange(len(sizes))
        self._store.fill(
            files.repeat(2),
            np.column_stack([starts - tar.BLOCK, starts]).ravel(),
            np.column_stack([tar.BLOCK * present, sizes]).ravel(),
            np.column_stack([header_addresses, addresses]).ravel(),
        )
        octal = (sizes[:, None] >> 3 * np.arange(10, -1, -1) & 7) + ord("0")
        for row in np.flatnonzero(present & (headers[:, 124:135] != octal).any(axis=1)):
            if tar.size_in(headers[row].tobytes()) != sizes[row]:  # The size may be spelled another way.
                error = stale_index(self._side_indexes[files[row]].path, "this member is not where it says")
                raise error.naming(self.describe(int(indices[row % len(indices)])))


def _copy_from(data: HostArray, starts: Ints, sizes: Ints, addresses: Ints) -> None:
    copy_ranges(data.ctypes.data + starts, sizes, addresses)


def _trust(index: Location, file: BinaryIO, size: int) -> list[tar.Member]:
    """The members in one of DALI's indexes, which must reach to the archive's end."""
    first, *lines = index.text().rstrip().split("\n")
    if not (header := re.fullmatch(r"v1\.([12]) +([0-9]{1,18}) *", first)):
        raise bad_line(index, 1, first, "a version and a count, such as 'v1.2 1000'")
    if int(header[2]) != len(lines):
        raise stale_index(index.path, f"it counts {header[2]} samples and lists {len(lines)}")
    # Version 1.2 adds each member's name, which may hold spaces.
    name = r" (.*?\.\1)" if header[1] == "2" else "()"
    entry = re.compile(rf"(\S+) ([0-9]{{1,18}}) ([0-9]{{1,18}}){name}(?: +|$)")
    members = []
    for number, line in enumerate(lines):
        at = 0
        while at < len(line) or not at:
            if not (found := entry.match(line, at)):
                raise bad_line(index, number + 2, line, "each member's extension, offset and size")
            at, spelled = found.end(), os.fsencode(found[4] or f"{number}.{found[1]}")
            members.append(tar.Member(spelled.replace(b"\0", b""), int(found[2]), int(found[3])))
    end = 0
    for member in members:
        end = max(end, member.start + tar.padded(member.size))
        if member.start < tar.BLOCK or member.size > MAX_RECORD_BYTES or end > size:
            raise stale_index(index.path, f"{tar.shown(member.name)} lies outside the archive")
    try:
        names = (os.path.basename(member.name) for member in tar.members(file, size, end))
        unlisted = next((name for name in names if name.find(b".") > 0), None)
    except FormatError as error:
        raise stale_index(index.path, error.reason) from None
    if unlisted is not None:
        raise stale_index(index.path, f"it ends before {tar.shown(unlisted)}")
    return members
