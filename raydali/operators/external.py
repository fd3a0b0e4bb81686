"""`fn.external_source`."""

from __future__ import annotations

import hashlib
import inspect
import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal, TypeVar

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.counters import timed
from raydali.errors import ArgumentError, OperatorError, RaydaliError
from raydali.graph.enums import DALIDataType
from raydali.operators.base import Op
from raydali.operators.context import Context
from raydali.operators.foreign import batch_of, copy_of, delivered, is_on_gpu, outputs_in
from raydali.operators.generators import Seed, States, global_generators
from raydali.operators.tape import EndOfTapeError, Stretch, Tape, is_generator_function, is_iterable
from raydali.operators.user_code import call_each
from raydali.operators.values import move
from raydali.order.draws import derive_key
from raydali.order.external import lone_turn
from raydali.order.schedule import Request, Turn

T = TypeVar("T")
_STEPS_BEHIND = 3
"""Besides those in flight, a loop may go back over a step that it peeked at, and one that failed."""


@dataclass(frozen=True)
class SampleInfo:
    """What an external source is told when it is asked for one sample."""

    idx_in_epoch: int
    idx_in_batch: int
    iteration: int
    epoch_idx: int


@dataclass(frozen=True)
class BatchInfo:
    """What an external source with `batch_info=True` is told when it is asked for one batch."""

    iteration: int
    epoch_idx: int


class EndOfDataError(RaydaliError):
    """An external source has ended its epoch. DALI's iterators and `Pipeline.run` raise StopIteration.

    Attributes:
        lost: The rows that it gave to the step before it ended.
    """

    def __init__(self, message: str, lost: int = 0) -> None:
        super().__init__(message)
        self.lost = lost


