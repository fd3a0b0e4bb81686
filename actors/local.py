"""Computes batches on threads of the trainer's own process."""

from concurrent.futures import Future, ThreadPoolExecutor

from raydali.engine.executor import Executor, Result
from raydali.order.schedule import Request


class LocalProducer:
    """The producer for `actors=0`."""

    def __init__(self, executor: Executor, depth: int) -> None:
        self._executor, self.depth = executor, depth
        self._threads = ThreadPoolExecutor(depth, thread_name_prefix="raydali-lane")

    def submit(self, request: Request) -> Future[Result]:
        return self._threads.submit(self._executor.run, request)

    def collect(self, ticket: Future[Result]) -> Result:
        return ticket.result()

    def discard(self, ticket: Future[Result]) -> None:
        ticket.cancel()

    def close(self) -> None:
        self._threads.shutdown(cancel_futures=True)
        self._executor.close()
