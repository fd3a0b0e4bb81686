"""What DALI's iterators share: epochs, the last batch, resets and checkpoints."""

from __future__ import annotations

import enum
import weakref
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Literal, NamedTuple

import numpy as np
from typing_extensions import Self

from raydali.batch import Batch, Ints
from raydali.errors import ArgumentError, StateError
from raydali.graph.arguments import conform, require_integer
from raydali.loading.cursor import Place
from raydali.loading.delivery import GpuMemory, cupy_memory
from raydali.loading.outputs import output_names
from raydali.loading.setup import setup_of
from raydali.loading.stream import Stream, shards_of
from raydali.order.schedule import Request, steps_in
from raydali.order.shards import EpochSchedule, Shards
from raydali.pipeline import Pipeline, open_stream, program_of
from raydali.printable import log

__all__ = ["LastBatchPolicy"]


class LastBatchPolicy(enum.Enum):
    """What becomes of an epoch's last batch where the samples do not fill it."""

    FILL = 0
    DROP = 1
    PARTIAL = 2


class Delivery(NamedTuple):
    """One pipeline's part of a step.

    Attributes:
        outputs: A batch of at least one row for each output.
        rows: How many of those rows the user gets.
        request: Which samples they are, and which lie past the shard's end.
    """

    outputs: list[Batch]
    rows: int
    request: Request


