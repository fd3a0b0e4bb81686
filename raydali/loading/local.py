"""Computes batches on threads of the trainer's own process."""

from __future__ import annotations

from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np

from raydali.actors.pacing import Pace
from raydali.actors.producer import LoaderOptions, needs_one_process
from raydali.actors.threads import fair_threads
from raydali.batch import Array, Batch
from raydali.cpu.buffers import HostBuffers
from raydali.engine.executor import Executor, Result, Settings
from raydali.engine.passes import Recipient
from raydali.engine.program import Program
from raydali.order.ordering import Ordering
from raydali.order.schedule import Request

if TYPE_CHECKING:
    from raydali.cuda.ring import Ring


class LocalProducer:
    """The producer for `actors=0`."""

    transport = "in_process"

    def __init__(
        self, program: Program, gpu: int | None, options: LoaderOptions, substitutes: Ordering | None
    ) -> None:
        lanes = options.lanes(program.graph, gpu is not None)
        settings = Settings(options.threads or fair_threads(), substitutes, options.lane_memory(lanes), True)
        self._pace, self._merges_on_gpu = Pace(lanes, 0, options), program.can_merge and gpu is not None
        self._may_group = not needs_one_process(program.graph)
        self.depth = 1  # The first batch goes alone, or every lane would compile the same kernels.
        self._waiting: list[tuple[Request, Future[Result]]] = []
        self.handles: list[Any] = []
        self._executor = Executor(program, gpu, settings)
        self._threads = ThreadPoolExecutor(lanes, thread_name_prefix="raydali-lane")
        self._buffers = HostBuffers()
        self._ring: Ring | None = None
        if gpu is not None:
            from raydali.cuda import ring

            self._ring = ring.Ring(gpu)

    def submit(self, request: Request) -> Future[Result]:
        ticket: Future[Result] = Future()
        self._waiting.append((request, ticket))
        return ticket

    def dispatch(self) -> None:
        while len(self._waiting) >= self._pace.group:
            self._start_group()

    def collect(self, ticket: Future[Result]) -> Result:
        self.dispatch()
        if any(waiting is ticket for _, waiting in self._waiting):
            self._start_group()
        try:
            with self._executor.generators.lent():
                ticket.exception()
            result = ticket.result()
            if self._may_group:
                size = sum(output.data.nbytes for output in result.outputs if isinstance(output, Batch))
                self._pace.note(result.counters["seconds.total"], size, self._merges_on_gpu)
            return result
        finally:
            self.depth = self._pace.depth()
            del ticket  # An error's traceback would otherwise hold the ticket that holds the error.

    def discard(self, ticket: Future[Result]) -> None:
        ticket.cancel()

    def reclaim(self, stream: Any) -> None:
        if self._ring is not None:
            self._ring.reclaim(stream)

    def trainer_is_behind(self) -> bool:
        return self._ring is not None and self._ring.trainer_is_behind()

    def close(self) -> None:
        self._waiting = []
        self._executor.generators.close()
        self._threads.shutdown(cancel_futures=True)
        self._executor.close()
        self._buffers.close()
        if self._ring is not None:
            self._ring.close()

    def _start_group(self) -> None:
        group, self._waiting = self._waiting[: self._pace.group], self._waiting[self._pace.group :]
        self._threads.submit(self._run, group)

    def _run(self, group: list[tuple[Request, Future[Result]]]) -> None:
        wanted = [(request, ticket) for request, ticket in group if ticket.set_running_or_notify_cancel()]
        steps = [(request, _OwnMemory(self._ring, self._buffers)) for request, _ in wanted]
        outcomes: Sequence[Result | BaseException]
        try:
            outcomes = self._executor.run_together(steps)
        except BaseException as error:  # Such as SystemExit from a user's function.
            outcomes = [error] * len(wanted)
        for (_, ticket), outcome in zip(wanted, outcomes, strict=True):
            if isinstance(outcome, BaseException):
                ticket.set_exception(outcome)
            else:
                ticket.set_result(outcome)


class _OwnMemory(Recipient):
    """Puts a step's outputs in memory that is the caller's alone.

    A lane's would be reused while the trainer's stream may still read it, and a host batch may share its
    buffer with another output, a constant or the user's own array.
    """

    def __init__(self, ring: Ring | None, buffers: HostBuffers) -> None:
        self._ring, self._buffers = ring, buffers
        # The GPU may still write to the rooms of an attempt that failed, so they stay, and serve the next.
        self._rooms: dict[tuple[int, int, np.dtype[Any]], Array] = {}

    def room_for(self, number: int, count: int, dtype: np.dtype[Any], on_gpu: bool) -> Array:
        if (number, count, dtype) not in self._rooms:
            memory = self._ring if on_gpu and self._ring is not None else self._buffers
            self._rooms[number, count, dtype] = memory.empty(count, dtype)
        return self._rooms[number, count, dtype]
