"""DALI's shards: each pipeline reads one contiguous part of the epoch's order, and the parts rotate."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from raydali.batch import Ints
from raydali.errors import ArgumentError
from raydali.order.draws import derive_key
from raydali.order.ordering import Ordering
from raydali.order.permutation import permute
from raydali.order.schedule import Request, Step, steps_in


@dataclass(frozen=True, eq=False)
class Shards:
    """One pipeline's part of every epoch.

    Attributes:
        ordering: The order of the whole dataset.
        first: The shard that epoch 0 reads.
        count: The number of shards.
        rotate: Whether each epoch moves on to the next shard.
        pad: Whether rows past a shard's end repeat its last sample, rather than take those that come next.
        shared_seed: Keys the order that is cut into shards. A step's own seed often differs from rank to
            rank, so it only orders the samples within a shard, unless there is one shard and this is None.
    """

    ordering: Ordering
    first: int = 0
    count: int = 1
    rotate: bool = True
    pad: bool = False
    shared_seed: int | None = None

    def __post_init__(self) -> None:
        if not self.smallest:
            raise ArgumentError(
                f"num_shards is {self.count}, but the dataset has only {self.ordering.length} samples. "
                "Use fewer shards."
            )

    @property
    def smallest(self) -> int:
        return self.ordering.length // self.count

    @property
    def largest(self) -> int:
        return -(-self.ordering.length // self.count)

    def span(self, epoch: int) -> range:
        """The positions of the epoch's order that this pipeline reads."""
        shard, length = self._shard(epoch), self.ordering.length
        return range(shard * length // self.count, (shard + 1) * length // self.count)

    def request(self, step: Step, rows: int, iteration: int) -> Request:
        """The `rows` samples that follow the first `step.delivered` of this epoch's shard."""
        span, offsets = self.span(step.epoch), step.delivered + np.arange(rows, dtype=np.int64)
        valid = offsets < len(span)
        # Rows past the end get positions that no row of any shard shares, and so draws of their own.
        spare = self.ordering.length + offsets * self.count + self._shard(step.epoch)
        positions = np.where(valid, span.start + offsets, spare)
        if self.pad:
            indices = self._samples(step.seed, step.epoch, offsets.clip(max=len(span) - 1))
        else:
            indices = np.concatenate(list(self._running_on(step, offsets)))
        shared_seed = self.shared_seed if self.count == 1 else self.shared_seed or 0
        order_seed = step.seed if shared_seed is None else shared_seed
        buckets = self.ordering.bucket_values(order_seed, step.epoch, span.start + step.delivered, rows, span)
        return Request(
            step.seed, step.epoch, positions, indices, valid, iteration, shared_seed, buckets=buckets
        )

    def require_whole_buckets(self, batch_size: int) -> None:
        """Refuses steps that would run from one bucket into another."""
        if self.ordering.buckets is not None:
            self.ordering.buckets.require_multiple_of(batch_size)
            if not self.pad and self.ordering.length % (self.count * batch_size):
                raise ArgumentError(
                    "Under `bucket_by`, an epoch's last batch cannot be filled from the next epoch. Give the "
                    "reader pad_last_batch=True, or use DistributedIterator."
                )

    def _shard(self, epoch: int) -> int:
        return (self.first + epoch * self.rotate) % self.count

    def _running_on(self, step: Step, offsets: Ints) -> Iterator[Ints]:
        epoch = step.epoch
        while len(offsets):
            length = len(self.span(epoch))
            yield self._samples(step.seed, epoch, offsets[offsets < length])
            offsets, epoch = offsets[offsets >= length] - length, epoch + 1

    def _samples(self, seed: int, epoch: int, offsets: Ints) -> Ints:
        if self.count == 1 and self.shared_seed is None:
            return self.ordering.indices(seed, epoch, offsets)
        span = self.span(epoch)
        if self.ordering.shuffle and not self.ordering.is_arranged:
            offsets = permute(offsets, len(span), derive_key("shard", seed, epoch, self._shard(epoch)))
        return self.ordering.indices(self.shared_seed or 0, epoch, span.start + offsets, span)


@dataclass(frozen=True, eq=False)
class EpochSchedule:
    """Starts every epoch at the start of a shard, and gives every shard the same number of steps.

    Attributes:
        shards: What is read.
        batch_size: The rows of a step.
        rows: The rows of an epoch.
        drop: Whether a last step that `rows` does not fill is left out.
        trim: Whether the rows past the shard's end are left out, but for one where none would remain.
    """

    shards: Shards
    batch_size: int
    rows: int
    drop: bool = False
    trim: bool = False

    def __post_init__(self) -> None:
        self.shards.require_whole_buckets(self.batch_size)

    def request(self, step: Step) -> Request:
        rows = self.batch_size
        if self.trim:
            rows = min(rows, max(len(self.shards.span(step.epoch)) - step.delivered, 1))
        return self.shards.request(step, rows, step.delivered // self.batch_size)

    def after(self, step: Step) -> Step:
        delivered = step.delivered + self.batch_size
        if steps_in(self.rows - delivered, self.batch_size, self.drop):
            return step._replace(delivered=delivered)
        return Step(step.seed, step.epoch + 1)


@dataclass(frozen=True, eq=False)
class RunningSchedule:
    """Full batches without end, each starting where the last one stopped, even across an epoch's end."""

    shards: Shards
    batch_size: int

    def __post_init__(self) -> None:
        self.shards.require_whole_buckets(self.batch_size)

    def request(self, step: Step) -> Request:
        return self.shards.request(step, self.batch_size, step.delivered // self.batch_size)

    def after(self, step: Step) -> Step:
        epoch, delivered = step.epoch, step.delivered + self.batch_size
        if self.shards.pad and delivered >= self.shards.largest:
            epoch, delivered = epoch + 1, 0
        while not self.shards.pad and delivered >= (length := len(self.shards.span(epoch))):
            epoch, delivered = epoch + 1, delivered - length
        return Step(step.seed, epoch, delivered)


@dataclass(frozen=True)
class CountingSchedule:
    """Numbers the rows of a pipeline that has no reader. Only its external source can end an epoch."""

    batch_size: int

    def request(self, step: Step) -> Request:
        positions = step.delivered + np.arange(self.batch_size, dtype=np.int64)
        valid = np.ones(self.batch_size, np.bool_)
        return Request(step.seed, step.epoch, positions, positions, valid, step.delivered // self.batch_size)

    def after(self, step: Step) -> Step:
        return step._replace(delivered=step.delivered + self.batch_size)
