"""Where a pool's actors run, what they ask of Ray, and why Ray may not grant it."""

import json
import math
import os
import sys
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from raydali.actors import cluster
from raydali.actors.actor import WATCH_GROUP, LoaderActor, Setup
from raydali.actors.options import WANTED_GROUPS, LoaderOptions
from raydali.actors.pickling import pickled_program
from raydali.actors.threads import fair_threads
from raydali.cpu.threads import allowed_cores
from raydali.cuda.device import EXCLUSIVE_ADVICE, gpu_uuid, is_exclusive
from raydali.engine.engine import Settings
from raydali.engine.program import Program
from raydali.errors import ArgumentError, DeviceError
from raydali.order.ordering import Ordering
from raydali.signatures import WHOLE_URLS

_GROUPS: dict[str, Any] = {"concurrency_groups": {WATCH_GROUP: 1}}
_ACTOR_CLASS: Any = ray.remote(**_GROUPS)(LoaderActor)
# A JAX function in a pipeline would otherwise take three quarters of the GPU from the trainer.
_ENVIRONMENT = {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
_STATUS_SECONDS = 5


class Launcher:
    """Starts actors that are all alike, so that a pool never mixes CPU and GPU results.

    Attributes:
        calls: How many orders each takes at once.
        node: The id of the trainer's node.
        needs: The resources that each asks for.
    """

    def __init__(
        self, program: Program, gpu: int | None, options: LoaderOptions, substitutes: Ordering | None
    ) -> None:
        self.node: str = ray.get_runtime_context().get_node_id()
        self._gpu, self._options, self._substitutes = gpu, options, substitutes
        self._colocated = options.placement == "colocated"
        if self._colocated and gpu is not None and is_exclusive(gpu):
            raise DeviceError(
                f"GPU {gpu} is in exclusive-process mode, so an actor cannot share it with the trainer. Pass "
                f"actors=0, or {EXCLUSIVE_ADVICE}."
            )
        # A worker inherits the binding of whoever started Ray, which for an embedded cluster is some rank.
        self._cores = allowed_cores() if self._colocated or cluster.is_embedded() else None
        if self._colocated:
            # A strategy of its own also takes the actor out of the trainer's placement group.
            wanted = {"num_cpus": 0, "scheduling_strategy": NodeAffinitySchedulingStrategy(self.node, False)}
        else:
            wanted = {"num_cpus": 1, "scheduling_strategy": "SPREAD", **(options.actor_options or {})}
        self._wanted: dict[str, Any] = {"enable_task_events": False, **wanted}
        self._on_gpu = gpu is not None if self._colocated else bool(self._wanted.get("num_gpus"))
        if self._on_gpu and not program.graph.uses_gpu:
            raise ArgumentError(
                "`actor_options` asks for a GPU, but the pipeline has no GPU operator. Leave `num_gpus` out."
            )
        self.calls = 1 if program.reads_in_order else WANTED_GROUPS  # Calls on several threads have no order.
        try:
            self._class = _ACTOR_CLASS.options(max_concurrency=self.calls, **self._wanted)
        except (TypeError, ValueError) as error:
            raise ArgumentError(f"Ray does not accept `actor_options`: {error}") from None
        named = {"CPU": "num_cpus", "GPU": "num_gpus", "memory": "memory"}
        needs = {name: self._wanted.get(key) for name, key in named.items()}
        needs.update(self._wanted.get("resources") or {})
        self.needs: dict[str, float] = {name: amount for name, amount in needs.items() if amount}
        pickled, self._indexes = pickled_program(program)
        self._program: Any = ray.put(pickled)

    def launch(self, actors: int) -> tuple[Any, Any]:
        """Starts one of `actors` actors. Returns its handle, and the future of its `open`."""
        environment = dict(_ENVIRONMENT)
        if self._colocated:
            # A worker inherits from whoever started Ray, who may have been another rank or another user.
            own = {name: value for name, value in os.environ.items() if not name.startswith("RAY_")}
            environment = {**own, **environment}
            if self._gpu is not None:
                environment["CUDA_VISIBLE_DEVICES"] = gpu_uuid(self._gpu)
            threads = fair_threads(actors)
        else:
            threads = max(math.ceil(self.needs.get("CPU", 1)), 1)
        options = self._options
        to_gpu, expects_ring = self._gpu is not None, self._colocated and options.transport != "object_store"
        setup = Setup(
            on_gpu=self._on_gpu,
            settings=Settings(options.threads or threads, self._substitutes, timeout=options.timeout),
            working_memory=options.working_memory,
            environment=environment,
            whole_urls=dict(WHOLE_URLS),
            trainer_node=self.node,
            folder=os.getcwd(),
            import_path=[os.path.abspath(entry) for entry in sys.path],
            cores=self._cores,
            # Which back end finishes an image must not depend on where its actor landed.
            finish_here=expects_ring or not to_gpu,
            finish_elsewhere=self._on_gpu and not to_gpu,
        )
        handle = self._class.remote()
        # As arguments, the indexes leave the object store once the actor has opened.
        return handle, handle.open.remote(setup, self._program, self._indexes)

    def count_queued(self) -> int:
        """How many actors like these wait for resources. Ray tells their owner nothing."""
        if self._colocated:
            return 0
        return sum(
            entry.count
            for demand in _cluster_status().resource_demands.ray_task_actor_demand
            for entry in demand.bundles_by_count
            if all(math.isclose(entry.bundle.get(name, 0), n, abs_tol=1e-3) for name, n in self.needs.items())
        )

    def close(self) -> None:
        self._program = None  # Frees it in the object store.

    def shortage(self) -> str:
        """What an actor needs and what is free, in words."""
        free = ray.available_resources()
        total = ray.cluster_resources()
        nodes = sum(node["Alive"] for node in ray.nodes())
        needed = ", ".join(f"{amount:g} {name}" for name, amount in self.needs.items()) or "no resources"
        limits = [key for key in ("accelerator_type", "label_selector") if self._wanted.get(key)]
        needed += "".join(f", {key}={self._wanted[key]!r}" for key in limits)
        found = ", ".join(
            f"{free.get(name, 0):g} of {total.get(name, 0):g} {name}" for name in self.needs or ["CPU"]
        )
        return f"Each actor needs {needed} on one node. Free on the cluster's {nodes} node(s): {found}."


def cluster_is_growing() -> bool:
    """Whether an autoscaler, of either of Ray's two versions, has nodes on their way."""
    from ray.experimental.internal_kv import _internal_kv_get

    status = _cluster_status()
    report = json.loads(_internal_kv_get("__autoscaling_status") or "{}").get("autoscaler_report") or {}
    return any(
        (
            status.pending_launches,
            status.pending_nodes,
            *map(report.get, ("pending_launches", "pending_nodes")),
        )
    )


def _cluster_status() -> Any:
    from ray.autoscaler.v2.sdk import get_cluster_status

    return get_cluster_status(ray.get_runtime_context().gcs_address, _STATUS_SECONDS)
