"""One pass of a `DistributedIterator` over an epoch."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any, Protocol

from raydali.batch import Batch
from raydali.errors import RaydaliError, SampleError
from raydali.loading.cursor import Cursor
from raydali.loading.feed import Feed
from raydali.order.schedule import Step
from raydali.printable import log, plain


class Looped(Protocol):
    """What a loop needs of its iterator."""

    _cursor: Cursor
    _batch_size: int
    _max_errors: int
    _running_loop: int

    def _started(self) -> Feed: ...

    def _begin_loop(self, serial: int) -> tuple[Step, int]: ...

    def _check_place(self, steps: int | None, step: Step) -> None: ...

    def _check_sources(self, digests: Mapping[str, str]) -> None: ...

    def _assemble(self, parts: list[dict[str, Batch]]) -> dict[str, Any]: ...


class Loop:
    """What `iter()` returns. A step that raises is not used up: `next()` tries it again."""

    def __init__(self, iterator: Looped, serial: int) -> None:
        self._iterator, self._serial = iterator, serial
        self._step: Step | None = None
        self._last: Step | None = None
        self._steps = self._taken = self._replaced = 0
        self._has_ended = False

    def __iter__(self) -> Loop:
        return self

    def __next__(self) -> dict[str, Any]:
        iterator = self._iterator
        is_retired = self._serial < iterator._running_loop
        if self._step is not None and self._taken == self._steps:
            if not (self._has_ended or is_retired):
                assert self._last is not None
                iterator._check_place(None, self._last)
                iterator._cursor.end_loop(self._step)
                self._has_ended = True
            raise StopIteration
        if is_retired:
            raise RaydaliError(
                "This loop was retired when a newer loop over the same iterator began. An iterator runs one "
                "loop at a time: for two at once, make two iterators."
            )
        feed = iterator._started()
        if self._step is None:
            self._step, self._steps = iterator._begin_loop(self._serial)
            if not self._steps:  # A loaded state left only a tail, which "drop" omits.
                self._last, self._step = self._step, self._step.next_epoch()
                return next(self)
        iterator._check_place(self._taken + 1, self._step)
        fetched = feed.fetch(self._step)
        iterator._check_sources(fetched.digests)
        batch = iterator._assemble(fetched.parts)
        self._admit(fetched.replaced, self._step.epoch)
        self._advance(feed)
        return batch

    def _advance(self, feed: Feed) -> None:
        assert self._step is not None
        self._last, self._step, self._taken = self._step, feed.schedule.after(self._step), self._taken + 1
        self._iterator._cursor.advance(self._step, self._iterator._batch_size)

    def _admit(self, replaced: Collection[SampleError], epoch: int) -> None:
        limit = self._iterator._max_errors
        for count, error in enumerate(replaced, self._replaced + 1):
            if count > limit:
                advice = (
                    f"That is bad sample {count} on this rank in epoch {epoch}, and max_errors is {limit}. "
                    "Mend or remove them, or raise max_errors."
                )
                raise SampleError(error.name, error.index, error.reason, advice)
        for error in replaced:
            log.warning(
                "Replaced %s (sample %d) in epoch %d: %s", plain(error.name), error.index, epoch, error.reason
            )
        self._replaced += len(replaced)
