"""Readers that share an order give a sample each at every position, so their samples must belong together."""

from collections.abc import Mapping
from typing import Any

from raydali.errors import DatasetError
from raydali.sources.files.whole import FileSource
from raydali.sources.source import Source
from raydali.sources.storage.containers import ContainerSource

_UNPAIR = "If the datasets are unrelated, give their readers different seeds."


def paired(sources: Mapping[Any, Source]) -> list[Source]:
    """The sources, such that samples of one number belong together. The keys name their readers.

    Folders are paired by their files' names, in the order of the first. All else is paired as it stands.
    """
    result = dict(sources)
    folders = [(key, s) for key, s in sources.items() if isinstance(s, FileSource) and s.pairs_by_name]
    for reader, source in folders[1:]:
        result[reader] = _in_order_of(folders[0][1], source)
    if len({len(source) for source in sources.values()}) > 1:
        lengths = "; ".join(f"{reader} has {len(source)}" for reader, source in sources.items())
        raise DatasetError(f"Paired readers must have equally many samples, but {lengths}. {_UNPAIR}")
    first, *others = sources.values()
    if not all(isinstance(other, ContainerSource) and other.is_numbered_like(first) for other in others):
        for each in sources.values():
            each.require_true_numbers(len(each))
    return list(result.values())


def _in_order_of(first: FileSource, second: FileSource) -> FileSource:
    from raydali.sources.files.name_matching import Unmatched, match  # It loads pyarrow.

    try:
        order = match(first.names, second.names)
    except Unmatched as odd:
        own, other = (second, first) if odd.side else (first, second)
        raise DatasetError(
            f"Two readers pair their folders' files by name, but {own.describe(odd.index)} has no partner of "
            f"its own in {other.root}. The folders hold {len(own):,} and {len(other):,} files. Add or remove "
            "files, narrow the filters, or give the pairs as two `files` lists. To pair equally many files "
            f"in byte order, pass pair_by_name=False. {_UNPAIR}"
        ) from None
    if order is None:
        return second
    second = second.reordered(order)
    second.version_1_listing = ", ".join(filter(None, [second.version_1_listing, "pair_by_name=False"]))
    return second
