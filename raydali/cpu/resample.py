"""Separable resampling of one image, antialiased as DALI's is."""

import math

import numpy as np
from numpy.typing import NDArray

from raydali.batch import HostArray, Ints, saturate
from raydali.graph.enums import DALIInterpType
from raydali.jit import compiled
from raydali.plan import Resampling

_NEAREST = int(DALIInterpType.INTERP_NN)
_CUBIC = int(DALIInterpType.INTERP_CUBIC)
_LANCZOS3 = int(DALIInterpType.INTERP_LANCZOS3)
_GAUSSIAN = int(DALIInterpType.INTERP_GAUSSIAN)

Floats = NDArray[np.float32]


def resample(image: HostArray, window: Ints, how: Resampling, row: int, view: Ints) -> HostArray:
    """The rectangle `view` of the resized `window` of an HWC image."""
    channels = image.shape[2]
    is_bytes = image.dtype == how.dtype == np.uint8
    lines = image.reshape(len(image), -1)
    out = np.empty((view[2], view[3] * channels), np.uint8 if is_bytes else np.float32)
    _resample(
        lines if is_bytes else lines.astype(np.float32, copy=False),
        channels,
        window,
        view,
        (how.origin[row], how.step[row], how.filter[row], how.radius[row]),
        np.float32(0.5 if is_bytes else 0),
        out,
    )
    return saturate(out, how.dtype).reshape(view[2], view[3], channels)


@compiled
def _weight(kind: int, distance: float) -> float:
    """The filter's height at `distance` from its centre, where its radius is 1."""
    if distance >= 1:
        return 0.0
    if kind == _CUBIC:
        x = 2 * distance
        return (1.5 * x - 2.5) * x * x + 1 if x < 1 else ((-0.5 * x + 2.5) * x - 4) * x + 2
    if kind == _LANCZOS3:
        x = math.pi * distance
        return math.sin(3 * x) * math.sin(x) / (3 * x * x) if x > 1e-6 else 1.0
    if kind == _GAUSSIAN:
        return math.exp(-4 * distance * distance)
    return 1 - distance


@compiled
def _taps(
    length: int, first: int, count: int, origin: float, step: float, kind: int, radius: float
) -> tuple[Ints, Floats]:
    """For `count` outputs along one axis: the first source pixel of each, and the weights from there on."""
    reach = 1 if kind == _NEAREST else math.ceil(2 * radius)
    taps = min(reach, length)
    starts, weights = np.empty(count, np.int64), np.zeros((count, taps), np.float32)
    for i in range(count):
        centre = origin + (first + i + 0.5) * step
        lowest = math.floor(centre) if kind == _NEAREST else math.floor(centre - radius + 0.5)
        starts[i] = min(max(lowest, 0), length - taps)
        total = 0.0
        for pixel in range(lowest, lowest + reach):
            weight = 1.0 if kind == _NEAREST else _weight(kind, abs(pixel + 0.5 - centre) / radius)
            weights[i, min(max(pixel, 0), length - 1) - starts[i]] += weight
            total += weight
        for tap in range(taps):
            weights[i, tap] /= total
    return starts, weights


@compiled
def _resample(
    lines: HostArray,
    channels: int,
    window: Ints,
    view: Ints,
    how: tuple[HostArray, HostArray, HostArray, HostArray],
    rounding: np.float32,
    out: HostArray,
) -> None:
    origin, step, kind, radius = how
    tops, down = _taps(window[2], view[0], view[2], origin[0], step[0], kind[0], radius[0])
    lefts, across = _taps(window[3], view[1], view[3], origin[1], step[1], kind[1], radius[1])
    left, right = lefts.min(), lefts.max() + across.shape[1]
    begin, end = (window[1] + left) * channels, (window[1] + right) * channels
    # Rows go first, because that pass reads contiguous bytes and so runs in vector registers.
    blended, result = np.empty(end - begin, np.float32), np.empty(out.shape[1], np.float32)
    for y in range(view[2]):
        blended[:] = 0
        for tap in range(down.shape[1]):
            weight, line = down[y, tap], lines[window[0] + tops[y] + tap, begin:end]
            if weight != 0:
                for i in range(len(blended)):
                    blended[i] += weight * np.float32(line[i])
        for x in range(view[3]):
            for channel in range(channels):
                total, at = np.float32(0), (lefts[x] - left) * channels + channel
                for tap in range(across.shape[1]):
                    total += across[x, tap] * blended[np.uint64(at + tap * channels)]
                result[np.uint64(x * channels + channel)] = total
        target = out[y]
        if rounding:
            for i in range(len(result)):
                target[i] = min(max(result[i] + rounding, np.float32(0)), np.float32(255))
        else:
            for i in range(len(result)):
                target[i] = result[i]
