"""`fn.spectrogram` and `fn.power_spectrum`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from functools import cached_property
from typing import Literal

import numpy as np

from raydali.batch import Array, Batch, Ints
from raydali.cpu.audio.fourier import Fourier
from raydali.cpu.audio.spectra import Framing, spectra
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.node import DataNode
from raydali.operators.audio.lines import allocated, along_axis, floats_of
from raydali.operators.base import Op
from raydali.operators.context import Context
from raydali.operators.tensors.axes import distinct_axes

_LONGEST = 1 << 27
"""The GPU counts a transform's numbers, of which a chirp has up to three times as many, in 32 bits."""


class Spectrogram(Op, name="spectrogram"):
    """Cuts a signal into windows, and returns the float32 spectrum of each: `nfft // 2 + 1` bins.

    Args:
        signal: One channel: 1-D, or with further axes of extent 1.
        window_length: The samples in a window.
        window_step: The samples from one window to the next.
        nfft: The transform's size, to which windows are padded with zeros. By default `window_length`. Even
            sizes without a prime factor above 13 are the fastest.
        window_fn: A weight for each sample of a window. By default a Hann window, taken at the samples'
            centres: for PyTorch's and librosa's, pass `np.hanning(window_length + 1)[:-1]`.
        power: 2 for the power, or 1 for the magnitude.
        center_windows: Centres the first window on the first sample. Otherwise it starts there.
        reflect_padding: Whether centred windows find the signal's mirror image beyond its ends, or zeros.
        layout: "ft" puts the frequencies first, and "tf" the times.
    """

    signal: DataNode
    _: KW_ONLY
    window_length: int = 512
    window_step: int = 256
    nfft: int | None = None
    window_fn: float | Sequence[float] | None = None
    power: Literal[1, 2] = 2
    center_windows: bool = True
    reflect_padding: bool = True
    layout: Literal["ft", "tf"] = "ft"

    def check(self) -> None:
        self.require_within("window_length", 1, _LONGEST)
        self.require_within("window_step", 1)
        self.require_within("nfft", 1, _LONGEST)
        if self.nfft is not None and self.nfft < self.window_length:
            raise ArgumentError(
                f"`nfft` is {self.nfft}, which is less than `window_length`, {self.window_length}."
            )
        if self.window_fn != ():
            self.require_length("window_fn", self.window_length)

    @cached_property
    def _fourier(self) -> Fourier:
        hann = np.sin(np.pi * (np.arange(self.window_length) + 0.5) / self.window_length) ** 2
        return Fourier.of(self.nfft or self.window_length, np.array(self.constant("window_fn") or hann))

    def run(self, context: Context) -> Batch:
        signals = floats_of(context, self.signal)
        if (wide := (signals.shapes > 1).sum(axis=1) > 1).any():
            raise OperatorError(
                f"It takes one channel, but got the shape {tuple(signals.shapes[wide][0].tolist())}. "
                "Decode with downmix=True, or choose a channel, as in audio[:, 0]."
            )
        lengths, is_centred = np.diff(signals.offsets), self.center_windows
        slack = lengths - (0 if is_centred else self.window_length)
        # As in DALI, a signal that lacks less than a step of one window is padded to it.
        frames = np.where(slack > -self.window_step, slack.clip(0) // self.window_step + 1, 0)
        extents = {"f": np.full_like(frames, self._fourier.bins), "t": frames}
        out = allocated(context, np.column_stack([extents[letter] for letter in self.layout]), self.layout)
        ones = np.ones_like(frames)
        jobs = np.column_stack([signals.offsets[:-1], out.offsets[:-1], ones, lengths, ones, frames])
        lead, reflects = self.window_length // 2 * is_centred, self.reflect_padding and is_centred
        framing = Framing(self.window_step, lead, reflects, self.layout == "tf", self.power == 1)
        context.kernel(spectra)(signals.data, out.data, jobs, self._fourier, framing)
        return out


class PowerSpectrum(Op, name="power_spectrum"):
    """Replaces an axis by its float32 spectrum, of `nfft // 2 + 1` bins.

    Args:
        signal: Samples with at least one axis.
        axis: The axis of time.
        nfft: The transform's size, to which that axis is cut, or padded with zeros. By default its extent.
        power: 2 for the power, or 1 for the magnitude.
    """

    signal: DataNode
    _: KW_ONLY
    axis: int = -1
    nfft: int | None = None
    power: Literal[1, 2] = 2

    def check(self) -> None:
        self.require_within("nfft", 1, _LONGEST)

    def run(self, context: Context) -> Batch:
        signals = floats_of(context, self.signal)
        (axis,) = distinct_axes([self.axis], signals.ndim)
        framing = Framing(0, 0, reflects=False, is_time_major=False, takes_root=self.power == 1)

        def size_for(extent: int) -> tuple[int, int]:
            if not 0 < (nfft := self.nfft or extent) <= _LONGEST:
                raise OperatorError(f"It cannot transform {nfft:,} numbers. Pass `nfft`.")
            return nfft // 2 + 1, nfft

        def transform(data: Array, out: Array, jobs: Ints, nfft: int) -> None:
            whole = np.column_stack([jobs, np.ones(len(jobs), np.int64)])
            context.kernel(spectra)(data, out, whole, Fourier.of(nfft, np.ones(nfft)), framing)

        return along_axis(context, signals, axis, size_for, transform)
