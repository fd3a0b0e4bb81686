"""How the colour, filter and geometry kernels are told what to work on.

A job is one HWC image to read and one to write. A table of jobs has the shape (jobs, 2, 4): for the source
and then the target, where it starts in its flat buffer, its height, its width and its channels. Any subset
of a table is a table, so several kernels can each fill their part of one output.
"""

from collections.abc import Callable
from typing import Any

import numpy as np

from raydali.batch import Array, HostArray, Ints, saturate
from raydali.cpu.threads import for_each_row
from raydali.jit import brief, compiled

# Other types pass through float32, in which the kernels compute anyway, to keep compilation short.
_COMPILED_TYPES = (np.dtype(np.uint8), np.dtype(np.float32))
_UNDER_HALF = np.nextafter(np.float32(0.5), np.float32(0))


def jobs_of(sources: Ints, targets: Ints) -> Ints:
    """The jobs that turn images of the shapes `sources`, laid end to end, into images of `targets`."""
    return _jobs_of(np.ascontiguousarray(sources), np.ascontiguousarray(targets))


@brief
def _jobs_of(sources: Ints, targets: Ints) -> Ints:
    jobs = np.empty((len(sources), 2, 4), np.int64)
    for side in range(2):
        shapes, start = targets if side else sources, 0
        for row in range(len(jobs)):
            jobs[row, side, 0] = start
            for axis in range(3):
                jobs[row, side, 1 + axis] = shapes[row, axis]
            start += shapes[row, 0] * shapes[row, 1] * shapes[row, 2]
    return jobs


def in_bytes(jobs: Ints, dtype: np.dtype[Any]) -> Ints:
    """The same jobs with each byte as a channel, so that a kernel that only moves pixels takes any type."""
    return np.asarray(jobs * [dtype.itemsize, 1, 1, dtype.itemsize], np.int64)


def target_size(jobs: Ints) -> int:
    """Where the last job's target ends."""
    start, height, width, channels = jobs[-1, 1].tolist() if len(jobs) else (0, 0, 0, 0)
    return int(start + height * width * channels)


def allocate(jobs: Ints, dtype: np.dtype[Any]) -> Array:
    """An uninitialised flat buffer for the targets of these jobs."""
    return np.empty(target_size(jobs), dtype)


def for_each_job(
    work: Callable[[int, HostArray, HostArray], None], data: HostArray, out: HostArray, jobs: Ints
) -> None:
    """Calls `work(number, source, target)` on the worker threads, with images of uint8 or float32."""
    places = jobs.tolist()

    def run(number: int) -> None:
        source, target = _image(data, *places[number][0]), _image(out, *places[number][1])
        if not target.size:
            return
        if source.dtype not in _COMPILED_TYPES:
            source = source.astype(np.float32)
        if target.dtype in _COMPILED_TYPES:
            work(number, source, target)
        else:
            result = np.empty(target.shape, np.float32)
            work(number, source, result)
            target[:] = saturate(result, target.dtype)

    for_each_row(run, range(len(jobs)))


def _image(buffer: HostArray, start: int, height: int, width: int, channels: int) -> HostArray:
    return buffer[start : start + height * width * channels].reshape(height, width, channels)


@compiled
def rounded(value: Any, lowest: Any, highest: Any) -> Any:
    """A float32 as `batch.saturate` would leave it in an integer type with this range."""
    whole = np.trunc(value + np.copysign(_UNDER_HALF, value)) if value == value else np.float32(0)
    return min(max(whole, lowest), highest)


@compiled
def store(values: HostArray, target: HostArray) -> None:
    """Writes a run of float32 to a run of uint8 or float32."""
    if target.itemsize == 1:
        for i in range(len(target)):
            target[i] = np.int32(rounded(values[i], np.float32(0), np.float32(255)))
    else:
        for i in range(len(target)):
            target[i] = values[i]
