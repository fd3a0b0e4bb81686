"""How many actors a loader takes when it is not told."""

import contextlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import psutil

from raydali.actors.options import LoaderOptions
from raydali.actors.threads import fair_threads, ranks_on_node
from raydali.cuda.device import gpu_memory
from raydali.engine.program import Program

_MOST_ACTORS = 8
_GPU_BYTES_EACH = 2 * 10**9
_HOST_SHARE, _GPU_SHARE = 0.5, 0.1
"""The parts of the node's free memory, and of a GPU's whole memory, that the actors may take."""
_OWN_GROUPS, _GROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def with_default_actors(
    options: LoaderOptions, program: Program, gpus: Sequence[int | None]
) -> LoaderOptions:
    """The options for each loader of a rank, which has one for each of `gpus`.

    Our own operators spread over one actor's threads. A Python dataset holds the GIL and the process's random
    generators, so it gets an actor for each core, as far as memory allows.
    """
    is_python = any(reader.runs_user_code for reader in program.readers) and not program.reads_in_order
    # Those two arguments say what each actor may take, which more actors would multiply.
    if not is_python or options.placement == "cluster" or options.gpu_memory_limit:
        return options
    cores = options.threads or fair_threads(len(gpus))
    room = _HOST_SHARE * _memory_left() / ranks_on_node()
    bounds = [
        _MOST_ACTORS,
        cores,
        # An actor holds the dataset and the modules that it needs, as this process does.
        room // (len(gpus) * psutil.Process().memory_info().rss),
        *(_GPU_SHARE * gpu_memory(gpu) // _GPU_BYTES_EACH for gpu in gpus if gpu is not None),
    ]
    actors = max(int(min(bounds)), 1)
    return replace(options, actors=actors, threads=options.threads and options.threads // actors)


def _memory_left() -> int:
    """The node's free memory, or any lower limit that a container or a scheduler has set on this process."""
    limits: list[int] = [psutil.virtual_memory().available]
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controller, group = line.split(":", 2)
        if name := {"": "memory.max", "memory": "memory.limit_in_bytes"}.get(controller):
            for folder in Path(group, name).relative_to("/").parents:
                with contextlib.suppress(OSError, ValueError):  # It is absent, or says "max".
                    limits.append(int((_GROUPS / controller / folder / name).read_text()))
    return min(limits)
