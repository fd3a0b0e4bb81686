"""How many CPU threads a loader takes when it is not told."""

import os

from raydali.cpu.threads import usable_cores
from raydali.cuda.device import gpu_count

_RANKS_ON_NODE = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE")


def fair_threads(loaders: int = 1) -> int:
    """The share of the node's cores for one of this rank's `loaders`."""
    cores = usable_cores()
    # Where the launcher has bound each rank to cores of its own, they are already a share.
    is_bound = hasattr(os, "sched_getaffinity") and len(os.sched_getaffinity(0)) * ranks_on_node() <= (
        os.cpu_count() or 1
    )
    return max(cores // (1 if is_bound else ranks_on_node()) // loaders, 1)


def ranks_on_node() -> int:
    for name in _RANKS_ON_NODE:
        if os.environ.get(name, "").isdigit():
            return max(int(os.environ[name]), 1)
    world = os.environ.get("WORLD_SIZE", "")
    if not world.isdigit() or int(world) < 2:
        return 1
    return min(int(world), gpu_count() or int(world))
