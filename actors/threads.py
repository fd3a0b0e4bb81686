"""Which cores a loader runs on, and how many threads it takes when it is not told."""

import contextlib
import math
import os
import re

import psutil

from raydali.cpu import cgroups
from raydali.cpu.threads import allowed_cores
from raydali.cuda.device import gpu_count
from raydali.printable import log

_LOCAL_RANK_OF = {
    "LOCAL_WORLD_SIZE": "LOCAL_RANK",
    "OMPI_COMM_WORLD_LOCAL_SIZE": "OMPI_COMM_WORLD_LOCAL_RANK",
    "MPI_LOCALNRANKS": "MPI_LOCALRANKID",
}
"""The variables in which launchers count a node's ranks, and those in which they number them."""


def fair_threads(loaders: int = 1) -> int:
    """The share of the job's cores on this node for one of this rank's `loaders`.

    The ranks divide their launcher's cores. One that is bound to fewer than its share has only those.
    """
    ranks, numbered_in = _local_ranks()
    own = allowed_cores()
    shared = min(len(own | _launcher_cores(numbered_in)) if ranks > 1 else len(own), cgroups.cpu_quota())
    return max(min(len(own), math.ceil(shared) // ranks) // loaders, 1)


def ranks_on_node() -> int:
    return _local_ranks()[0]


def bind_process(cores: set[int]) -> None:
    """Moves every thread of this process to these cores. Threads that start later inherit them."""
    if cores == allowed_cores():
        return
    try:
        for thread in psutil.Process().threads():
            with contextlib.suppress(ProcessLookupError):  # It has just ended.
                os.sched_setaffinity(thread.id, cores)
    except OSError as error:
        log.warning(
            "An actor cannot move to its trainer's cores (%s), and stays on Ray's. Start Ray in the same job "
            "step or container as the trainer.",
            error.strerror,
        )


def _local_ranks() -> tuple[int, str]:
    """How many ranks this node has, and the variable that numbers them."""
    for size, rank in _LOCAL_RANK_OF.items():
        if count := _count_in(size):
            return count, rank
    world = _count_in("WORLD_SIZE")
    # Where there are more ranks than tasks, each task has started ranks of its own.
    if (count := _slurm_tasks()) and world <= _count_in("SLURM_STEP_NUM_TASKS"):
        return count, "SLURM_LOCALID"
    return min(world, gpu_count() or world) if world > 1 else 1, "LOCAL_RANK"


def _slurm_tasks() -> int:
    """Those of this `srun` on this node. "8(x2),4" is two nodes with eight, and then one with four."""
    node = _count_in("SLURM_NODEID")
    for tasks, nodes in re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ.get("SLURM_STEP_TASKS_PER_NODE", "")):
        if (node := node - int(nodes or 1)) < 0:
            return int(tasks)
    return 0


def _count_in(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0


def _launcher_cores(numbered_in: str) -> set[int]:
    """Those of the nearest ancestor that is not part of this rank, as a wrapper script is."""
    with contextlib.suppress(psutil.Error, ProcessLookupError):
        for ancestor in psutil.Process().parents():
            # Slurm's launcher is root's, whose variables cannot be read.
            variables = ancestor.as_dict(["environ"], ad_value={})["environ"]
            if numbered_in not in variables or variables[numbered_in] != os.environ.get(numbered_in):
                return allowed_cores(ancestor.pid)
    return set(range(os.cpu_count() or 1))  # The launcher has ended, or is outside this container.
