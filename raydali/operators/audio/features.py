"""`fn.mel_filter_bank`, `fn.to_decibels` and `fn.mfcc`."""

import math
from dataclasses import KW_ONLY
from typing import Literal

import numpy as np

from raydali.batch import Batch, HostArray
from raydali.cpu.audio.features import decibels, project
from raydali.cpu.reduce import reduce_axes
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.node import DataNode
from raydali.operators.audio.lines import FLOAT, along_axis, floats_of
from raydali.operators.base import Op
from raydali.operators.context import Context
from raydali.operators.tensors.axes import axis_named, distinct_axes
from raydali.operators.values import move

_MOST_FILTERS = 1 << 16
# Slaney's scale is linear up to a knee at 1 kHz, and from there takes 27 mels to each factor of 6.4.
_KNEE_HERTZ, _KNEE_MELS, _LOG_A_MEL = 1000, 15, math.log(6.4) / 27


class MelFilterBank(Op, name="mel_filter_bank"):
    """Sums a spectrogram's bins under triangular filters that lie evenly on the mel scale, in float32.

    Args:
        spectrogram: Its bins run from 0 to half the sampling rate, along the axis "f". Without a layout that
            is the last axis but one, or the only one.
        nfilter: How many filters there are.
        sample_rate: That of the signal, in hertz.
        freq_low: Where the first filter starts, in hertz.
        freq_high: Where the last one ends. By default at half the sampling rate.
        mel_formula: "slaney", as in librosa and Whisper, or "htk".
        normalize: Gives each filter an area of 1. Otherwise its peak is 1.
    """

    spectrogram: DataNode
    _: KW_ONLY
    nfilter: int = 128
    sample_rate: float = 44100.0
    freq_low: float = 0.0
    freq_high: float = 0.0
    mel_formula: Literal["slaney", "htk"] = "slaney"
    normalize: bool = True

    def check(self) -> None:
        self.require_within("nfilter", 1, _MOST_FILTERS)
        self._highest = self.sample_rate / 2 if self.freq_high <= 0 else self.freq_high
        if not 0 <= self.freq_low < self._highest <= self.sample_rate < math.inf:
            raise ArgumentError(
                f"the filters cannot run from `freq_low`, {self.freq_low:g} Hz, to `freq_high`, "
                f"{self._highest:g} Hz, at a `sample_rate` of {self.sample_rate:g} Hz."
            )

    def run(self, context: Context) -> Batch:
        batch = floats_of(context, self.spectrogram)
        wanted = axis_named("f", batch.layout) if batch.layout else max(batch.ndim - 2, 0)
        (axis,) = distinct_axes([wanted], batch.ndim)
        return along_axis(context, batch, axis, self._filters, context.kernel(project))

    def _filters(self, bins: int) -> tuple[int, HostArray]:
        if bins < 2:
            raise OperatorError(f"It needs at least two bins, but a sample has {bins}. Check its layout.")
        hertz, corners = np.linspace(0, self.sample_rate / 2, bins), self._corners()[:, None]
        starts, peaks, ends = corners[:-2], corners[1:-1], corners[2:]
        weights = np.minimum((hertz - starts) / (peaks - starts), (ends - hertz) / (ends - peaks))
        weights = weights.clip(0).round(12) * (2 / (ends - starts) if self.normalize else 1)
        return self.nfilter, weights.astype(np.float32)

    def _corners(self) -> HostArray:
        """In hertz. Each filter peaks at one, and reaches its two neighbours."""
        ends, count = np.array([self.freq_low, self._highest]), self.nfilter + 2
        if self.mel_formula == "htk":
            low, high = np.log1p(ends / 700)
            return np.asarray(700 * np.expm1(np.linspace(low, high, count)))
        ends /= _KNEE_HERTZ
        low, high = ends.clip(0, 1) * _KNEE_MELS + np.log(ends.clip(1)) / _LOG_A_MEL
        mels = np.linspace(low, high, count)
        above = np.exp((mels - _KNEE_MELS) * _LOG_A_MEL)
        return np.asarray(_KNEE_HERTZ * np.where(mels < _KNEE_MELS, mels / _KNEE_MELS, above))


