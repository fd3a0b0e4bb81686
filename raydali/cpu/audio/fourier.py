"""Plans a Fourier transform of real numbers, as tables that both back ends follow step by step."""

from typing import NamedTuple

import numpy as np

from raydali.batch import HostArray, Ints

_RADICES = (4, 2, 3, 5, 7, 11, 13)
"""A stage costs each number a product for each unit of its radix. Beyond these, chirps are cheaper."""


class Fourier(NamedTuple):
    """A transform of `nfft` windowed numbers by way of a complex one, whose size is that of `twiddles`.

    Where half of `nfft` has only small factors, each two numbers are *paired* as one complex number. Any
    other size takes Bluestein's way: a convolution with a chirp, which is two transforms of a power of two.
    Tables of complex numbers are float32, with a last axis for the real and the imaginary part.

    Attributes:
        bins: The frequencies from zero to half the sampling rate.
        is_paired: Which of the two ways it takes.
        span: The window's length.
        weights: What the numbers are multiplied by to make the real and the imaginary parts.
        radices: The size's factors, one for each stage.
        twiddles: The powers of the size's root of unity.
        factors: If paired, two for each bin: those of the same bin and of its mirror image's conjugate.
            Otherwise the chirp's transform.
    """

    bins: int
    is_paired: bool
    span: int
    weights: HostArray
    radices: Ints
    twiddles: HostArray
    factors: HostArray

    @classmethod
    def of(cls, nfft: int, window: HostArray) -> "Fourier":
        """The window may be shorter than `nfft`. Where it lies among the zeros changes only phases."""
        bins, span = nfft // 2 + 1, len(window)
        is_paired = nfft % 2 == 0 and np.prod(_radices_of(nfft // 2)) == nfft // 2
        if is_paired:
            size = nfft // 2
            weights = np.pad(window.astype(np.float64), (0, nfft - span)).view(np.complex128)
            odd = 1j * _turns(np.arange(bins), nfft)
            factors = np.column_stack([1 - odd, 1 + odd]).ravel() / 2
        else:
            size = 1 << (span + bins - 2).bit_length()
            weights = np.pad(window * _turns(np.arange(span) ** 2, 2 * nfft), (0, size - span))
            lags, chirp = np.arange(1 - span, bins), np.zeros(size, np.complex128)
            chirp[lags] = _turns(-(lags**2), 2 * nfft)
            factors = np.fft.fft(chirp) / size
        twiddles = _turns(np.arange(size), size)
        return cls(
            bins, is_paired, span, _parts(weights), _radices_of(size), *map(_parts, (twiddles, factors))
        )


def _radices_of(size: int) -> Ints:
    found = []
    for radix in _RADICES:
        while size % radix == 0:
            found.append(radix)
            size //= radix
    return np.array(found, np.int64)


def _turns(steps: Ints, whole: int) -> HostArray:
    """Clockwise around the unit circle. Rounding makes the zeros exact, whatever the C library's sine."""
    return np.asarray(np.exp(-2j * np.pi * (steps % whole) / whole).round(13))


def _parts(numbers: HostArray) -> HostArray:
    return numbers.astype(np.complex64).view(np.float32).reshape(-1, 2)
