"""`fn.external_source`."""

from __future__ import annotations

import inspect
import itertools
import threading
from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Literal

from raydali.batch import Batch
from raydali.errors import ArgumentError, OperatorError, RaydaliError
from raydali.graph.enums import DALIDataType
from raydali.operators.base import Op
from raydali.operators.context import Context
from raydali.operators.foreign import batch_of, copy_of, delivered, outputs_in
from raydali.order.schedule import Request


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
    """An external source has ended its epoch. DALI's iterators and `Pipeline.run` raise StopIteration."""


class _Progress:
    """How far one process has read a source. A copy in another process starts afresh."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.iterator: Iterator[Any] | None = None
        self.fed: deque[tuple[Batch, ...]] = deque()
        self.ended_epoch: int | None = None
        self.epoch: int | None = None
        self.last: tuple[Batch, ...] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _Progress, ()


class ExternalSource(Op, name="external_source"):
    """Brings in data from Python: NumPy, CuPy, PyTorch or JAX arrays, numbers, or bytes.

    A function of one argument is asked for any step at any time, so it must depend on that argument alone.
    Such a source is shared among actors, and resumes exactly. Any other source can only be read in order:
    it runs in one actor, and after a resume or that actor's death it starts again from its own beginning.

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
        layout: The layout of each output.
        dtype: The type that each output must have.
        ndim: The number of dimensions that each output's samples must have.
        repeat_last: Without a source, repeats the last batch where no new one was fed.
        parallel: Makes `batch=False` the default, as in DALI. To run a source in parallel, use more actors.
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
    parallel: bool = False

    tuning_hints = frozenset({"no_copy", "prefetch_queue_depth", "use_copy_kernel"})
    runs_user_code = True
    sees_whole_batch = True  # Even a source of single samples is told its row and its step.

    @property
    def output_count(self) -> int:
        return self.num_outputs or 1

    @property
    def needs_one_process(self) -> bool:
        return not self._is_replayable

    def check(self) -> None:
        self.require_within("num_outputs", 1)
        for name in ("layout", "dtype", "ndim"):
            self.require_length(name, *{1, self.output_count})
        self._progress = _Progress()
        self._by_sample = self.parallel if self.batch is None else not self.batch
        self._is_iterable = hasattr(self.source, "__iter__") or _is_generator_function(self.source)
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
        # Its batch may be short, which every other operator must know, so it runs before them all.
        self.serial -= 1 << 62

    def feed(self, data: Any, layout: str | None = None) -> None:
        """Queues one batch for a source that has no `source` of its own."""
        if self.source is not None:
            raise ArgumentError(f"{self} has a `source`, so it cannot be fed.")
        self._progress.fed.append((self._checked(0, batch_of(data, layout or self._of("layout", 0) or "")),))

    def run(self, context: Context) -> tuple[Batch, ...]:
        request = context.request
        with self._progress.lock:
            try:
                outputs = self._ask(context) if self._is_replayable else self._read_on(request)
            except StopIteration:
                raise EndOfDataError(
                    f"{self} ran out at step {request.iteration} of epoch {request.epoch}. "
                    "Pass a `size` that it can fill, or make it cycle."
                ) from None
        self._agree_on_rows(context, {len(output) for output in outputs})
        return delivered(outputs, context.on_gpu)

    def _ask(self, context: Context) -> tuple[Batch, ...]:
        request = context.request
        if not self._by_sample:
            info = BatchInfo(request.iteration, request.epoch)
            return self._from_batch(self.source(info if self.batch_info else info.iteration))
        places = (request.positions if context.sources else request.indices).tolist()
        infos = [SampleInfo(place, row, request.iteration, request.epoch) for row, place in enumerate(places)]
        return self._from_samples([self.source(info) for info in infos])

    def _read_on(self, request: Request) -> tuple[Batch, ...]:
        progress = self._progress
        opens_epoch = progress.epoch not in (None, request.epoch, progress.ended_epoch)
        progress.epoch = request.epoch
        if progress.ended_epoch == request.epoch:  # Steps past the end were already in flight.
            raise StopIteration
        if self.source is None:
            return self._next_fed()
        try:
            try:
                return self._next(len(request.positions))
            except StopIteration:
                if not opens_epoch:
                    raise
                # The last epoch took exactly all that there was, so this is its end and not the new one's.
                return self._next(len(request.positions))
        except StopIteration:
            progress.ended_epoch = request.epoch
            raise

    def _next_fed(self) -> tuple[Batch, ...]:
        progress = self._progress
        if progress.fed:
            progress.last = progress.fed.popleft()
        elif progress.last is None or not self.repeat_last:
            raise OperatorError(
                "it has no data. Pass a batch to Pipeline.run() or feed_input(), by its name."
            )
        return progress.last

    def _next(self, rows: int) -> tuple[Batch, ...]:
        if self._by_sample:
            # A generator may write each sample into the same array.
            return self._from_samples([self._kept(self._next_item()) for _ in range(rows)])
        return self._from_batch(self._next_item())

    def _kept(self, item: Any) -> Any:
        if self.num_outputs is None:
            return copy_of(item)
        return [copy_of(output) for output in outputs_in(item, self.num_outputs)]

    def _next_item(self) -> Any:
        progress = self._progress
        if not self._is_iterable:
            return self.source()
        for attempt in itertools.count():
            if progress.iterator is None:
                progress.iterator = iter(self.source if hasattr(self.source, "__iter__") else self.source())
            try:
                return next(progress.iterator)
            except StopIteration:
                if self.cycle not in (False, "no"):
                    progress.iterator = None
                if attempt or self.cycle not in (True, "quiet"):
                    break
        raise StopIteration

    def _from_batch(self, result: Any) -> tuple[Batch, ...]:
        outputs = [result] if self.num_outputs is None else outputs_in(result, self.num_outputs)
        return tuple(
            self._checked(number, batch_of(output, self._of("layout", number) or ""))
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
            cut = {name: getattr(request, name)[:rows] for name in ("positions", "indices", "valid")}
            context.request = replace(request, **cut)


def _is_generator_function(source: Any) -> bool:
    return inspect.isgeneratorfunction(source) or inspect.isgeneratorfunction(type(source).__call__)


def _takes_argument(function: Any) -> bool:
    try:
        inspect.signature(function).bind(None)
    except (TypeError, ValueError):
        return False
    return True
