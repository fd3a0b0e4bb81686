"""What all readers have in common."""

from collections.abc import Collection
from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar, Literal

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.counters import timed
from raydali.data import Dataset
from raydali.data.columns import numbers
from raydali.data.dataset import insides
from raydali.errors import ArgumentError
from raydali.graph.graph import Graph
from raydali.operators.base import Op, Path
from raydali.operators.context import Context
from raydali.operators.decoders import Image
from raydali.order.buckets import Buckets
from raydali.order.ordering import Ordering
from raydali.order.tracks import Tracks
from raydali.order.windows import Windows
from raydali.sources.source import Source

_MOST_TRACKS = 1 << 20


class Reader(Op):
    """An operator that reads the samples that the epoch's order names.

    Args:
        device: Readers run on the host.
        random_shuffle: Reads each epoch in a fresh permutation of the whole dataset.
        shuffle_after_epoch: The same as `random_shuffle`.
        shuffle_window: Shuffles the dataset's blocks, and then about this many samples at a time. It is for
            compressed or Parquet data that is larger than the disk cache, or widens `streaming`'s shuffle.
        streaming: Shuffles in an order made for object stores, in which each rank reads its own shards from
            front to back, and opens sharded data by the shards' counts alone.
        tracks: Under `streaming`, how many places of the data are read side by side. By default 384 to 3,072.
            Each byte is fetched once where the number of ranks divides it.
        weights: One weight a sample. Each epoch then draws its samples with replacement, in proportion.
        bucket_by: One number a sample, such as its duration or aspect ratio, or the field that holds it. Each
            run of `bucket_size` positions then holds samples of like value.
        bucket_size: The positions of such a run, which must be a multiple of the global batch.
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
    streaming: bool = False
    tracks: int | None = None
    weights: Any = None
    bucket_by: Any = None
    bucket_size: int | None = None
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

    def open_for(self, used: Collection[int]) -> Source:
        """Like `open`, for a pipeline that uses only these outputs."""
        return self.open()

    def open_in(self, graph: Graph) -> Source:
        """Like `open`, for what this graph does with its outputs."""
        nodes = (*graph.outputs, *(node for operator in graph.operators for node in operator.nodes()))
        return self.open_for({node.index for node in nodes if node.source is self})

    def as_dataset(self) -> Dataset | None:
        """The same samples with all their fields, where they have any."""
        return None

    def field_values(self, name: str, source: Source) -> HostArray:
        """Each sample's number in this field."""
        dataset = self.as_dataset()
        samples = None if dataset is None else insides(dataset)[0].for_reader(self.streaming)
        if samples is None or samples.fingerprint() != source.fingerprint():
            raise ArgumentError(
                f"{self} cannot look up the field {name!r} of its samples. Give `bucket_by` an array, or "
                "read a dataset of raydali.data with fn.readers.dataset."
            )
        return numbers(samples, name)

    def check(self) -> None:
        self.require_within("num_shards", 1)
        self.require_within("shard_id", 0, (self.num_shards or 1) - 1)
        self.require_within("shuffle_window", 1)
        self.require_at_most_one("shuffle_window", "weights")
        self.require_within("tracks", 1, _MOST_TRACKS)
        if self.tracks is not None and not self.streaming:
            raise ArgumentError("`tracks` needs streaming=True.")
        if self.weights is not None and self.streaming:
            raise ArgumentError(
                "`weights` draws samples from all over the data, so they cannot be streamed. Weight whole "
                "datasets with data.mix, or leave out `streaming`."
            )
        if self.weights is not None:
            self.weights = _checked_weights(self.weights)
        if len(self.given("bucket_by", "bucket_size")) == 1:
            raise ArgumentError("`bucket_by` and `bucket_size` need each other.")
        self.require_within("bucket_size", 1)
        if self.bucket_by is not None and not isinstance(self.bucket_by, str):
            self.bucket_by = _one_number_a_sample("bucket_by", self.bucket_by)

    def ordering(self, source: Source, blocks: Ints | None = None) -> Ordering:
        ordering = self._unbucketed(source, blocks)
        if self.bucket_size is None:
            return ordering
        if isinstance(self.bucket_by, str):  # The field is read once.
            self.bucket_by = self.field_values(self.bucket_by, source).astype(np.float64)
        if len(self.bucket_by) != len(source):
            raise ArgumentError(
                f"{self} has {len(self.bucket_by)} values in `bucket_by` for its {len(source)} samples."
            )
        for index in np.flatnonzero(np.isnan(self.bucket_by))[:1].tolist():
            raise ArgumentError(f"{self}: `bucket_by` is not a number for {source.describe(index)}.")
        buckets = Buckets(self.bucket_by, self.bucket_size, self.shuffle_window, ordering.tracks)
        return replace(ordering, buckets=buckets)

    def _unbucketed(self, source: Source, blocks: Ints | None) -> Ordering:
        length, shuffle = source.epoch_length, self.random_shuffle or self.shuffle_after_epoch
        in_blocks = self.streaming or self.shuffle_window is not None
        if (mixture := source.mixture) is not None:
            if in_blocks:
                stream = mixture.stream.windowed(self._windows, self.shuffle_window, blocks)
                mixture = replace(mixture, stream=stream)
            return Ordering(length, shuffle or in_blocks, mixture=mixture)
        if in_blocks:
            return Ordering(length, True, windows=self._windows(self.shuffle_window, length, blocks))
        if self.weights is None:
            return Ordering(length, shuffle)
        if len(self.weights) != length:
            raise ArgumentError(f"{self} has {len(self.weights)} weights for its {length} samples.")
        return Ordering(length, True, self.weights)

    def _windows(self, samples: int | None, length: int, blocks: Ints | None) -> Windows | Tracks:
        if samples is None or self.streaming:
            return Tracks.over(self.tracks, samples, length, blocks)
        return Windows.over(samples, length, blocks)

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

    def is_upright(self, context: Context) -> bool | None:
        """Whether any of the pipeline's decoders turns these images upright, or None if none decodes them."""
        downstream: set[object] = {self}
        choices = []
        for operator in context.ordinals:  # Each follows all that it reads.
            if any(node.source in downstream for node in operator.nodes()):
                downstream.add(operator)
                if isinstance(operator, Image):
                    choices.append(operator.adjust_orientation)
        return any(choices) if choices else None


class ShardReader(Reader):
    """A reader of files that hold many samples each.

    Args:
        index: The folder that `raydali index` wrote for this data, unless that lies beside it.
    """

    _: KW_ONLY
    index: Path | None = None


def _one_number_a_sample(name: str, given: Any) -> HostArray:
    """A private copy as float64, made without a Python object for each number."""
    try:
        values = np.asarray(given).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        values = np.array(0.0)
    if values.ndim != 1:
        raise ArgumentError(
            f"`{name}` must be a list or an array of one number a sample, but is {given!r:.80}."
        )
    return values


def _checked_weights(given: Any) -> HostArray:
    weights = _one_number_a_sample("weights", given)
    if not ((weights >= 0).all() and 0 < weights.sum() < np.inf):
        raise ArgumentError("`weights` must be finite and not negative, and not all zero.")
    return weights
