"""What computes a rank's batches: threads of this process, or Ray actors."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal, Protocol

from raydali.engine.executor import Result
from raydali.errors import ArgumentError
from raydali.graph.arguments import conform, require_integer
from raydali.graph.graph import Graph
from raydali.order.schedule import Request

Placement = Literal["colocated", "cluster"]
Transport = Literal["auto", "ipc", "object_store"]

_CPU_LANES, _GPU_LANES = 2, 8
_LEAST_LANE_BYTES = 192 << 20
_OWN_RAY_OPTIONS = {
    "get_if_exists": "each actor serves one iterator",
    "lifetime": "actors end with their trainer",
    "max_concurrency": "raydali sets it",
    "max_pending_calls": "`prefetch` bounds the calls",
    "max_restarts": "raydali replaces dead actors itself",
    "max_task_retries": "raydali asks again itself",
    "name": "an iterator has many actors",
}


@dataclass(frozen=True)
class LoaderOptions:
    """How batches are computed and moved. `DistributedIterator` documents each; none changes a byte."""

    actors: int = 1
    placement: Placement = "colocated"
    actor_options: dict[str, Any] | None = None
    transport: Transport = "auto"
    prefetch: int | None = None
    gpu_memory_limit: int | None = None
    timeout: float = 300
    threads: int | None = None

    def __post_init__(self) -> None:
        checked = {
            "actors": require_integer("actors", self.actors, 0),
            "placement": conform("placement", self.placement, Placement),
            "transport": conform("transport", self.transport, Transport),
            "timeout": conform("timeout", self.timeout, float),
        }
        for name in ("prefetch", "gpu_memory_limit", "threads"):
            if getattr(self, name) is not None:
                checked[name] = require_integer(name, getattr(self, name), 1)
        vars(self).update(checked)
        if not self.timeout > 0:
            raise ArgumentError(f"`timeout` must be a positive number of seconds, but is {self.timeout}.")
        self._check_actor_options()
        if not self.actors and (self.placement, self.transport) != ("colocated", "auto"):
            raise ArgumentError(
                "actors=0 computes batches in this process, so `placement` and `transport` do not apply. "
                "Leave them out, or ask for an actor."
            )
        if self.transport == "ipc" and self.placement == "cluster":
            raise ArgumentError(
                'transport="ipc" needs actors on the trainer\'s GPU, so it excludes placement="cluster".'
            )

    def _check_actor_options(self) -> None:
        if not isinstance(self.actor_options, Mapping | None):
            raise ArgumentError(
                "`actor_options` must be a dict of Ray's actor options, such as {'num_cpus': 8}, but is "
                f"{self.actor_options!r}."
            )
        if self.actor_options and self.placement != "cluster":
            raise ArgumentError(
                '`actor_options` needs placement="cluster": a colocated actor asks Ray for nothing, and '
                "shares the trainer's node and GPU."
            )
        for name in _OWN_RAY_OPTIONS.keys() & (self.actor_options or {}).keys():
            raise ArgumentError(f"`actor_options` cannot hold `{name}`: {_OWN_RAY_OPTIONS[name]}.")

    def lanes(self, graph: Graph, on_gpu: bool) -> int:
        """How many batches one actor works on at once."""
        if needs_one_process(graph):
            return 1
        lanes = min(_GPU_LANES if on_gpu else _CPU_LANES, self.prefetch or _GPU_LANES)
        if on_gpu and self.gpu_memory_limit is not None:
            return max(min(lanes, self.gpu_memory_limit // 2 // _LEAST_LANE_BYTES), 1)
        return lanes

    def lane_memory(self, lanes: int) -> int | None:
        """The lanes share one half of the GPU memory limit. The other is for finished batches."""
        return None if self.gpu_memory_limit is None else max(self.gpu_memory_limit // 2 // lanes, 1)


def needs_one_process(graph: Graph) -> bool:
    """Whether an operator has state, so that its batches must be computed in order, and once."""
    return any(getattr(operator, "needs_one_process", False) for operator in graph.operators)


class Producer(Protocol):
    """Takes requests and returns their results. One thread at a time uses it."""

    @property
    def depth(self) -> int:
        """How many requests to keep in flight."""

    @property
    def transport(self) -> str:
        """How outputs reach the trainer."""

    @property
    def handles(self) -> list[Any]:
        """Ray's handles to the actors, started or not."""

    def submit(self, request: Request) -> Any:
        """Queues a batch, and returns a ticket for it."""

    def dispatch(self) -> None:
        """Sets to work on what was queued, without waiting for it."""

    def collect(self, ticket: Any) -> Result:
        """Waits for a batch or its error. Its outputs are `Batch`es that belong to the caller."""

    def discard(self, ticket: Any) -> None:
        """Gives up on a batch."""

    def reclaim(self, stream: Any) -> None:
        """Takes back the GPU memory of batches that the caller has dropped, once `stream` has passed them."""

    def trainer_is_behind(self) -> bool:
        """Whether the caller's streams have more than a step's work left, as far as `reclaim` has seen."""

    def close(self) -> None: ...
