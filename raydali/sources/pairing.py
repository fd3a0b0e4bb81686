"""Readers that share an order give a sample each at every position, so their samples must belong together."""

from collections.abc import Mapping

from raydali.errors import DatasetError
from raydali.sources.source import Source


def paired(sources: Mapping[object, Source]) -> list[Source]:
    """The sources, such that samples of one number belong together. The keys name their readers."""
    if len({len(source) for source in sources.values()}) > 1:
        lengths = "; ".join(f"{reader} has {len(source)}" for reader, source in sources.items())
        raise DatasetError(f"The readers of a pipeline must have equally many samples, but {lengths}.")
    return list(sources.values())
