"""Computes batches on threads of the trainer's own process."""

from __future__ import annotations

from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

from raydali.actors.buffers import HostBuffers
from raydali.actors.parcels import element_count
from raydali.actors.producer import LoaderOptions
from raydali.actors.threads import fair_threads
from raydali.batch import Batch
from raydali.engine.executor import Executor, Result, Settings
from raydali.engine.program import Program
from raydali.operators.values import Value, realise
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
        settings = Settings(options.threads or fair_threads(), substitutes, options.lane_memory(lanes))
        # The first batch goes alone, or every lane would compile the same kernels.
        self.depth, self._full_depth = 1, options.prefetch or lanes
        self.handles: list[Any] = []
        self._executor = Executor(program, gpu, settings)
        self._threads = ThreadPoolExecutor(lanes, thread_name_prefix="raydali-lane")
        self._buffers = HostBuffers()
        self._ring: Ring | None = None
        if gpu is not None:
            from raydali.cuda import ring

            self._ring = ring.Ring(gpu)

    def submit(self, request: Request) -> Future[Result]:
        return self._threads.submit(self._executor.run, request, self._deliver)

    def dispatch(self) -> None:
        """The threads need no telling."""

    def collect(self, ticket: Future[Result]) -> Result:
        self.depth = self._full_depth
        return ticket.result()

    def discard(self, ticket: Future[Result]) -> None:
        ticket.cancel()

    def reclaim(self, stream: Any) -> None:
        if self._ring is not None:
            self._ring.reclaim(stream)

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self._executor.close()
        self._buffers.close()
        if self._ring is not None:
            self._ring.close()

    def _deliver(self, number: int, value: Value) -> Batch:
        # A lane's own memory would be reused while the trainer's stream may still read it, and a host batch
        # may share its buffer with another output, a constant or the user's own array.
        memory = self._ring if value.on_gpu and self._ring is not None else self._buffers
        return realise(value, memory.empty(element_count(value.shapes), value.dtype))