class _Progress:
    """What one process has read of a source. A copy in another process starts afresh."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.tape: Tape[Any] | None = None
        self.key: int | None = None
        self.generators: States = {}
        self.digest: tuple[Any, str] | None = None
        self.fed: deque[Any] = deque()
        self.was_fed = threading.Condition()
        self.last: Any = None
        self.by_turn: weakref.WeakKeyDictionary[Turn, Any] = weakref.WeakKeyDictionary()

    def __reduce__(self) -> tuple[Any, ...]:
        return _Progress, ()


class ExternalSource(Op, name="external_source"):
    """Brings in data from Python: NumPy, CuPy, PyTorch or JAX arrays, numbers, bytes or strings.

    A function of one argument is asked for any step at any time, so it must depend on that argument alone.
    Any other source is read in order, in one actor, and after a resume it is read again up to its place.
    `DistributedIterator` gives each rank a share of either kind.

    - With `sharded=True` a source resumes only on as many ranks, and one of whole batches only with the same
      batch size.
    - Beside a reader, samples are dealt out one by one, so that they stay paired. There a function of the
      step must say `sharded=True` or `False`, as it could mean either.
    - A source that is read in order carries on from epoch to epoch. With `cycle="raise"` it starts again at
      each, so a resume reads only that epoch again. If that takes long, raise `timeout`.
    - It must give the same items on every rank and every time. A first item that differs is an error.

    Args:
        source: A function of one argument, a function of none, a generator function or an iterable. Raising
            StopIteration ends the epoch. Without a source, pass data by `name` to `Pipeline.run` or
            `Pipeline.feed_input`.
        num_outputs: Where given, the source returns a tuple of that many items, and the result is a list.
        batch: Whether the source gives a batch at a time: an array whose first axis counts the samples, or a
            list of samples. A function then gets the step's number. Otherwise it gives one sample at a time,
            and a function gets a `types.SampleInfo`. The default is True, unless `parallel` is set.
        batch_info: Passes a `types.BatchInfo` in place of the step's number.
        cycle: What follows the end of an iterable or a generator function. "quiet" or True starts it again,
            "raise" ends the epoch first, and "no" or False only ends the epoch.
        layout: The layout of all outputs, or a list that may leave the last ones without.
        dtype: The type that each output must have.
        ndim: The number of dimensions that each output's samples must have.
        repeat_last: Without a source, repeats the last batch where no new one was fed.
        blocking: Without a source, waits until another thread feeds a batch, rather than raising.
        cuda_stream: Where the source writes its GPU arrays on a stream of its own, any value here makes each
            copy wait for the GPU's work.
        parallel: Makes `batch=False` the default, as in DALI. To run a source in parallel, use more actors.
        sharded: Whether the source gives only this rank's share, so that `DistributedIterator` takes all of
            it, and tells a function the rank's own count of steps or samples.
    """

    source: Any = None
    num_outputs: int | None = None
    _: KW_ONLY
    device: Literal["cpu", "gpu"] | None = None
    batch: bool | None = None
    batch_info: bool = False
    cycle: bool | Literal["no", "quiet", "raise"] = False
    layout: str | Sequence[str] | None = None
    dtype: DALIDataType | Sequence[DALIDataType] | None = None
    ndim: int | Sequence[int] | None = None
    repeat_last: bool = False
    blocking: bool = False
    cuda_stream: Any = None
    parallel: bool = False
    sharded: bool | None = None

    tuning_hints = frozenset({"no_copy", "prefetch_queue_depth", "use_copy_kernel"})
    runs_user_code = reads_storage = gives_text = True
    sees_whole_batch = True  # Even a source of single samples is told its row and its step.

    @property
    def output_count(self) -> int:
        return self.num_outputs or 1

    @property
    def needs_one_process(self) -> bool:
        return not self._is_replayable

    @property
    def gives_batches(self) -> bool:
        return not self._by_sample

    def check(self) -> None:
        self.require_within("num_outputs", 1)
        if isinstance(self.layout, tuple):
            self.layout += ("",) * (self.output_count - len(self.layout))
        for name in ("layout", "dtype", "ndim"):
            self.require_length(name, *{1, self.output_count})
        self._progress = _Progress()
        self._by_sample = self.parallel if self.batch is None else not self.batch
        self._is_iterable = is_iterable(self.source)
        self._is_replayable = not self._is_iterable and callable(self.source) and _takes_argument(self.source)
        if not (self._is_iterable or callable(self.source) or self.source is None):
            raise ArgumentError(
                f"`source` must be a function or an iterable, not a {type(self.source).__name__}."
            )
        if self.cycle not in (False, "no") and (not self._is_iterable or inspect.isgenerator(self.source)):
            raise ArgumentError(
                "`cycle` needs a source that can start again: a collection or a generator function."
            )
        if self.batch_info and (self._by_sample or not self._is_replayable):
            raise ArgumentError("`batch_info` needs `batch=True` and a function that takes one argument.")
        if self.source is None and (self.num_outputs is not None or self._by_sample):
            raise ArgumentError("`num_outputs` and `batch=False` need a `source`.")
        if self.repeat_last and self.source is not None:
            raise ArgumentError("`repeat_last` applies to data that is fed, so it excludes `source`.")
        if self.blocking and (self.repeat_last or self.source is not None):
            raise ArgumentError("`blocking` waits to be fed, so it excludes `source` and `repeat_last`.")
        self.cuda_stream = self.cuda_stream is not None  # A stream means nothing in an actor's process.
        # Its batch may be short, which every other operator must know, so it runs before them all.
        self.serial -= 1 << 62

    def feed(self, data: Any, layout: str | None = None, turn: Turn | None = None) -> None:
        """Gives a source that has no `source` of its own the batch for that turn, or else queues it."""
        if self.source is not None:
            raise ArgumentError(f"{self} has a `source`, so it cannot be fed.")
        outputs = (self._checked(0, batch_of(self._written(data), layout or self._of("layout", 0) or "")),)
        if turn is None:
            self._queue(outputs)
        else:
            self._progress.by_turn[turn] = outputs

    def await_feed(self) -> None:
        """Returns once a batch is queued. The trainer waits here, where Ctrl-C reaches it, not the engine."""
        with self._progress.was_fed:
            self._progress.was_fed.wait_for(lambda: self._progress.fed)

    def run(self, context: Context) -> tuple[Batch, ...]:
        request, turn = context.request, self._turn(context)
        try:
            if self.source is None:
                outputs: tuple[Batch, ...] = self._next_fed(turn)
            elif self._by_sample and self._is_replayable:
                outputs = self._call(context, turn, lambda seed: self._ask_each(context, turn, seed))
            else:
                outputs = self._take(context, turn)
        except (StopIteration, EndOfTapeError) as end:
            lost = end.number - turn.read if isinstance(end, EndOfTapeError) and self._by_sample else 0
            hint = "" if self.sharded else " If it gives only this rank's share, pass sharded=True."
            raise EndOfDataError(
                f"{self} ran out at step {request.iteration} of epoch {request.epoch}. Pass a `size` that it "
                f"can fill, or make it cycle.{hint}",
                lost if 0 < lost < turn.global_batch else 0,
            ) from None
        self._agree_on_rows(context, {len(output) for output in outputs})
        return delivered(outputs, context.on_gpu)

    def _queue(self, item: Any) -> None:
        with self._progress.was_fed:
            self._progress.fed.append(item)
            self._progress.was_fed.notify_all()

    @staticmethod
    def _turn(context: Context) -> Turn:
        return context.request.turn or _turn_of(context.request)

    def _call(self, context: Context, turn: Turn, work: Callable[[Seed | None], T]) -> T:
        def in_turn(seed: Seed | None) -> T:
            with self._progress.lock, timed("user"):
                return work(seed)

        # Programs for DALI seed each rank's generators themselves, and all their ranks number steps alike.
        return context.generators.run(in_turn) if turn.is_shared else in_turn(None)

    def _ask_each(self, context: Context, turn: Turn, seed: Seed | None) -> tuple[Batch, ...]:
        request = context.request
        places = request.positions if context.sources else request.indices
        if self.sharded:
            places = places // (turn.global_batch // len(turn.own))
        infos = [
            SampleInfo(it, row, request.iteration, request.epoch) for row, it in enumerate(places.tolist())
        ]
        return self._from_samples(call_each(context, seed, lambda row: self._kept(self.source(infos[row]))))

    def _take(self, context: Context, turn: Turn) -> tuple[Batch, ...]:
        """The step's rows, of a source whose items are numbered."""
        request, size = context.request, 1 if self._by_sample else len(turn.own)
        has_laps = self.cycle == "raise" and (turn.is_shared or not context.sources)
        ranks = turn.global_batch // len(turn.own) if self.sharded else 1
        first = (turn.delivered if self._is_replayable or has_laps else turn.read) // (size * ranks)
        count = max(-(-turn.fresh // (size * ranks)), 1)
        if self.sharded and has_laps and turn.is_shared:  # The ranks' shares may differ by a sample.
            count = -(-int((turn.own < turn.left).sum()) // size)
            first, count = (first, count) if count else (max(first - 1, 0), 1)
        numbers, rows = np.divmod(self._places(turn, _rows_in(context, turn)), size)
        numbers = first + numbers.clip(max=count - 1)  # Padding repeats the last item.
        if self._is_replayable:
            items = self._call(
                context, turn, lambda seed: self._ask(context, turn, set(numbers.tolist()), seed)
            )
        else:
            ours = first + (self._places(turn, turn.own) // size).clip(max=count - 1)
            stretch = Stretch(
                request.epoch if has_laps else 0,
                range(first, first + count),
                {*ours.tolist(), *numbers.tolist()},
                opens_epoch=not turn.delivered,
                steps_kept=request.ahead + _STEPS_BEHIND,
            )
            libraries = len(global_generators())
            items = self._read(context, turn, stretch)
            if turn.is_shared and len(global_generators()) > libraries and is_generator_function(self.source):
                self._progress.tape = None  # It has imported PyTorch itself, too late for that to be seeded.
                items = self._read(context, turn, stretch)
        if self._by_sample:
            return self._from_samples([items[number] for number in numbers.tolist()])
        return _gathered([items[number] for number in numbers.tolist()], rows, request.valid, size)

    def _places(self, turn: Turn, rows: Ints) -> Ints:
        """Where these rows of the global batch lie among the samples that the step takes from the source."""
        if self.sharded:
            return turn.own.searchsorted(rows)
        return rows

    def _ask(self, context: Context, turn: Turn, numbers: set[int], seed: Seed | None) -> dict[int, Any]:
        request = context.request

        def ask(number: int, epoch: int) -> tuple[Batch, ...]:
            if seed is not None:
                seed(derive_key(self._key(context, turn), epoch, number))
            return self._from_batch(self.source(BatchInfo(number, epoch) if self.batch_info else number))

        if turn.is_compared and not self.sharded:
            progress, asked_with = self._progress, (request.seed, seed)
            if progress.digest is None or progress.digest[0] != asked_with:
                progress.digest = asked_with, _digest(ask(0, 0))
            context.digests[f"{context.ordinals[self]}/0"] = progress.digest[1]
        return {number: ask(number, request.epoch) for number in numbers}

    def _read(self, context: Context, turn: Turn, stretch: Stretch) -> dict[int, Any]:
        progress, key = self._progress, self._key(context, turn) if turn.is_shared else None
        with ExitStack() as stack:
            if key is not None:
                seed = stack.enter_context(context.generators.resumed(progress.generators, key))
            stack.enter_context(progress.lock)
            stack.enter_context(timed("user"))
            if progress.tape is None or progress.key != key:
                cycle = self.cycle if isinstance(self.cycle, str) else "quiet" if self.cycle else "no"
                keep = self._kept if self._by_sample else self._from_batch
                progress.tape, progress.key = Tape(self.source, cycle, keep), key
            items = progress.tape.take(
                stretch, lambda lap: None if key is None else seed(derive_key(key, lap))
            )
            first = progress.tape.firsts.get(stretch.lap)
            if key is not None and not self.sharded and first is not None:
                if progress.digest is None or progress.digest[0] is not first:
                    progress.digest = (
                        first,
                        _digest(self._from_samples([first]) if self._by_sample else first),
                    )
                context.digests[f"{context.ordinals[self]}/{stretch.lap}"] = progress.digest[1]
        return items

    def _key(self, context: Context, turn: Turn) -> int:
        """Seeds the source alike on all the ranks that divide it."""
        rank = int(turn.own[0]) if self.sharded else ""
        return derive_key("source", context.request.seed, context.ordinals[self], rank)

    def _next_fed(self, turn: Turn) -> Any:
        progress = self._progress
        if turn in progress.by_turn:  # A step runs again where it is mended.
            return progress.by_turn[turn]
        if progress.fed:
            progress.last = progress.by_turn[turn] = progress.fed.popleft()
        elif progress.last is None or not self.repeat_last:
            raise OperatorError(
                "it has no data. Pass a batch to Pipeline.run() or feed_input(), by its name."
            )
        return progress.last

    def _written(self, data: Any) -> Any:
        if self.cuda_stream and is_on_gpu(data):
            import cupy

            cupy.cuda.runtime.deviceSynchronize()
        return data

    def _kept(self, item: Any) -> Any:
        if self.num_outputs is None:
            return copy_of(self._written(item))
        return [copy_of(self._written(output)) for output in outputs_in(item, self.num_outputs)]

    def _from_batch(self, result: Any) -> tuple[Batch, ...]:
        outputs = [result] if self.num_outputs is None else outputs_in(result, self.num_outputs)
        return tuple(
            self._checked(number, batch_of(self._written(output), self._of("layout", number) or ""))
            for number, output in enumerate(outputs)
        )

    def _from_samples(self, results: list[Any]) -> tuple[Batch, ...]:
        if self.num_outputs is None:
            return self._from_batch(results)
        return self._from_batch(list(zip(*(outputs_in(r, self.num_outputs) for r in results), strict=True)))

    def _of(self, name: str, output: int) -> Any:
        values = self.constant(name) or (None,)
        return values[output % len(values)]

    def _checked(self, output: int, batch: Batch) -> Batch:
        if (dtype := self._of("dtype", output)) is not None and dtype.numpy != batch.dtype:
            raise OperatorError(f"`dtype` is {dtype.name}, but output {output} is {batch.dtype}.")
        if (ndim := self._of("ndim", output)) not in (None, batch.ndim):
            raise OperatorError(f"`ndim` is {ndim}, but the samples of output {output} have {batch.ndim}.")
        return batch

    def _agree_on_rows(self, context: Context, lengths: set[int]) -> None:
        request, rows = context.request, min(lengths)
        may_shrink = context.ordinals[self] == 0 and not context.sources
        if (
            len(lengths) > 1
            or not 0 < rows <= context.batch_size
            or (rows < context.batch_size and not may_shrink)
        ):
            found = " and ".join(map(str, sorted(lengths)))
            raise OperatorError(f"it gave {found} samples, but this step has {context.batch_size}.")
        if rows < context.batch_size:
            context.request = request.select(slice(rows))


def _turn_of(request: Request) -> Turn:
    """The turn of a request that no iterator numbered."""
    before = request.iteration * len(request.positions)
    return replace(lone_turn(len(request.positions)), delivered=before, read=before)


def _rows_in(context: Context, turn: Turn) -> Ints:
    """Each row's place in the global batch. A row that is being replaced takes that of one that is not."""
    positions = context.request.positions
    rows = positions - turn.delivered if turn.is_shared else np.arange(len(positions))
    is_bad = np.isin(positions, list(context.attempts))
    if not context.sources and is_bad.any() and not is_bad.all():
        rows[is_bad] = np.resize(rows[~is_bad], is_bad.sum())
    return rows


def _gathered(items: list[tuple[Batch, ...]], rows: Ints, valid: HostArray, size: int) -> tuple[Batch, ...]:
    """Row `rows[i]` of batch `items[i]` for each i. A short batch that is taken whole stays short."""
    for given in {tuple(map(len, item)) for item in items}:
        if len(set(given)) > 1 or not 0 < given[0] <= size:
            found = " and ".join(map(str, sorted(set(given))))
            raise OperatorError(f"it gave {found} samples, but this step has {size}.")
    is_whole = len(rows) == size or len(rows) <= len(items[0][0])
    if is_whole and all(item is items[0] for item in items) and (rows == np.arange(len(rows))).all():
        return tuple(batch.part(range(min(len(rows), len(batch)))) for batch in items[0])
    lengths = np.array([len(item[0]) for item in items])
    if (valid & (rows >= lengths)).any():
        raise OperatorError(
            f"it gave {lengths.min()} samples, but a batch that is divided needs {size}, unless it is the "
            "epoch's last. Check `size`, or give single samples with batch=False."
        )
    found_rows = list(zip(items, (rows % lengths).tolist(), strict=True))
    return tuple(
        replace(
            Batch.from_samples([item[output].sample(row) for item, row in found_rows], batch.layout),
            is_text=batch.is_text,
        )
        for output, batch in enumerate(items[0])
    )


def _digest(outputs: tuple[Batch, ...]) -> str:
    digest = hashlib.blake2b(digest_size=16)
    for batch in outputs:
        digest.update(move(batch, to_gpu=False).data.tobytes())
    return digest.hexdigest()


def _takes_argument(function: Any) -> bool:
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError):
        return False
    return True
