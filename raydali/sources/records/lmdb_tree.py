"""Lists the records of an LMDB by walking its B-tree, a level at a time.

The lmdb package is not used for this. It maps the file, so a truncated one kills the process; it refuses a
database that the process already has open; and it does not tell where a value lies.
"""

import struct
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.sources.storage.faults import FormatError, require_readable_size, wrong_format
from raydali.sources.storage.names import Names
from raydali.sources.storage.ragged import runs
from raydali.sources.storage.store import Store

_MAGIC = struct.pack("<I", 0xBEEFC0DE)
_PAGE_HEADER_BYTES = {1: 16, 3: 24}  # By the version of the format: LMDB 0.9, and LMDB 1.0.
_TREE = struct.Struct("<IHHQQQQQ")
_META_BYTES = 24 + 2 * _TREE.size + 16
_NODE_BYTES = 8
_BRANCH, _LEAF = 1, 2
_IN_OVERFLOW, _IS_DATABASE = 1, 2
_DUPLICATE_KEYS = 4
_CHUNK_BYTES = 16 << 20


class _Tree(NamedTuple):
    page_size: int
    flags: int
    depth: int
    branch_pages: int
    leaf_pages: int
    overflow_pages: int
    entries: int
    root: int


class Entries(NamedTuple):
    """Keys in order, and where the value of each lies in the file."""

    keys: Names
    starts: Ints
    sizes: Ints
    is_database: HostArray


def list_entries(store: Store, file: int, size: int, database: str | None) -> Entries:
    """The entries of the main database, or of the named one."""
    walker, main = _open(store, file, size)
    entries = walker.walk(main)
    # LMDB 1.0 stores a name with its NUL.
    named = {
        entries.keys[row].removesuffix("\0"): row for row in np.flatnonzero(entries.is_database).tolist()
    }
    choices = ", ".join(map(repr, named))
    if database is not None:
        if database not in named:
            raise FormatError(f"it has no sub-database {database!r}", f"It has: {choices or 'none'}.")
        row = named[database]
        if entries.sizes[row] != _TREE.size:
            raise FormatError(f"the record of the sub-database {database!r} is damaged")
        return walker.walk(_Tree(*_TREE.unpack(store.read_one(file, entries.starts[row], _TREE.size))))
    if not named:
        return entries
    rows = np.flatnonzero(~entries.is_database)
    if not len(rows):
        raise FormatError(
            f"its records are in the sub-databases {choices}", "Name one: fn.readers.lmdb(database=...)."
        )
    return Entries(entries.keys.take(rows), *(column[rows] for column in entries[1:]))


def _open(store: Store, file: int, size: int) -> tuple["_Walker", _Tree]:
    head = store.read_one(file, 0, min(size, 512))
    if _MAGIC not in (head[16:20], head[24:28]):
        raise wrong_format(head, "an LMDB")
    if len(head) < 24 + _META_BYTES:
        raise FormatError("it is truncated")
    header = 16 if head[16:20] == _MAGIC else 24
    (version,) = struct.unpack_from("<I", head, header + 4)
    if _PAGE_HEADER_BYTES.get(version) != header:
        raise FormatError(f"its format has version {version}, and only those of LMDB 0.9 and 1.0 are read")
    (page_size,) = struct.unpack_from("<I", head, header + 24)
    if page_size not in [1 << bits for bits in range(8, 17)]:
        raise FormatError(f"its header is damaged, and gives a page size of {page_size}")
    if size < 2 * page_size:
        raise FormatError("it is truncated")
    metas = [store.read_one(file, page * page_size + header, _META_BYTES) for page in (0, 1)]
    if not all(meta.startswith(_MAGIC) for meta in metas):
        raise FormatError("its second header page is damaged")
    newest = max(metas, key=lambda meta: int.from_bytes(meta[-8:], "little"))
    return _Walker(store, file, size, page_size, header), _Tree(*_TREE.unpack_from(newest, 24 + _TREE.size))


