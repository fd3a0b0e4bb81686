"""What computes a rank's batches: threads of this process, or Ray actors."""

from dataclasses import dataclass
from typing import Any, Literal, Protocol

from raydali.engine.executor import Result
from raydali.order.schedule import Request


@dataclass(frozen=True)
class LoaderOptions:
    """How batches are computed and moved. `DistributedIterator` documents each; none changes a byte."""

    actors: int = 1
    placement: Literal["colocated", "cluster"] = "colocated"
    actor_options: dict[str, Any] | None = None
    transport: Literal["auto", "ipc", "object_store"] = "auto"
    prefetch: int | None = None
    gpu_memory_limit: int | None = None
    timeout: float = 300
    threads: int | None = None


class Producer(Protocol):
    """Takes requests and returns their results. One thread at a time uses it."""

    @property
    def depth(self) -> int:
        """How many requests to keep in flight."""

    def submit(self, request: Request) -> Any:
        """Starts on a batch, and returns a ticket for it."""

    def collect(self, ticket: Any) -> Result:
        """Waits for a batch or its error. Its outputs are `Batch`es that belong to the caller."""

    def discard(self, ticket: Any) -> None:
        """Gives up on a batch."""

    def close(self) -> None: ...