class ToDecibels(Op, name="to_decibels"):
    """Returns `multiplier * log10(x / reference)` as float32, or `cutoff_db` where that is more.

    Args:
        data: Powers or magnitudes.
        multiplier: 10 suits powers, and 20 magnitudes.
        reference: What gives 0 dB. By default each sample's largest value.
        cutoff_db: The lowest result.
    """

    data: DataNode
    _: KW_ONLY
    multiplier: float = 10.0
    reference: float = 0.0
    cutoff_db: float = -200.0

    def check(self) -> None:
        self.require_within("reference", 0, float(np.finfo(FLOAT).max))
        self.require_within("cutoff_db", -math.inf)
        if not 0 < self.multiplier < math.inf:
            raise ArgumentError(f"`multiplier` must be a positive number, but is {self.multiplier}.")

    def run(self, context: Context) -> Batch:
        batch = floats_of(context, self.data)
        if self.reference:
            references = move(
                Batch.from_dense(np.full(len(batch), self.reference, FLOAT)), context.on_gpu
            ).data
        else:
            flat = Batch(batch.data, np.diff(batch.offsets)[:, None])
            references = context.kernel(reduce_axes)(flat, [0], "max", FLOAT)
        # The logarithm takes only normal floats.
        floor = np.float32(10 ** np.clip(self.cutoff_db / self.multiplier, -37.9, 38.5))
        scale = np.float32(self.multiplier * math.log10(2))
        return batch.with_data(context.kernel(decibels)(batch.data, batch.offsets, references, floor, scale))


class Mfcc(Op, name="mfcc"):
    """Returns the first float32 coefficients of a cosine transform along the mel axis.

    Args:
        mels: A mel spectrogram, usually in decibels.
        n_mfcc: How many coefficients to keep. There are at most as many as mel bands.
        dct_type: The kind of discrete cosine transform, from 1 to 4.
        normalize: Makes its basis orthonormal. Type 1 does not take this.
        lifter: Unless 0, coefficient i is multiplied by `1 + lifter / 2 * sin(pi * (i + 1) / lifter)`.
        axis: The mel axis.
    """

    mels: DataNode
    _: KW_ONLY
    n_mfcc: int = 20
    dct_type: Literal[1, 2, 3, 4] = 2
    normalize: bool = False
    lifter: float = 0.0
    axis: int = 0

    def check(self) -> None:
        self.require_within("n_mfcc", 1)
        if not math.isfinite(self.lifter):
            raise ArgumentError(f"`lifter` must be finite, but is {self.lifter}.")
        if self.normalize and self.dct_type == 1:
            raise ArgumentError("`normalize` needs a `dct_type` of 2, 3 or 4.")

    def run(self, context: Context) -> Batch:
        batch = floats_of(context, self.mels)
        (axis,) = distinct_axes([self.axis], batch.ndim)
        return along_axis(context, batch, axis, self._basis, context.kernel(project))

    def _basis(self, bands: int) -> tuple[int, HostArray]:
        kind = self.dct_type
        if bands < 1 + (kind == 1):
            raise OperatorError(f"A sample has {bands} mel band(s), which is too few. Check `axis`.")
        k, n = np.ogrid[: min(self.n_mfcc, bands), :bands]
        angles = (k + 0.5 * (kind in (3, 4))) * (n + 0.5 * (kind in (2, 4))) / (bands - (kind == 1))
        basis = np.cos(np.pi * angles).round(12)
        if kind == 1:
            basis[:, [0, -1]] /= 2
        elif kind == 3:
            basis[:, 0] /= math.sqrt(2) if self.normalize else 2
        elif kind == 2 and self.normalize:
            basis[0] /= math.sqrt(2)
        if self.normalize:
            basis *= math.sqrt(2 / bands)
        if self.lifter:
            basis *= 1 + self.lifter / 2 * np.sin(np.pi * (k + 1) / self.lifter)
        return len(basis), basis.astype(np.float32)
