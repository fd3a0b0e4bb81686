"""One pass of a `DistributedIterator` over an epoch."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from raydali.errors import RaydaliError, SampleError
from raydali.order.schedule import Step
from raydali.printable import log, plain

if TYPE_CHECKING:
    from raydali.actors.iterator import DistributedIterator


class Loop:
    """What `iter()` returns. A step that raises is not used up: `next()` tries it again."""

    def __init__(self, iterator: DistributedIterator, serial: int) -> None:
        self._iterator, self._serial = iterator, serial
        self._step: Step | None = None
        self._steps_left = 0
        self._replaced = 0

    def __iter__(self) -> Loop:
        return self

    def __next__(self) -> dict[str, Any]:
        iterator = self._iterator
        if self._step is not None and not self._steps_left:
            raise StopIteration
        if self._serial < iterator._running_loop:
            raise RaydaliError(
                "This loop was retired when a newer loop over the same iterator began. An iterator runs one "
                "loop at a time: for two at once, make two iterators."
            )
        feed = iterator._started()
        if self._step is None:
            self._step = iterator._begin_loop(self._serial)
            self._steps_left = feed.schedule.steps_left(self._step.delivered)
            if not self._steps_left:  # A loaded state left only a tail, which "drop" omits.
                iterator._cursor.resume_at = feed.schedule.after(self._step)
                raise StopIteration
        parts, replaced = feed.fetch(self._step, iterator._stream)
        batch = iterator._assemble(parts)
        self._admit(replaced, self._step.epoch)
        self._step = iterator._cursor.resume_at = feed.schedule.after(self._step)
        self._steps_left -= 1
        return batch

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