@dataclass(frozen=True)
class _Walker:
    store: Store
    file: int
    size: int
    page_size: int
    header: int

    def walk(self, tree: _Tree) -> Entries:
        if tree.flags & _DUPLICATE_KEYS:
            raise FormatError("it holds several values a key (dupsort)", "Give each sample a key of its own.")
        if not tree.entries:
            return Entries(Names.of([]), np.zeros(0, np.int64), np.zeros(0, np.int64), np.zeros(0, np.bool_))
        if not 1 <= tree.depth <= 64:
            raise FormatError("its header is damaged")
        pages = np.array([min(tree.root, self.size)], np.int64)
        for _ in range(tree.depth - 1):
            pages = np.concatenate([self._children(chunk) for chunk in self._chunks(pages)])
        keys, *columns = zip(*(self._entries(chunk) for chunk in self._chunks(pages)), strict=True)
        entries = Entries(Names.joined(keys), *map(np.concatenate, columns))
        if len(entries.keys) != tree.entries:
            raise FormatError(f"its header counts {tree.entries} records, but it holds {len(entries.keys)}")
        return entries

    def _chunks(self, pages: Ints) -> list[Ints]:
        if pages.max() >= self.size // self.page_size:
            raise FormatError(f"it is truncated: page {pages.max()} lies past its {self.size:,} bytes")
        if len(np.unique(pages)) < len(pages):
            raise FormatError("its tree of pages is damaged")
        return np.array_split(pages, len(pages) * self.page_size // _CHUNK_BYTES + 1)

    def _nodes(self, pages: Ints, kind: int) -> tuple[HostArray, Ints, Ints]:
        """The pages' bytes, and for each node its page's row and its place in that page."""
        files, sizes = np.full_like(pages, self.file), np.full_like(pages, self.page_size)
        data = self.store.read(files, pages * self.page_size, sizes).data
        words, bases = data.view("<u2"), np.arange(len(pages)) * self.page_size
        origin = 0 if self.header == 16 else self.header  # What the offsets in a page count from.
        lower = words[(bases + self.header - 4) // 2].astype(np.int64) + origin
        sound = (data.view("<i8")[bases // 8] == pages) & (words[(bases + self.header - 6) // 2] & 7 == kind)
        self._require(sound & (lower >= self.header + 2) & (lower <= self.page_size), pages)
        counts = (lower - self.header) // 2
        rows = np.arange(len(pages)).repeat(counts)
        places = words[runs((bases + self.header) // 2, counts)].astype(np.int64) + origin
        self._require(places + _NODE_BYTES <= self.page_size, pages[rows])
        return data, rows, places

    def _children(self, pages: Ints) -> Ints:
        data, rows, places = self._nodes(pages, _BRANCH)
        return _integers(data, rows * self.page_size + places, 6)

    def _entries(self, pages: Ints) -> Entries:
        data, rows, places = self._nodes(pages, _LEAF)
        nodes = rows * self.page_size + places
        sizes, flags = _integers(data, nodes, 4), _integers(data, nodes + 4, 2)
        key_sizes = _integers(data, nodes + 6, 2)
        to_value = _NODE_BYTES + key_sizes + (0 if self.header == 16 else key_sizes & 1)
        far = flags & _IN_OVERFLOW > 0
        self._require(places + to_value + np.where(far, 8, sizes) <= self.page_size, pages[rows])
        starts = pages[rows] * self.page_size + places + to_value
        far_pages = _integers(data, (nodes + to_value)[far], 6).clip(max=self.size // self.page_size + 1)
        starts[far] = far_pages * self.page_size + self.header
        keys = Names.cut_from(data, nodes + _NODE_BYTES, key_sizes)
        for row in np.flatnonzero(starts + sizes > self.size)[:1].tolist():
            raise FormatError(f"it is truncated: the record {keys[row]!r} ends past its {self.size:,} bytes")
        require_readable_size(f"the record {keys[int(sizes.argmax())]!r}", int(sizes.max()))
        return Entries(keys, starts, sizes, flags & _IS_DATABASE > 0)

    def _require(self, sound: HostArray, pages: Ints) -> None:
        if not sound.all():
            raise FormatError(f"its page {pages[sound.argmin()]} is damaged")


def _integers(data: HostArray, places: Ints, width: int) -> Ints:
    """Little-endian integers of `width` bytes, at any alignment."""
    wide = np.zeros((len(places), 8), np.uint8)
    wide[:, :width] = data[places[:, None] + np.arange(width)]
    return wide.view(np.int64)[:, 0]
