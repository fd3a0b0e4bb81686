"""Tar archives in which the members that share a name, up to its first dot, are one sample."""

from __future__ import annotations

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
from raydali.sources.records.tar_samples import LISTED_EXTENSIONS, Components, index_samples, missing_member
from raydali.sources.source import Allocate, Unread, filled
from raydali.sources.storage.containers import ContainerSource
from raydali.sources.storage.faults import FormatError, stale_index
from raydali.sources.storage.indexes import Index, column
from raydali.sources.storage.locations import Location, locate
from raydali.sources.storage.names import Names
from raydali.sources.storage.row_faults import Faults
from raydali.sources.storage.transfers import MAX_RECORD_BYTES

ARCHIVE_NAME = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz)$", re.IGNORECASE)
_PROBED_BYTES = 2048


def locate_archives(paths: Sequence[str]) -> list[Location]:
    return locate(paths, ARCHIVE_NAME.search, "tar archives", "paths")


class WebdatasetSource(ContainerSource):
    """One member of each sample for each output."""

    def __init__(
        self,
        locations: Sequence[Location],
        index_paths: Sequence[str] | None,
        components: Components,
        dtypes: Sequence[np.dtype[Any]],
    ) -> None:
        self._components, self._dtypes = components, dtypes
        self._side_indexes = given = None if index_paths is None else locate_indexes(index_paths, locations)

        def scan(number: int, file: BinaryIO, size: int) -> Index:
            listed = tar.members(file, size) if given is None else _trust(given[number], file, size)
            return index_samples(listed, components)

        indexes = self._scan(locations, None if given else f"tar-samples:{components}", scan)
        self._keys = Names.joined([Names(index["text"], index["text_starts"]) for index in indexes])
        self._starts, self._sizes = column(indexes, "starts"), column(indexes, "sizes")
        strays = column(indexes, "strays")
        if components.when_missing is None and strays.any() and not strays.all():
            self._keep(kept := np.flatnonzero(~strays))
            self._keys, self._starts, self._sizes = (
                self._keys.take(kept),
                self._starts[kept],
                self._sizes[kept],
            )
            self.version_1_listing = 'missing_component_behavior="empty"'
        self.found_extensions: list[str] = np.unique(column(indexes, "extensions")).tolist()
        if components.extensions and not len(self):
            raise DatasetError(f"No sample in {self._paths[0]} has every one of `ext`. {self._choices()}")

    @property
    def keys(self) -> Names:
        return self._keys

    def holds(self, output: int, indices: Ints) -> HostArray:
        """Whether each of these samples has this output's member."""
        return np.asarray(self._starts[indices, output] > 0)

    def member(self, output: int, indices: Ints) -> Unread:
        """The bytes of one output. A sample that lacks its member has none."""
        starts, sizes = self._starts[indices, output], self._sizes[indices, output]
        unread = self._store.unread(self._files_of(indices), starts, sizes)
        if self._side_indexes is None:
            return unread
        return unread._replace(fill=partial(self._fill_verified, indices, starts, sizes))

    def read(self, indices: Ints, allocate: Allocate) -> tuple[Batch, ...]:
        outputs, faults = [], Faults()
        for number, dtype in enumerate(self._dtypes):
            sizes = self._sizes[indices, number]
            faults.add(
                sizes % dtype.itemsize > 0, f"the size of its {self._name(number)} does not fit {dtype}"
            )
            faults.raise_any()
            data = filled(self.member(number, indices), allocate).data
            outputs.append(Batch(data.view(dtype), sizes[:, None] // dtype.itemsize))
        return tuple(outputs)

    def describe(self, index: int) -> str:
        return f"{self._place_of(index)[0]}, sample {self._keys[index]!r}"

    def fingerprint(self) -> str:
        return self._keys.digest()

    def contents(self) -> str:
        return self._contents_of(self._starts, self._sizes, _PROBED_BYTES, _PROBED_BYTES)

    def require_output(self, number: int) -> None:
        if not self._starts[:, number].any():
            raise DatasetError(f"No sample in {self._paths[0]} has a {self._name(number)}. {self._choices()}")
        if self._components.when_missing is None and not self._starts[:, number].all():
            index = int(self._starts[:, number].argmin())
            error = missing_member(repr(self._keys[index]), self._components.extensions[number])
            raise DatasetError(f"{error.naming(self._place_of(index)[0])} {self._choices()}")

    def _name(self, output: int) -> str:
        return f"{';'.join(self._components.extensions[output])!r} member"

    def _choices(self) -> str:
        return f"The extensions there are: {', '.join(self.found_extensions[:LISTED_EXTENSIONS]) or 'none'}."

    def _fill_verified(self, indices: Ints, starts: Ints, sizes: Ints, addresses: Ints) -> None:
        """Reads each member's header too, to see that the index that the user gave is still true."""
        assert self._side_indexes is not None
        files, present = self._files_of(indices), starts > 0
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
                raise error.naming(self.describe(int(indices[row])))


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
