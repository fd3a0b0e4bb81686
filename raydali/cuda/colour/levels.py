"""Maps the levels of uint8 images through a table that a rule makes for each image and channel."""

import cupy
import numpy as np

from raydali.batch import Array, HostArray, Ints
from raydali.cuda.compiler import kernel
from raydali.cuda.jobs import Tables, launch

_FILE = "colour/levels.cu"
_LEVELS = 256
_MAPPING = np.dtype([("rule", np.int32), ("parameter", np.float32)])


def map_levels(data: Array, out: Array, jobs: Ints, rules: Ints, parameters: HostArray) -> None:
    if not len(jobs):
        return
    mappings = np.empty(len(jobs), _MAPPING)
    mappings["rule"], mappings["parameter"] = rules, parameters
    most_channels = max(int(jobs[:, 0, 3].max()), 1)
    uploaded, channels = Tables(jobs, mappings), np.int32(most_channels)
    places, shared = uploaded.addresses[0], (*uploaded.addresses, channels)
    counts = cupy.zeros(len(jobs) * most_channels * _LEVELS, np.uint32)
    tables = cupy.empty(counts.size, np.uint8)
    launch(kernel(_FILE, "count_levels"), jobs, data, *shared, counts)
    kernel(_FILE, "make_tables")((len(jobs) * most_channels,), (_LEVELS,), (*shared, counts, tables))
    launch(kernel(_FILE, "look_up"), jobs, data, places, channels, tables, out)
