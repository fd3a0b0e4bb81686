"""`DataLoader`."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import torch
from torch.utils.data import default_collate, default_convert
from torch.utils.data._utils.pin_memory import pin_memory as pinned

from raydali.data.dataset import Dataset, insides
from raydali.engine.program import Program
from raydali.errors import ArgumentError, DatasetError, OperatorError, RaydaliError
from raydali.graph.arguments import conform, require_integer
from raydali.graph.graph import Graph
from raydali.graph.node import DataNode
from raydali.integrations.torch.arguments import order_of, refuse_others, require_map_style
from raydali.integrations.torch.fetching import OUTPUT, Collate, Fetcher, InlineFeed
from raydali.integrations.torch.iterator import DistributedIterator
from raydali.loading.feed import Feed, Share
from raydali.loading.loop import Loop
from raydali.loading.ranks import Ranks, given_ranks
from raydali.loading.setup import Loadable, Setup
from raydali.order.schedule import Step, StridedSchedule
from raydali.printable import log

_FIXED = ("dataset", "batch_size", "collate_fn", "drop_last")


class DataLoader(DistributedIterator):
    """Loads a map-style dataset as PyTorch's `DataLoader` does, but sharded over the ranks, and resumable.

    `random`, NumPy and PyTorch are seeded for each sample, so batches do not depend on the workers.

    It has the members of `DistributedIterator`, and finds its rank likewise.

    - `collate_fn` and a dataset's `__getitems__` are seeded once a batch, and PyTorch uses one thread. A
      generator that the dataset owns is not seeded.
    - The last batches are short, and all ranks get equally many. A rank with no sample left gets one again,
      and `is_padding` is then true: leave that batch out of a metric.
    - Each worker holds a pickled copy of the dataset, whose length must stay. `get_worker_info()` is None.
    - An error in your code is raised at its step. A further `next()` goes on to the following one.
    - A sampler must have the dataset's length, and a weighted one must draw with replacement.

    Args:
        dataset: Anything with a length and indexing.
        batch_size: The samples in one rank's batch. None delivers each sample as it is.
        shuffle: Reads each epoch in a fresh permutation.
        num_workers: Ray actors for this rank. 0 loads on the calling thread, without Ray.
        collate_fn: Makes a batch of a list of samples. By default PyTorch's.
        drop_last: Leaves out a last step that the samples do not fill on all ranks.
        seed: Keys the order and the draws, and must be equal on all ranks.
        sampler: PyTorch's `SequentialSampler`, `RandomSampler` or `WeightedRandomSampler`.
        pin_memory: Copies each batch to pinned memory.
        persistent_workers: Promises that the dataset does not change. Otherwise each loop checks it, and
            starts new workers if it has.
        prefetch_factor: The batches in flight for each worker.
        timeout: The seconds without progress after which a worker is replaced. 0 waits for ever.
        rank: As for `DistributedIterator`.
        world_size: Likewise.
        **others: PyTorch's other arguments, which are refused unless they have their defaults.
    """

    dataset: Any
    if TYPE_CHECKING:

        def __iter__(self) -> Iterator[Any]: ...

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = False,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        drop_last: bool = False,
        seed: int = 0,
        *,
        sampler: Any = None,
        pin_memory: bool = False,
        persistent_workers: bool = False,
        prefetch_factor: int | None = None,
        timeout: float = 300,
        rank: int | None = None,
        world_size: int | None = None,
        **others: Any,
    ) -> None:
        refuse_others(others)
        require_map_style(dataset)
        self.dataset, self.drop_last = dataset, conform("drop_last", drop_last, bool)
        self.batch_size = None if batch_size is None else require_integer("batch_size", batch_size, 1)
        default = default_convert if batch_size is None else default_collate
        self.collate_fn = default if collate_fn is None else conform("collate_fn", collate_fn, Callable)
        self.pin_memory = conform("pin_memory", pin_memory, bool) and _can_pin()
        self.persistent_workers = conform("persistent_workers", persistent_workers, bool)
        self._delivered: Step | None = None
        if prefetch_factor is not None:
            prefetch_factor = require_integer("prefetch_factor", prefetch_factor, 1)
        if not require_integer("num_workers", num_workers, 0) and prefetch_factor:
            raise ArgumentError("num_workers=0 fetches nothing ahead. Leave `prefetch_factor` out.")
        self._prefetch_factor, self._digest = prefetch_factor, b""
        self._require_a_step((given_ranks(rank, world_size) or Ranks(0, 1)).world_size)
        order = order_of(sampler, bool(conform("shuffle", shuffle, bool | None)), len(dataset))
        if isinstance(dataset, Dataset):  # Indexing a mix would give its first epoch every time.
            samples, order["mixture"] = insides(dataset)
            if order["mixture"] is not None and "weights" in order:
                raise ArgumentError(
                    "A mixed or balanced dataset has weights of its own. Leave `sampler` out."
                )
            dataset = Dataset(samples)
        self._fetcher = Fetcher(dataset, self.collate_fn, batch_size is not None)
        self._reader = Collate.create(fetcher=self._fetcher, **order)
        super().__init__(
            _Pipeline(self._reader, self.batch_size or 1),
            rank=rank,
            world_size=world_size,
            seed=seed,
            last_batch="drop" if drop_last else "partial",
            actors=num_workers,
            timeout=conform("timeout", timeout, float) or math.inf,
        )
        self._given_last_batch = "drop" if drop_last else None  # Otherwise a framework may choose.

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and name in vars(self):
            raise ArgumentError(f"A DataLoader's `{name}` cannot be changed. Make a new one.")
        super().__setattr__(name, value)

    @property
    def is_padding(self) -> bool:
        """Whether the batch last delivered only repeats a sample, as none was left for this rank."""
        if self._delivered is None:
            return False
        return not self._schedules(self._resolved_ranks())[0].request(self._delivered).valid.any()

    @property
    def num_workers(self) -> int:
        return self._options.actors

    def scale(self, actors: int) -> None:
        """Changes the number of workers, at any step. No batch changes."""
        stays_in_actors = require_integer("actors", actors, 0) and self._has_workers
        self._options = replace(self._options, actors=actors)
        if stays_in_actors and not self._prefetch_factor:
            super().scale(actors)
        else:
            self._reopen()

    def _schedules(self, ranks: Ranks) -> list[StridedSchedule]:
        self._require_a_step(ranks.world_size)
        return super()._schedules(ranks)

    def _make_loop(self, serial: int) -> Loop:
        if len(self.dataset) != self._ordering.length:
            raise DatasetError(
                f"The dataset had {self._ordering.length} samples, and now has {len(self.dataset)}. Make a "
                "new DataLoader."
            )
        if self._has_workers and not self.persistent_workers and self._survey()[0] != self._digest:
            self._reopen()
        return _Loop(self, serial)

    def _open_feed(self, shares: Sequence[Share]) -> Feed:
        if not self.num_workers:
            return InlineFeed(self._fetcher, shares[0].schedule)
        self._digest, self._reader.classes = self._survey()
        prefetch = self._prefetch_factor and self._prefetch_factor * self.num_workers
        self._options = replace(self._options, prefetch=prefetch)
        return super()._open_feed(shares)

    def _assemble(self, parts: list[dict[str, Any]]) -> Any:
        batch = parts[0][OUTPUT]
        if self._has_workers:
            from raydali.integrations.torch.packing import unpack

            batch = unpack(batch.data, self._reader.classes)
        return pinned(batch) if self.pin_memory else batch

    @property
    def _has_workers(self) -> bool:
        return not (self._closed or self._feed is None or isinstance(self._feed, InlineFeed))

    def _survey(self) -> tuple[bytes, list[type]]:
        from raydali.integrations.torch.packing import survey  # It imports Ray.

        try:
            return survey(self._fetcher)
        except Exception as error:
            raise ArgumentError(
                f"The dataset or `collate_fn` cannot be pickled for the workers: {error}. Open files and "
                "connections on first use and leave them out in __getstate__, or pass num_workers=0."
            ) from error

    def _require_a_step(self, world_size: int) -> None:
        if self.drop_last and len(self.dataset) < (rows := world_size * (self.batch_size or 1)):
            raise ArgumentError(
                f"drop_last=True leaves no step: the dataset has {len(self.dataset)} samples and a step "
                f"takes {rows}. Pass drop_last=False, or a smaller batch."
            )


@dataclass(frozen=True)
class _Pipeline(Loadable):
    reader: Collate
    batch_size: int

    def _setup(self) -> Setup:
        program = Program.open(Graph.leading_to([DataNode(self.reader, 0)]))
        return Setup(program, self.batch_size, None, None, lambda: None, None, (OUTPUT,))


class _Loop(Loop):
    """As under PyTorch, `next()` after the user's own error goes on to the next batch."""

    _iterator: DataLoader
    _has_failed = False

    def __len__(self) -> int:
        return len(self._iterator)

    def __next__(self) -> Any:
        loader = self._iterator
        if self._has_failed and self._serial == loader._running_loop:
            self._advance(loader._started())
        self._has_failed = False
        try:
            batch = super().__next__()
        except Exception as error:
            is_ours = isinstance(error, StopIteration | RaydaliError) and not isinstance(error, OperatorError)
            self._has_failed = self._step is not None and not is_ours
            raise
        loader._delivered = self._last
        return batch


def _can_pin() -> bool:
    if not (can := torch.cuda.is_available()):
        log.warning("pin_memory=True has no effect, as PyTorch finds no GPU.")
    return can
