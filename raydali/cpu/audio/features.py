"""Weighted sums along an axis, and decibels."""

import numpy as np

from raydali.batch import Array, HostArray, Ints
from raydali.counters import timed
from raydali.cpu.audio.vectors import multiply_add
from raydali.cpu.threads import for_each_row
from raydali.jit import compiled

LOG_SERIES = (2 / np.log(2) / np.array([9, 7, 5, 3, 1])).astype(np.float32)
"""log2(m) is s times this polynomial of s squared, where s = (m - 1) / (m + 1)."""
_ROOT_OF_HALF = 0x3F3504F3  # As a float32's bits.
_ONE, _INFINITY = np.float32(1), np.float32(np.inf)


@timed("audio")
def project(data: Array, out: Array, jobs: Ints, matrix: HostArray) -> None:
    """Multiplies samples of the shape (outer, length, inner) by a float32 matrix, along their middle axis.

    A job is a sample's starts in `data` and in `out`, and then that shape.
    """
    bands = bands_of(matrix)
    for_each_row(lambda row: _project(data, out, jobs[row], matrix, bands), range(len(jobs)))


def bands_of(matrix: HostArray) -> Ints:
    """For each row, where its numbers other than zero start and end."""
    used = matrix != 0
    ends = (used.shape[1] - used[:, ::-1].argmax(axis=1)) * used.any(axis=1)
    return np.column_stack([used.argmax(axis=1), ends])


@compiled
def _project(data: HostArray, out: HostArray, job: Ints, matrix: HostArray, bands: Ints) -> None:
    outer, length, inner = job[2], job[3], job[4]
    for plane in range(outer):
        for row in range(len(matrix)):
            source, target = job[0] + plane * length * inner, job[1] + (plane * len(matrix) + row) * inner
            if inner == 1:
                total = np.float32(0)
                for k in range(bands[row, 0], bands[row, 1]):
                    total = multiply_add(data[np.uint64(source + k)], matrix[row, np.uint64(k)], total)
                out[target] = total
                continue
            for i in range(inner):
                out[np.uint64(target + i)] = 0
            for k in range(bands[row, 0], bands[row, 1]):
                weight, line = matrix[row, k], source + k * inner
                for i in range(inner):
                    at = np.uint64(target + i)
                    out[at] = multiply_add(data[np.uint64(line + i)], weight, out[at])


@timed("audio")
def decibels(data: Array, offsets: Ints, references: Array, floor: np.float32, scale: np.float32) -> Array:
    """`scale * log2(max(floor, x / reference))`, with 1 for a sample's reference unless that is positive.

    The logarithm is ours, since the C library's and CUDA's differ in the last bit.
    """
    out, bounds = np.empty_like(data), offsets.tolist()

    def convert(row: int) -> None:
        sample = slice(bounds[row], bounds[row + 1])
        _decibels(data[sample], out[sample], references[row] if references[row] > 0 else _ONE, floor, scale)

    for_each_row(convert, range(len(references)))
    return out


@compiled
def _decibels(
    data: HostArray, out: HostArray, reference: np.float32, floor: np.float32, scale: np.float32
) -> None:
    for i in range(len(data)):
        ratio = data[i] / reference
        ratio = ratio if ratio > floor else floor
        bits = np.float32(ratio).view(np.int32)
        exponent = np.int32(bits - _ROOT_OF_HALF) >> 23
        mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
        s = (mantissa - _ONE) / (mantissa + _ONE)
        series = LOG_SERIES[0]
        for term in range(1, len(LOG_SERIES)):
            series = multiply_add(series, s * s, LOG_SERIES[term])
        logarithm = multiply_add(series, s, np.float32(np.int32(exponent)))
        out[i] = scale * (logarithm if ratio < _INFINITY else ratio)
