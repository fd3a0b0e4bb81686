"""A graph together with its opened datasets."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from raydali.errors import ArgumentError, DatasetError
from raydali.graph.graph import Graph
from raydali.graph.operator import Operator
from raydali.operators.external import ExternalSource
from raydali.operators.readers.reader import Reader
from raydali.order.ordering import Ordering
from raydali.order.unpaired import UnpairedOrder
from raydali.order.windows import Windows
from raydali.printable import log
from raydali.sources.dataset import DatasetSource
from raydali.sources.files.pairing import paired
from raydali.sources.source import Source
from raydali.sources.storage.cache import Cache
from raydali.sources.storage.sharing import share_arrays
from raydali.sources.storage.unpacked import THRASHING_ADVICE


@dataclass(frozen=True, eq=False)
class Program:
    """All that an actor needs to compute any batch. It is opened once, by the trainer, and pickled."""

    graph: Graph
    sources: Mapping[Operator[Any], Source]

    @classmethod
    def open(cls, graph: Graph) -> Program:
        nodes = (*graph.outputs, *(node for op in graph.operators for node in op.nodes()))
        sources = {op: op.open_in(graph) for op in graph.operators if isinstance(op, Reader)}
        for reader, source in sources.items():
            if not len(source):
                raise DatasetError(f"{reader} found no samples.")
        for group in _paired_groups(list(sources)):
            sources.update(zip(group, paired({reader: sources[reader] for reader in group}), strict=True))
        for node in nodes:
            if isinstance(node.source, Reader):
                sources[node.source].require_output(node.index)
        program = cls(graph, dict(sources.items()))
        program.share_indexes()
        program._warn_of_thrashing()
        return program

    def share_indexes(self) -> None:
        """Gives up this process's own copy of each large index, for the one that its node shares."""
        for source in self.sources.values():
            if not isinstance(source, DatasetSource):  # Its arrays would be the user's data.
                share_arrays(source)

    @property
    def readers(self) -> list[Reader]:
        return [operator for operator in self.sources if isinstance(operator, Reader)]

    @property
    def length(self) -> int | None:
        """The samples of the first reader, which make an epoch. None for a graph without a reader."""
        return next((source.epoch_length for source in self.sources.values()), None)

    @property
    def reads_in_order(self) -> bool:
        """Whether a source has state, so that one process must read its steps in order."""
        return any(source.needs_one_process for source in self.external_sources)

    @property
    def has_gpu_output(self) -> bool:
        return any(node.device == "gpu" for node in self.graph.outputs)

    def ordering(self, size: int | None = None) -> Ordering:
        """The order of the first reader and those paired with it. `size` is for a graph without a reader."""
        if self.length is None:
            if size is None:
                raise ArgumentError("This pipeline has no reader to tell an epoch's length. Pass `size`.")
            return Ordering(size)
        if size not in (None, self.length):
            raise ArgumentError(f"`size` is {size}, but the reader has {self.length} samples. Leave it out.")
        return self._ordering_of(_paired_groups(self.readers)[0])

    @cached_property
    def unpaired(self) -> dict[Operator[Any], UnpairedOrder]:
        """The order of each reader that is not paired with the first."""
        orders: dict[Operator[Any], UnpairedOrder] = {}
        for number, group in enumerate(_paired_groups(self.readers)[1:]):
            if group[0].bucket_size is not None:
                raise ArgumentError(
                    f"{group[0]} is not paired with the first reader, so it takes no buckets."
                )
            # Programs for DALI give each shard's reader another seed, and the shards must stay disjoint.
            name = f"{number}" if (group[0].num_shards or 1) > 1 else f"{number}:{group[0].seed}"
            orders |= dict.fromkeys(group, UnpairedOrder(self._ordering_of(group), name, self.length or 0))
        return orders

    @cached_property
    def external_sources(self) -> list[ExternalSource]:
        return [operator for operator in self.graph.operators if isinstance(operator, ExternalSource)]

    def _ordering_of(self, group: list[Reader]) -> Ordering:
        sources = [self.sources[reader] for reader in group]
        blocks = next((source.blocks for source in sources if source.blocks is not None), None)
        first, *others = (reader.ordering(self.sources[reader], blocks) for reader in group)
        if any(other.description != first.description for other in others):
            raise ArgumentError(
                "Paired readers share one order, so they must all shuffle alike. Readers that are not to be "
                "paired need different seeds."
            )
        return first

    def class_names(self, reader_name: str | None = None) -> list[str] | None:
        """The name of each label of that reader, or of the first that has any. None where there are none."""
        readers = [reader for reader in self.readers if reader_name in (None, reader.name)]
        if reader_name is not None and not readers:
            raise ArgumentError(f"This pipeline has no reader named {reader_name!r}.")
        found = (self.sources[reader].class_names for reader in readers)
        return next((list(names) for names in found if names is not None), None)

    def _warn_of_thrashing(self) -> None:
        needed = sum(source.unpacked_bytes for source in self.sources.values())
        if not needed or self.readers[0].streaming or not (ordering := self.ordering()).shuffle:
            return
        if ordering.mixture is not None and (window := self.readers[0].shuffle_window):
            needed = needed * window // ordering.mixture.stream.size
        if isinstance(ordering.windows, Windows):
            needed = needed * ordering.windows.blocks_each // len(ordering.windows.blocks)
        if needed > (limit := Cache("blocks").limit()):
            message = "The disk cache will thrash: this shuffle needs %s bytes at once, and it holds %s. %s"
            log.warning(message, f"{needed:,}", f"{limit:,}", THRASHING_ADVICE)

    def fingerprint(self, ordering: Ordering) -> dict[str, Any]:
        """What a saved state must agree on. It survives moving the data."""
        found = {**ordering.description, "names": self._names, "contents": self._contents}
        if self.unpaired:
            found["unpaired"] = [order.description for order in self.unpaired.values()]
        return found

    @property
    def version_1_listings(self) -> list[str]:
        """For each reader whose data states of version 1 list otherwise, how to list it as they do."""
        listings = ((reader, source.version_1_listing) for reader, source in self.sources.items())
        return [f"pass {arguments} to {reader}" for reader, arguments in listings if arguments]

    @cached_property
    def _contents(self) -> str:
        return ",".join(source.contents() for source in self.sources.values())

    @cached_property
    def _names(self) -> str:
        return ",".join(source.fingerprint() for source in self.sources.values())


def _paired_groups(readers: list[Reader]) -> list[list[Reader]]:
    """The readers that share each order, as they were defined. One without a seed joins the first seed."""
    seeds = [None if reader.seed is None or reader.seed < 0 else reader.seed for reader in readers]
    first = next((seed for seed in seeds if seed is not None), None)
    groups: dict[int | None, list[Reader]] = {}
    for reader, seed in zip(readers, seeds, strict=True):
        groups.setdefault(first if seed is None else seed, []).append(reader)
    return list(groups.values())
