"""Finds the samples of a tar archive: in all of it, or a few at a time where their members lie together."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np

from raydali.sources.records import tar
from raydali.sources.records.tar_samples import Components, index_samples, name_parts
from raydali.sources.storage.faults import FormatError
from raydali.sources.storage.indexes import Index
from raydali.sources.storage.layouts import Layout, Places, Regular
from raydali.sources.storage.names import Names

NUMBERED_NAME = re.compile(r"^(.*\.)?\d[^.]*\.")
"""The part of an extension that belongs to the sample's name, such as the number in `img.1.jpg`."""


class TarLayout(Layout):
    """A record is the members in a row that share a name up to its first dot."""

    name = "tar"

    def __init__(self, components: Components) -> None:
        self._components, self.shape = components, (len(components.extensions),)
        self.takes_counts = components.when_missing != "skip" and not components.dotted_names

    @property
    def key(self) -> str:
        return f"tar-samples:{self._components}"

    def walk(self, file: BinaryIO, size: int) -> Index:
        members = list(tar.members(file, size))
        return {
            "names": Names.of(member.name for member in members).text,
            "ranges": np.array([member[1:] for member in members], np.int64).reshape(-1, 2),
        }

    def index(self, listing: Index) -> Index:
        return index_samples(_members(listing), self._components)

    def places(self, index: Index) -> Places:
        places, strays = (
            Places(index["starts"], index["sizes"], Names(index["text"], index["text_starts"])),
            index["strays"],
        )
        # Where many files make no sample, `ext` is wrong, and reading them says so.
        if (
            self._components.when_missing is not None
            or not strays.any()
            or (strays.all() and len(strays) > 1)
        ):
            return places
        return places.take(np.flatnonzero(~strays))

    def regular(self, listing: Index) -> Regular | None:
        try:
            records = list(_records(_members(listing)))
        except FormatError:
            return None
        stems = {name_parts(members[0].name)[0] for _, members in records}
        kinds = {tuple(sorted(name_parts(it.name)[1] for it in members)) for _, members in records}
        is_plain = all(
            len(set(kind)) == len(kind) and not any(NUMBERED_NAME.match(it.decode("latin-1")) for it in kind)
            for kind in kinds
        )
        if len(kinds) > 1 or len(stems) < len(records) or not is_plain:
            return None
        extensions = tuple(map(os.fsdecode, next(iter(kinds), ())))
        return Regular(np.array([end for end, _ in records], np.int64), extensions)

    def is_one_sample(self, parts: tuple[str, ...]) -> bool:
        """`n.left.jpg` and `n.right.jpg` are one sample if a reader names them so, and two for "jpg"."""
        members = [tar.Member(os.fsencode(f"n.{part}"), tar.BLOCK, 0) for part in parts]
        try:
            return len(index_samples(members, replace(self._components, when_missing=None))["starts"]) < 2
        except FormatError:  # Indexing the archive says what is in doubt.
            return False

    def records(self, file: BinaryIO, size: int, at: int) -> Iterator[tuple[int, Any]]:
        return _records(tar.members(file, size, at))

    def places_of(self, records: Sequence[tuple[int, Any]]) -> Places | None:
        """A member that a record lacks may lie anywhere in the archive."""
        members = (member for _, own in records for member in own)
        index = index_samples(members, replace(self._components, when_missing=None))
        return self.places(index) if len(index["starts"]) == len(records) and index["starts"].all() else None


def _members(listing: Index) -> Iterator[tar.Member]:
    names = listing["names"].tobytes().split(b"\0")
    return map(tar.Member, names, *listing["ranges"].T.tolist())


def _records(members: Iterable[tar.Member]) -> Iterator[tuple[int, list[tar.Member]]]:
    stem, end, held = b"", 0, list[tar.Member]()
    for member in members:
        own, extension = name_parts(member.name)
        if not extension:
            continue
        if member.start <= end:
            raise FormatError(f"the member {tar.shown(member.name)} is a link")
        if held and own != stem:
            yield end, held
            held = []
        stem, end = own, member.start + tar.padded(member.size)
        held.append(member)
    if held:
        yield end, held
