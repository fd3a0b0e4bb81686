"""Where and how a loader's batches are computed."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Literal

from raydali.errors import ArgumentError
from raydali.graph.arguments import conform, require_integer

Placement = Literal["colocated", "cluster"]
Transport = Literal["auto", "ipc", "object_store"]

WANTED_GROUPS = 3
"""The groups of steps that an engine has room for at once: being queued, on the GPU, and being delivered."""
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

    @property
    def working_memory(self) -> int | None:
        """An engine's half of the GPU memory limit. The other is for finished batches."""
        return None if self.gpu_memory_limit is None else max(self.gpu_memory_limit // 2, 1)
