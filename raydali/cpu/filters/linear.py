"""Correlates images and volumes with any weights."""

import numpy as np

from raydali.batch import Array, HostArray, Ints
from raydali.cpu.borders import Outside, padded
from raydali.cpu.jobs import for_each_job, store
from raydali.jit import compiled


def correlate(
    data: Array, out: Array, jobs: Ints, windows: Ints, weights: Array, border: Outside, fills: HostArray
) -> None:
    """Sums in float32. For an integer type, halves then round to even, as in OpenCV.

    A job's images are volumes, with their slices one below the other. Its row of `windows` holds where its
    float32 weights start, the source's depth and the target's, and then as (z, y, x) the weights' extents
    and their anchor. `fills` has one float32 a job, for the constant border.
    """

    def work(number: int, source: HostArray, target: HostArray) -> None:
        start, source_depth, target_depth = windows[number, :3]
        extents, anchor = windows[number, 3:].reshape(2, 3)
        source = source.reshape(source_depth, -1, *source.shape[1:])
        target = target.reshape(target_depth, -1, *target.shape[1:])
        after = target.shape[:3] + extents - 1 - anchor - source.shape[:3]
        volume = padded(source, list(zip(anchor, after, strict=True)), border, fills[number], np.float32)
        taps = weights[start : start + extents.prod()].reshape(extents).copy()
        _correlate(_rows(volume), source.shape[3], taps, out.dtype.kind != "f", _rows(target))

    for_each_job(work, data, out, jobs)


def _rows(volume: HostArray) -> HostArray:
    return volume.reshape(*volume.shape[:2], -1)


@compiled
def _correlate(source: HostArray, channels: int, taps: HostArray, rounds: bool, target: HostArray) -> None:
    sums = np.empty(target.shape[2], np.float32)
    for z in range(target.shape[0]):
        for y in range(target.shape[1]):
            sums[:] = 0
            for deep in range(taps.shape[0]):
                for down in range(taps.shape[1]):
                    for across in range(taps.shape[2]):
                        weight, row = (
                            taps[deep, down, across],
                            source[z + deep, y + down][across * channels :],
                        )
                        for i in range(len(sums)):
                            sums[i] += weight * row[i]
            if rounds:
                for i in range(len(sums)):
                    sums[i] = np.rint(sums[i])
            store(sums, target[z, y])
