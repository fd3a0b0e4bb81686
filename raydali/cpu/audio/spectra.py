"""The power spectra of frames. Each lane of a vector has a frame of its own."""

from typing import Any, NamedTuple

import numpy as np

from raydali.batch import Array, HostArray, Ints
from raydali.counters import timed
from raydali.cpu.audio.fourier import Fourier
from raydali.cpu.audio.vectors import LANES, load, multiply_add, root, row, set_row, store, times
from raydali.cpu.threads import for_each_row
from raydali.jit import borrowing, compiled

_MOST_IDLE_BYTES = 16 << 20
"""Where lanes without a frame would take more than this, frames are transformed singly, to the same bits."""
_ZERO = np.float32(0)


class Framing(NamedTuple):
    """How frames are cut from a signal, and how their spectra are stored.

    Attributes:
        step: From the start of one frame to that of the next.
        lead: How far before the signal the first frame starts.
        reflects: Whether the signal's mirror image lies beyond its ends, or else zeros.
        is_time_major: Whether each frame's bins lie together.
        takes_root: Whether magnitudes are stored, or else their squares.
    """

    step: int
    lead: int
    reflects: bool
    is_time_major: bool
    takes_root: bool


@timed("audio")
def spectra(data: Array, out: Array, jobs: Ints, fourier: Fourier, framing: Framing) -> None:
    """Transforms samples of the shape (outer, length, inner) to (outer, bins, frames, inner).

    A job is a sample's starts in `data` and in `out`, then outer, length, inner and frames.
    """
    rows = 2 * len(fourier.twiddles) + 2  # Each complex number has a row for each of its parts.

    def transform(number: int) -> None:
        _, _, outer, _, inner, frames = jobs[number].tolist()
        is_wide = 3 * rows * 4 * (LANES - outer * inner * frames) <= _MOST_IDLE_BYTES
        floats = np.zeros(3 * rows * (LANES if is_wide else 1) + LANES, np.float32)
        aligned = floats[-(floats.ctypes.data // 4) % LANES :]  # A vector must not straddle cache lines.
        buffers = aligned[: len(floats) - LANES].reshape((3, rows, LANES) if is_wide else (3, rows))
        _spectra(data, out, jobs[number], fourier, framing, buffers)

    for_each_row(transform, range(len(jobs)))


@compiled
def _spectra(
    data: HostArray, out: HostArray, job: Ints, fourier: Fourier, framing: Framing, buffers: HostArray
) -> None:
    source, target, outer, length, inner, frames = job[0], job[1], job[2], job[3], job[4], job[5]
    width, bins, most = frames * inner, fourier.bins, LANES if buffers.ndim == 3 else 1
    cut, values, spare = buffers[0], buffers[1], buffers[2]
    flat_cut = cut.reshape(-1)
    for first in range(0, outer * width, most):
        lanes = min(most, outer * width - first)
        for lane in range(lanes):
            plane, column = divmod(first + lane, width)
            signal = source + plane * length * inner + column % inner
            start = column // inner * framing.step - framing.lead
            _cut(data, signal, inner, length, start, fourier.span, framing.reflects, flat_cut, lane, most)
        _weigh(cut, values, fourier)
        for turn in range(1 if fourier.is_paired else 2):
            if turn:
                _filter(values, fourier.factors)
            done: Any = np.int64(1)  # A literal would have `_stage` compiled twice.
            for radix in fourier.radices:
                _stage(values, spare, fourier.twiddles, done, radix)
                values, spare, done = spare, values, done * radix
        _powers(values, spare, fourier, framing.takes_root)
        if lanes == LANES and not framing.is_time_major and first % width + LANES <= width:
            place = target + first // width * bins * width + first % width
            for k in range(bins):
                store(out, place + k * width, load(spare, k * LANES))
            continue
        powers = spare.reshape(-1)
        for lane in range(lanes):
            plane, column = divmod(first + lane, width)
            stride = 1 if framing.is_time_major else width
            place = target + plane * bins * width + column * (bins if framing.is_time_major else 1)
            for k in range(bins):
                out[np.uint64(place + k * stride)] = powers[np.uint64(k * most + lane)]


@borrowing
def _cut(
    data: HostArray,
    signal: int,
    stride: int,
    length: int,
    start: int,
    span: int,
    reflects: bool,
    cut: HostArray,
    lane: int,
    lanes: int,
) -> None:
    if start >= 0 and start + span <= length:
        for n in range(span):
            cut[np.uint64(n * lanes + lane)] = data[np.uint64(signal + (start + n) * stride)]
        return
    period = max(2 * length - 2, 1)
    for n in range(span):
        at = min((start + n) % period, period - (start + n) % period) if reflects else start + n
        cut[n * lanes + lane] = data[signal + at * stride] if 0 <= at < length else 0


@borrowing
def _weigh(cut: HostArray, values: HostArray, fourier: Fourier) -> None:
    weights, step = fourier.weights, 2 if fourier.is_paired else 1
    for n in range(len(weights)):
        set_row(values, 2 * n, times(row(cut, n * step), weights[n, 0]))
        set_row(values, 2 * n + 1, times(row(cut, (n + 1) * step - 1), weights[n, 1]))


@borrowing
def _stage(values: HostArray, out: HostArray, twiddles: HostArray, done: int, radix: int) -> None:
    """Joins transforms of `done` numbers to ones `radix` times as long, in Stockham's order."""
    size = len(twiddles)
    rest = size // (done * radix)
    for part in range(radix):
        for low in range(done):
            k = part * done + low
            for r in range(rest):
                at, turn = (low * radix * rest + r) * 2, 0
                real, imaginary = row(values, at), row(values, at + 1)
                for _ in range(radix - 1):
                    at, turn = at + rest * 2, turn + k * rest
                    turn -= size if turn >= size else 0
                    x, y = row(values, at), row(values, at + 1)
                    cosine, sine = twiddles[np.uint64(turn), 0], twiddles[np.uint64(turn), 1]
                    real = multiply_add(y, -sine, multiply_add(x, cosine, real))
                    imaginary = multiply_add(y, cosine, multiply_add(x, sine, imaginary))
                set_row(out, (k * rest + r) * 2, real)
                set_row(out, (k * rest + r) * 2 + 1, imaginary)


@borrowing
def _filter(values: HostArray, factors: HostArray) -> None:
    """The products' conjugates, so that a second forward transform serves as the inverse."""
    for k in range(len(factors)):
        x, y = row(values, k * 2), row(values, k * 2 + 1)
        set_row(values, k * 2, multiply_add(y, -factors[k, 1], times(x, factors[k, 0])))
        set_row(values, k * 2 + 1, multiply_add(y, -factors[k, 0], times(x, -factors[k, 1])))


@borrowing
def _powers(values: HostArray, out: HostArray, fourier: Fourier, takes_root: bool) -> None:
    size, factors = len(fourier.twiddles), fourier.factors
    for k in range(fourier.bins):
        at = (k if k < size else 0) * 2
        real: Any = row(values, at)
        imaginary: Any = row(values, at + 1)
        if fourier.is_paired:
            x, y = real, imaginary
            a, b = factors[2 * k, 0], factors[2 * k, 1]
            real = multiply_add(y, -b, multiply_add(x, a, _ZERO))
            imaginary = multiply_add(y, a, multiply_add(x, b, _ZERO))
            at = (size - k if k else 0) * 2
            x, y = row(values, at), row(values, at + 1)
            a, b = factors[2 * k + 1, 0], factors[2 * k + 1, 1]
            real = multiply_add(y, b, multiply_add(x, a, real))
            imaginary = multiply_add(y, -a, multiply_add(x, b, imaginary))
        power = multiply_add(imaginary, imaginary, times(real, real))
        set_row(out, k, root(power) if takes_root else power)
