"""Applies a chain of affine maps to each pixel, in one pass."""

import numpy as np

from raydali.batch import Array, HostArray, Ints
from raydali.cpu.jobs import for_each_job, rounded, store
from raydali.jit import compiled

STEP = np.dtype(
    [
        ("matrix", np.float32, (3, 4)),  # A row a channel: its three weights, then its offset.
        ("lowest", np.float32),
        ("highest", np.float32),
        ("rounds", np.int32),  # Whether the result is rounded, and clamped to that range.
        ("mixes", np.int32),  # If not, the first row's first weight and offset apply to every channel.
    ]
)
_RUN = 1024


def apply_chain(data: Array, out: Array, jobs: Ints, steps: HostArray) -> None:
    """`steps` has a row of `STEP` records a job. Images have one channel or three, the same in every job."""

    def work(number: int, source: HostArray, target: HostArray) -> None:
        _apply(source.ravel(), source.shape[2], steps[number], target.ravel(), target.shape[2])

    for_each_job(work, data, out, jobs)


@compiled
def _apply(source: HostArray, channels: int, steps: HostArray, target: HostArray, out_channels: int) -> None:
    # A run of pixels is held one channel after another, so that each step is a loop that vectorises.
    planes, mixed = np.zeros((3, _RUN), np.float32), np.zeros((3, _RUN), np.float32)
    packed = np.empty(_RUN * out_channels, np.float32)
    pixels, live = len(source) // channels, channels
    for step in steps:
        live = 3 if step["mixes"] else live
    for first in range(0, pixels, _RUN):
        count = min(_RUN, pixels - first)
        for channel in range(channels):
            for i in range(count):
                planes[channel, i] = source[np.uint64((first + i) * channels + channel)]
        for step in steps:
            for channel in range(live):
                _apply_step(step, channel, planes, mixed[channel], count)
            planes, mixed = mixed, planes
        for channel in range(out_channels):
            for i in range(count):
                packed[np.uint64(i * out_channels + channel)] = planes[channel, i]
        store(packed, target[first * out_channels : (first + count) * out_channels])


@compiled
def _apply_step(step: HostArray, channel: int, planes: HostArray, result: HostArray, count: int) -> None:
    row = step["matrix"][channel if step["mixes"] else 0]
    first, second, third, offset = row[0], row[1], row[2], row[3]
    if step["mixes"]:
        for i in range(count):
            result[i] = first * planes[0, i] + second * planes[1, i] + third * planes[2, i] + offset
    else:
        for i in range(count):
            result[i] = first * planes[channel, i] + offset
    if step["rounds"]:
        lowest, highest = step["lowest"], step["highest"]
        for i in range(count):
            result[i] = rounded(result[i], lowest, highest)
