"""Changes the sampling rate."""

from collections.abc import Sequence

import cupy
import numpy as np

from raydali.batch import Array, Batch, HostArray, Ints, offsets_of
from raydali.cpu.audio.vectors import LANES
from raydali.cuda.compiler import kernel
from raydali.cuda.jobs import Tables
from raydali.cuda.rows import launch_over_rows


def resample(signals: Batch, lengths: Ints, steps: HostArray, filters: Sequence[HostArray]) -> Array:
    offsets = offsets_of(np.column_stack([lengths, signals.shapes[:, 1]]))
    _, firsts, which = np.unique([*map(id, filters)], return_index=True, return_inverse=True)
    distinct = [filters[row] for row in firsts]
    shapes = np.array([weights.shape for weights in distinct], np.int64)
    starts = signals.offsets[:-1], offsets[:-1]
    jobs = np.column_stack([*starts, signals.shapes, lengths, offsets_of(shapes)[which], shapes[which, ::2]])
    tables = Tables(jobs, steps, np.concatenate(distinct, axis=None))
    out, launch = (
        cupy.empty(int(offsets[-1]), np.float32),
        kernel("audio/resample.cu", "resample", LANES=LANES),
    )
    launch_over_rows(launch, np.diff(offsets), (signals.data, *tables.addresses), out, items_a_thread=2)
    return out
