"""How the PyTorch iterator meets the frameworks that run the loop for their users.

They take any iterable for a loader, tell it nothing, and would count its padding as samples. Only the call
stack shows that one of them is asking, so that is read, once a loop.
"""

from __future__ import annotations

import functools
import sys
from collections.abc import Iterator, Sized
from contextlib import closing
from dataclasses import replace
from types import FrameType
from typing import Any, NamedTuple, NoReturn

import numpy as np

from raydali.errors import ArgumentError, StateError
from raydali.integrations import lightning
from raydali.loading.iterator import DistributedIterator
from raydali.loading.ranks import Ranks
from raydali.order.evened import EvenedSchedule
from raydali.order.schedule import LastBatch, Schedule, Step, StridedSchedule

_USE_TRAINER = (
    "With Hugging Face's Trainer, use `from raydali.integrations.transformers import Trainer`, and give it "
    "the iterator as train_dataset or eval_dataset, or to predict(). No get_*_dataloader need be overridden."
)
_USE_PREPARE = (
    "Accelerate cannot prepare, skip or trim raydali's batches by itself. First call "
    "`batches = raydali.integrations.accelerate.prepare(accelerator, batches)`."
)


class Layout(NamedTuple):
    """How the ranks divide the steps. It moves no sample to another position, so it changes no draw.

    Attributes:
        last_batch: As for the iterator, whose own argument comes first.
        contiguous: Gives each rank a run of the step, so that gathering restores the epoch's order.
    """

    last_batch: LastBatch
    contiguous: bool


class TrainerIterator(DistributedIterator):
    """Has what frameworks read of a `DataLoader`, and lays its steps out as each of them needs."""

    batch_sampler = None
    """Lightning reads this of any loader that has a `sampler`."""

    _layout: Layout | None = None

    @functools.cached_property
    def dataset(self) -> Sized:
        """Has the length of an epoch, in samples."""
        return range(self._ordering.length)

    @property
    def sampler(self) -> _Sampler:
        """Has the `set_epoch` that training frameworks call on a `DataLoader`'s sampler."""
        if _module_of(sys._getframe(1)).startswith("accelerate."):
            raise ArgumentError(f"{_USE_PREPARE} {_USE_TRAINER}")
        return _Sampler(self)

    @property  # type: ignore[misc]
    def __class__(self) -> type[Any]:
        # Accelerate returns what it does not know as if it were prepared. Its one question is isinstance().
        caller = sys._getframe(1)
        if (_module_of(caller), caller.f_code.co_name) == ("accelerate.accelerator", "prepare"):
            raise ArgumentError(_USE_PREPARE)
        return type(self)

    def __getitem__(self, index: Any) -> NoReturn:
        raise ArgumentError(
            f"This {type(self).__name__} yields whole batches, so it cannot be indexed or put into PyTorch's "
            f"DataLoader. Loop over it. {_USE_TRAINER}"
        )

    def __len__(self) -> int:
        loop = self._serve_lightning()
        steps = super().__len__()
        if loop is not None and loop.evaluates and self._given_last_batch != "pad":
            # Without gradients no rank waits for another, so one that has no sample left can stop.
            return steps - (not self._schedule().request(self._step_after(steps - 1)).valid.any())
        return steps

    def __iter__(self) -> Iterator[dict[str, Any]]:
        if _module_of(sys._getframe(1)) == "transformers.trainer":
            raise ArgumentError(f"This Trainer would count padding, and could not resume. {_USE_TRAINER}")
        self._serve_lightning()
        return super().__iter__()

    def _lay_out(self, layout: Layout) -> None:
        layout = layout._replace(last_batch=self._given_last_batch or layout.last_batch)
        if layout != self._layout:
            self._layout = layout
            self._reopen()  # A look at the first batch may have started it.

    def _reopen(self) -> None:
        if self._feed is not None:
            with closing(self._feed):  # Closing it first would end an embedded cluster.
                self._feed = None
                self._started()

    def _skip(self, steps: int) -> None:
        """Makes the next loop start after so many steps of its epoch, which are not loaded."""
        start, step = self._cursor.next_loop, self._step_after(steps)
        if not start.delivered:
            self._cursor.load(step)
        elif start.delivered != step.delivered:
            raise StateError(
                f"The loaded state resumes after {start.delivered} samples of the epoch, but skipping "
                f"{steps} batches leads to {step.delivered}. The state is enough: do not skip."
            )

    def _step_after(self, steps: int) -> Step:
        """Where so many steps from the start of the next loop's epoch lead."""
        schedule, step = self._schedule(), self._cursor.next_loop._replace(delivered=0)
        for _ in range(steps):
            step = schedule.after(step)
        return step

    def _schedule(self) -> Schedule:
        ranks = self._resolved_ranks()
        return self._external.schedules(self._schedules(ranks), self._stride(ranks), is_compared=False)[0]

    def _schedules(self, ranks: Ranks) -> list[StridedSchedule]:
        (schedule,) = super()._schedules(ranks)
        if self._layout is None:
            return [schedule]
        last_batch, contiguous = self._layout
        if contiguous:
            schedule = replace(schedule, rows=ranks.rank * self._batch_size + np.arange(self._batch_size))
        elif last_batch == "partial" and not (self._program.external_sources or self._ordering.buckets):
            schedule = EvenedSchedule(**vars(schedule))  # External sources and buckets need whole steps.
        return [replace(schedule, last_batch=last_batch)]

    def _stride(self, ranks: Ranks) -> int:
        return 1 if self._layout is not None and self._layout.contiguous else super()._stride(ranks)

    def _serve_lightning(self) -> lightning.Caller | None:
        """Leaves the padding out, if Lightning is taking this for its loader."""
        if (loop := lightning.calling_loop()) is not None:
            self._lay_out(Layout("partial", contiguous=False))
            lightning.allow_uneven_shares(loop.trainer)
        return loop


class _Sampler:
    def __init__(self, batches: DistributedIterator) -> None:
        self.set_epoch = batches.set_epoch


def _module_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))
