"""Applies a chain of affine maps to each pixel, in one pass."""

import numpy as np

from raydali.batch import Array, HostArray, Ints
from raydali.cuda.compiler import kernel
from raydali.cuda.jobs import Tables, launch


def apply_chain(data: Array, out: Array, jobs: Ints, steps: HostArray) -> None:
    channels, out_channels = jobs[0, :, 3].tolist()
    apply = kernel(
        "colour/chain.cu",
        "apply_chain",
        IN=data.dtype,
        OUT=out.dtype,
        IN_CHANNELS=channels,
        OUT_CHANNELS=out_channels,
    )
    tables = Tables(jobs, steps)
    launch(apply, jobs, data, out, *tables.addresses, np.int32(steps.shape[1]))
