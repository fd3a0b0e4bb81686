"""How many actors a loader takes when it is not told."""

from collections.abc import Sequence
from dataclasses import replace

import psutil

from raydali.actors.options import LoaderOptions
from raydali.actors.threads import fair_threads, ranks_on_node
from raydali.cpu import cgroups
from raydali.cuda.device import gpu_memory, is_exclusive
from raydali.engine.program import Program
from raydali.printable import log

_MOST_ACTORS = 8
_GPU_BYTES_EACH = 2 * 10**9
_HOST_SHARE, _GPU_SHARE = 0.5, 0.1
"""The parts of the node's free memory, and of a GPU's whole memory, that the actors may take."""


def with_default_actors(
    options: LoaderOptions, program: Program, gpus: Sequence[int | None]
) -> LoaderOptions:
    """The options for each loader of a rank, which has one for each of `gpus`.

    Our own operators spread over one actor's threads. A Python dataset holds the GIL and the process's random
    generators, so it gets an actor for each core, as far as memory allows.
    """
    is_plain = (options.placement, options.transport) == ("colocated", "auto")
    if is_plain and any(is_exclusive(gpu) for gpu in gpus if gpu is not None):
        log.warning(
            "The GPU is in exclusive-process mode, so batches are computed in this process (actors=0)."
        )
        return replace(options, actors=0)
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


def _memory_left() -> float:
    return float(min(psutil.virtual_memory().available, cgroups.memory_limit()))