class _DaliBaseIterator:
    """Steps through one or more pipelines together.

    Args:
        pipelines: A pipeline, a list of them, or another iterator whose pipelines this one takes over.
        output_map: A name for each output, unless the pipelines return a dict.
        size: The samples of an epoch over all pipelines. Without this or `reader_name`, only an external
            source can end an epoch.
        reader_name: The `name` of the reader whose shard is an epoch.
        auto_reset: Whether `next` begins the next epoch once it has raised StopIteration. A new `for` loop
            does so in any case.
        fill_last_batch: The old way to choose between `FILL` and `PARTIAL`.
        last_batch_padded: Fills a last batch as the reader's `pad_last_batch` does, where an epoch is one
            pass over the shard.
        last_batch_policy: What becomes of a last batch that the samples do not fill.
        prepare_first_batch: Has no effect. Loading begins at the first `next`.
        actors: The Ray actors for each pipeline, or 0 to work in this process. By default one if Ray is
            initialised, else 0.
    """

    _delivers_empty_batches = True
    _streams: Sequence[Stream] = ()
    _has_stopped = False
    # Subclasses written for DALI use its private attributes, so these and several below keep DALI's names.
    _first_batch = None

    def __init__(
        self,
        pipelines: Pipeline | Sequence[Pipeline] | _DaliBaseIterator,
        output_map: Sequence[str] | None = None,
        size: int = -1,
        reader_name: str | None = None,
        auto_reset: bool | str | None = False,
        fill_last_batch: bool | None = None,
        last_batch_padded: bool = False,
        last_batch_policy: LastBatchPolicy = LastBatchPolicy.FILL,
        prepare_first_batch: bool = True,
        *,
        actors: int | None = None,
    ) -> None:
        previous = pipelines if isinstance(pipelines, _DaliBaseIterator) else None
        given = previous._pipes if previous is not None else pipelines
        self._reader_name = reader_name
        self._counted_size = -1 if size is None else max(int(conform("size", size, float)), -1)
        auto_reset = conform("auto_reset", auto_reset, bool | Literal["yes", "no"] | None)
        self._auto_reset = auto_reset in (True, "yes")
        if not isinstance(last_batch_policy, LastBatchPolicy):
            raise ArgumentError(f"`last_batch_policy` must be a LastBatchPolicy, not {last_batch_policy!r}.")
        if fill_last_batch is not None:
            last_batch_policy = LastBatchPolicy.FILL if fill_last_batch else LastBatchPolicy.PARTIAL
        self._last_batch_policy = last_batch_policy
        self._drops = last_batch_policy is LastBatchPolicy.DROP
        self._trims = last_batch_policy is LastBatchPolicy.PARTIAL
        self._last_batch_padded = bool(last_batch_padded)
        self._actors = None if actors is None else require_integer("actors", actors, 0)
        self._given_names = output_map
        self._adopt(list(given) if isinstance(given, Sequence) else [given])  # type: ignore[list-item]
        if previous is not None:
            previous.close()
            self._move_to(previous._places())
        if (
            len({(stream.cursor.place.step.epoch, stream.cursor.place.taken) for stream in self._streams}) > 1
            and self._is_aligned
        ):
            raise StateError(
                "The pipelines stand at different steps. Give each its own checkpoint of one moment."
            )

    @property
    def size(self) -> int:
        """The samples of an epoch, as DALI counts them, or -1."""
        return self._size

    @property
    def _size(self) -> int:
        """Setting it gives epochs another length, from the running one on."""
        return self._counted_size

    @_size.setter
    def _size(self, size: int) -> None:
        if self._streams and size != self._counted_size:
            places, shards = self._places(), [stream.shards for stream in self._streams]
            rows = self._rows_of_size(int(size), shards[0])
            self.close()
            self._open_streams(rows, shards)
            self._move_to(places)
        self._counted_size = int(size)

    @property
    def _pipes(self) -> list[Pipeline]:
        """Setting it starts afresh with other pipelines. With none, the iterator is closed."""
        return self._pipe_list

    @_pipes.setter
    def _pipes(self, pipelines: Sequence[Pipeline] | None) -> None:
        is_open = bool(self._streams)
        self.close()
        self._pipe_list = list(pipelines or ())
        if is_open and pipelines:
            self._counted_size = self._counted_size if self._reader_name is None else -1
            self._adopt(self._pipe_list)

    @_pipes.deleter
    def _pipes(self) -> None:
        self._pipes = None

    @property
    def _counter(self) -> int:
        """The samples of the epoch so far, as `size` counts them. Setting it moves there.

        A count below one step begins the next epoch, as does any lower count once this one has finished.
        """
        count = self._places()[0].taken * self._counted_pipelines
        has_dropped = self._drops and self._has_stopped and count < self._size
        return count + has_dropped * self.batch_size * self._counted_pipelines

    @_counter.setter
    def _counter(self, count: int) -> None:
        if not self._streams or count == self._counter:
            return
        rows, was_finished = int(count) // self._counted_pipelines, self._is_finished()
        finishes = self._rows is not None and 0 < self._size <= count
        if not finishes and (rows < self.batch_size or (was_finished and count < self._counter)):
            self._begin_epoch()
            return
        rows = max(rows, self._rows or 0) if finishes else rows - rows % self.batch_size
        places = [place._replace(taken=rows) for place in self._places()]
        if self._is_aligned and not was_finished:
            has_more = steps_in((self._rows or 0) - rows, self.batch_size, self._drops)
            places = [
                Place(step._replace(delivered=rows) if has_more else step.next_epoch(), rows)
                for step, _, _ in places
            ]
        self._move_to(places)

    @property
    def _counter_per_gpu(self) -> Ints:
        """How far into each shard the epoch began. Whatever a subclass works out, that is at its start."""
        return np.zeros(self._shards_num, np.int64)

    @_counter_per_gpu.setter
    def _counter_per_gpu(self, counts: Ints) -> None:
        pass

    @property
    def _counted_pipelines(self) -> int:
        return self._num_gpus if self._reader_name is None else 1

    def __len__(self) -> int:
        return steps_in(self._rows or 0, self.batch_size, self._drops)

    def __iter__(self) -> Self:
        if self._is_finished():
            self._has_stopped = True
            self.reset()
        return self

    def __next__(self) -> Any:
        raise TypeError("Use the iterator of raydali.plugin.pytorch or raydali.plugin.jax.")

    def next(self) -> Any:
        """The next step."""
        return self.__next__()

    def reset(self) -> Self:
        """Begins the next epoch, even from the middle of this one. An untouched epoch is never skipped."""
        self._begin_epoch()
        return self

    def checkpoints(self) -> list[bytes]:
        """For each pipeline, the `checkpoint` argument that resumes after the last batch delivered."""
        return [stream.checkpoint(place) for stream, place in zip(self._streams, self._places(), strict=True)]

    def close(self) -> None:
        """Ends the actors and threads, which otherwise last as long as the iterator."""
        for stream in self._streams:
            stream.close()

    def _adopt(self, pipelines: list[Pipeline]) -> None:
        self._pipe_list, self._num_gpus = pipelines, len(pipelines)
        shards = [shards_of(program_of(pipeline)) for pipeline in pipelines]
        self.output_map: Sequence[str] = self._check_pipelines(self._given_names)
        self.batch_size = pipelines[0].batch_size
        if self._reader_name is None:
            self._open_streams(self._rows_of_size(self._size, shards[0]), shards)
        else:
            self._open_streams(self._require_a_step(self._adopt_reader(shards[0])), shards)

    def _open_streams(self, rows: int | None, shards: list[Shards | None]) -> None:
        """`rows` are those of each pipeline's epoch, before the last batch is filled or dropped."""
        self._rows = rows
        self._is_aligned = all(self._is_one_pass(part) for part in shards)
        self._streams = [
            open_stream(pipeline, self._schedule(part), self._actors, self._num_gpus, self._open_memory)
            for pipeline, part in zip(self._pipes, shards, strict=True)
        ]
        for stream in self._streams:  # The pipelines keep them, for `checkpoint`, and may outlive this.
            weakref.finalize(self, stream.let_go).atexit = False

    def _begin_epoch(self) -> None:
        self._has_stopped = False
        for stream in self._streams:
            if (
                self._rows is None
                and stream.shards is None
                and stream.is_replayable
                and stream.cursor.place.taken
            ):
                stream.cursor.run_out()  # The epochs are the external source's own.
            stream.reset()

    def _move_to(self, places: list[Place]) -> None:
        for stream, place in zip(self._streams, places, strict=True):
            stream.cursor.place = place

    def _places(self) -> list[Place]:
        """Where each pipeline stands after the last batch delivered."""
        return [stream.cursor.place for stream in self._streams]

    @staticmethod
    def _open_memory(gpu: int) -> GpuMemory:
        return cupy_memory(gpu)

    def _advance(self) -> list[Delivery]:
        """Takes one step of every pipeline, or of none."""
        before = [stream.cursor.place for stream in self._streams]
        try:
            if self._is_finished():
                raise StopIteration
            for stream in self._streams:
                stream.start()
            left = self._size - self._rows_behind() * self._num_gpus
            deliveries = []
            for stream in self._streams:
                deliveries.append(self._take(stream, left))
                left -= deliveries[-1].rows
        except BaseException as error:
            ended = any(stream.cursor.place.ended for stream in self._streams)
            for stream, place in zip(self._streams, before, strict=True):
                stream.cursor.place = (
                    stream.cursor.place if stream.cursor.place.ended else place._replace(ended=ended)
                )
            self._has_stopped = isinstance(error, StopIteration)
            if self._has_stopped and self._auto_reset:
                self.reset()
            raise
        return deliveries

    def _take(self, stream: Stream, left: int) -> Delivery:
        request, outputs = stream.take()
        rows = len(outputs[0])
        if self._trims:
            if self._is_aligned:
                rows = int(request.valid.sum())
            if self._reader_name is None and self._size > 0:
                rows = min(rows, left)
        return Delivery(outputs, rows, request)

    def _rows_behind(self) -> int:
        stream = self._streams[0]
        return stream.cursor.place.step.delivered if self._is_aligned else stream.cursor.place.taken

    def _is_finished(self) -> bool:
        stream = self._streams[0]
        if stream.cursor.place.ended or (
            self._is_aligned and stream.cursor.place.taken and not stream.cursor.place.step.delivered
        ):
            return True
        return self._rows is not None and not steps_in(
            self._rows - self._rows_behind(), self.batch_size, self._drops
        )

    def _check_pipelines(self, output_map: Any) -> list[str]:
        """Returns the outputs' names."""
        if len(batch_sizes := {pipeline.batch_size for pipeline in self._pipes}) != 1:
            raise ArgumentError(f"Pass pipelines of one batch size. These have: {sorted(batch_sizes)}.")
        if len(names := {output_names(output_map, setup_of(pipeline)) for pipeline in self._pipes}) > 1:
            raise ArgumentError(f"The pipelines must return the same keys in one order: {sorted(names)}.")
        return list(names.pop())

    def _rows_of_size(self, size: int, shards: Shards | None) -> int | None:
        if size < 0:
            return None
        rows = steps_in(require_integer("size", size, 1), self._counted_pipelines, self._drops)
        if self._drops and shards and rows == shards.largest:  # That size counts the padding.
            rows = shards.smallest
        return self._require_a_step(rows)

    def _require_a_step(self, rows: int) -> int:
        if not steps_in(rows, self.batch_size, self._drops):
            raise ArgumentError(
                f"LastBatchPolicy.DROP leaves no step: a pipeline has {rows} samples an epoch, and a batch "
                f"takes {self.batch_size}. Use FILL or PARTIAL, or a smaller batch."
            )
        return rows

    def _adopt_reader(self, shards: Shards | None) -> int:
        if self._size != -1:
            raise ArgumentError("`size` and `reader_name` exclude each other. Pass only `reader_name`.")
        metas = [pipeline.reader_meta(self._reader_name) for pipeline in self._pipes]
        for key in metas[0].keys() - {"shard_id"}:
            if len(values := {meta[key] for meta in metas}) > 1:
                raise ArgumentError(f"The pipelines' readers must agree on {key}, but have {sorted(values)}.")
        assert shards is not None
        if metas[0]["epoch_size"] != shards.ordering.length:
            raise ArgumentError(
                f"An epoch is a pass over the pipeline's first reader, and {self._reader_name!r} has another "
                "length. Define that reader first, or name the first."
            )
        self._size_no_pad, self._shards_num = shards.ordering.length, shards.count
        self._last_batch_padded |= shards.pad
        self._is_stick_to_shard = not shards.rotate
        self._shards_id = np.array([meta["shard_id"] for meta in metas])
        self._shard_sizes_per_gpu = np.diff(np.arange(shards.count + 1) * self._size_no_pad // shards.count)
        rows = shards.smallest if self._drops else shards.largest
        steps = steps_in(rows, self.batch_size, self._drops)
        self._counted_size = rows if self._drops or shards.pad else steps * self.batch_size
        ends_empty = self._trims and steps_in(shards.smallest, self.batch_size, False) < steps
        if ends_empty and self._delivers_empty_batches:
            log.warning(
                "Under LastBatchPolicy.PARTIAL, shards of %d samples end with a batch of no rows, to take "
                "as many steps as those of %d. Skip the loss there, or choose another batch size.",
                shards.smallest,
                shards.largest,
            )
        return rows

    def _is_one_pass(self, shards: Shards | None) -> bool:
        """Whether an epoch is one pass over the shard. Any other `size` cuts the reader's endless stream."""
        if shards is None or self._rows is None:
            return False
        filled = steps_in(shards.largest, self.batch_size, False) * self.batch_size
        return shards.smallest <= self._rows <= filled

    def _schedule(self, shards: Shards | None) -> EpochSchedule | None:
        if shards is None or self._rows is None or not self._is_aligned:
            return None
        shards = replace(shards, pad=shards.pad or self._last_batch_padded)
        return EpochSchedule(shards, self.batch_size, self._rows, self._drops, self._trims)
