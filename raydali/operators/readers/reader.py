"""What all readers have in common."""

from dataclasses import KW_ONLY
from typing import Any, ClassVar, Literal

import numpy as np

from raydali.batch import Batch, Ints
from raydali.counters import timed
from raydali.errors import ArgumentError
from raydali.operators.base import Op
from raydali.operators.context import Context
from raydali.order.ordering import Ordering
from raydali.order.windows import Windows
from raydali.sources.source import Source


class Reader(Op):
    """An operator that reads the samples that the epoch's order names.

    Args:
        device: Readers run on the host.
        random_shuffle: Reads each epoch in a fresh permutation of the whole dataset.
        shuffle_after_epoch: The same as `random_shuffle`.
        shuffle_window: Shuffles the dataset's blocks, and then about this many samples at a time. It is for
            compressed or Parquet data that is larger than the disk cache.
        weights: One weight a sample. Each epoch then draws its samples with replacement, in proportion.
        seed: Keys the order under DALI's iterators. `DistributedIterator` takes its own `seed` instead.
            Under either, readers with different seeds are not paired: each has its own order and length.
        shuffle_after_epoch_seed: Keys the permutation that all shards share, under DALI's iterators.
        shard_id: This pipeline's shard. Under `DistributedIterator` it must equal the rank, or be left out.
        num_shards: The number of shards. Under `DistributedIterator` it must equal the world size, or be
            left out.
        stick_to_shard: Under DALI's iterators, reads the same shard in every epoch.
        pad_last_batch: Under DALI's iterators, fills a shard's last batch by repeating its last sample.
    """

    _: KW_ONLY
    device: Literal["cpu"] | None = None
    random_shuffle: bool = False
    shuffle_after_epoch: bool = False
    shuffle_window: int | None = None
    weights: Any = None
    seed: int | None = None
    shuffle_after_epoch_seed: int | None = None
    shard_id: int | None = None
    num_shards: int | None = None
    stick_to_shard: bool = False
    pad_last_batch: bool = False

    gives_text = True
    needs_one_thread: ClassVar[bool] = False
    """Whether all its reads in a process must be made on one thread."""
    tuning_hints = frozenset(
        {
            "dont_use_mmap",
            "initial_fill",
            "lazy_init",
            "prefetch_queue_depth",
            "read_ahead",
            "skip_cached_images",
            "tensor_init_bytes",
        }
    )

    def open(self) -> Source:
        """Finds the dataset and indexes it."""
        raise TypeError(f"{type(self).__name__} names no dataset.")

    def check(self) -> None:
        self.require_within("num_shards", 1)
        self.require_within("shard_id", 0, (self.num_shards or 1) - 1)
        self.require_within("shuffle_window", 1)
        self.require_at_most_one("shuffle_window", "weights")
        if self.weights is not None:
            self.weights = _checked_weights(self.weights)

    def ordering(self, length: int, blocks: Ints | None = None) -> Ordering:
        if self.shuffle_window is not None:
            return Ordering(length, True, windows=Windows.over(self.shuffle_window, length, blocks))
        if self.weights is None:
            return Ordering(length, self.random_shuffle or self.shuffle_after_epoch)
        if len(self.weights) != length:
            raise ArgumentError(f"{self} has {len(self.weights)} weights for its {length} samples.")
        return Ordering(length, True, self.weights)

    @property
    def reads_storage(self) -> bool:
        return True

    def run(self, context: Context) -> tuple[Batch, ...]:
        with timed("read"):
            return context.sources[self].read(self.indices(context), context.allocate)

    def indices(self, context: Context) -> Ints:
        """The sample of each row."""
        order = context.unpaired.get(self)
        return context.request.indices if order is None else order.indices(context.request, context.attempts)

    def sample_name(self, context: Context, row: int) -> str:
        return context.sources[self].describe(int(self.indices(context)[row]))


def _checked_weights(given: Any) -> Any:
    """A private copy as float64, made without a Python object for each weight."""
    try:
        weights = np.asarray(given).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        weights = np.array(0.0)
    if weights.ndim != 1:
        raise ArgumentError(
            f"`weights` must be a list or an array of one number a sample, but is {given!r:.80}."
        )
    if not ((weights >= 0).all() and 0 < weights.sum() < np.inf):
        raise ArgumentError("`weights` must be finite and not negative, and not all zero.")
    return weights
