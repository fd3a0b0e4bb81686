"""`fn.audio_resample`, `fn.nonsilent_region` and `fn.preemphasis_filter`."""

import math
from dataclasses import KW_ONLY
from typing import Any, Literal

import numpy as np

from raydali.batch import Batch, HostArray, Ints, saturate
from raydali.cpu.arrange import assemble
from raydali.cpu.audio.resample import filter_for, resample
from raydali.cpu.audio.silence import loud_regions
from raydali.errors import ArgumentError, OperatorError
from raydali.fusion.terms import Term, converted, saturated, step
from raydali.graph.enums import DALIDataType
from raydali.graph.node import DataNode
from raydali.operators.audio.lines import FLOAT, floats_of
from raydali.operators.base import FloatArgument, IntArgument, Op
from raydali.operators.context import Context
from raydali.operators.sizes import require_countable
from raydali.operators.tensors.expression import expression
from raydali.operators.values import Value, move, realise

_LARGEST = float(np.finfo(FLOAT).max)


class Resampling(Op):
    """An operator that can change the sampling rate.

    Args:
        quality: The length of the sinc filter that resamples, from 0 to 100: 3 lobes a side at 0, 16 at 50
            and 64 at 100.
        antialias: In lowering the rate, removes the frequencies that it cannot hold. Otherwise they come back
            as lower ones, as they do in DALI.
    """

    _: KW_ONLY
    quality: float = 50.0
    antialias: bool = True

    def check(self) -> None:
        super().check()
        self.require_within("quality", 0, 100)


class AudioResample(Resampling, name="audio_resample"):
    """Changes a signal's sampling rate. Pass `in_rate` and `out_rate`, or `scale`, or `out_length`.

    Args:
        signal: Samples of the shape (time,) or (time, channels).
        in_rate: The signal's rate, in any unit.
        out_rate: The new rate, in the same unit. The new length is rounded up.
        scale: The new rate divided by the old.
        out_length: The new length.
        dtype: The output's type, by default the input's. An integer type's range stands for -1 to 1.
    """

    signal: DataNode
    _: KW_ONLY
    in_rate: FloatArgument | None = None
    out_rate: FloatArgument | None = None
    scale: FloatArgument | None = None
    out_length: IntArgument | None = None
    dtype: DALIDataType | None = None

    def check(self) -> None:
        super().check()
        if self.given("in_rate", "out_rate", "scale", "out_length") not in (
            ["in_rate", "out_rate"],
            ["scale"],
            ["out_length"],
        ):
            raise ArgumentError("pass either `in_rate` and `out_rate`, or `scale`, or `out_length`.")
        for name in ("in_rate", "out_rate", "scale", "out_length"):
            self.require_within(name, 0, _LARGEST)
        if self.dtype is DALIDataType.BOOL:
            raise ArgumentError("`dtype` must be a type of numbers.")

    def run(self, context: Context) -> Value:
        source = context.peek(self.signal)
        if source.shapes.shape[1] not in (1, 2) or source.dtype == np.bool_:
            raise OperatorError(
                "It takes numbers of the shape (time,) or (time, channels), but got "
                f"{source.shapes.shape[1]}-D {source.dtype}."
            )
        if source.dtype.kind == "f":
            signals = floats_of(context, self.signal)
        else:
            signals = realise(expression(context, _from_levels, self.signal))
        lengths, shapes = signals.shapes[:, 0], signals.shapes.copy()
        shapes[:, 0], steps = self._lengths_and_steps(context, lengths)
        require_countable(shapes)
        pairs = zip(steps.tolist(), lengths.tolist(), strict=True)
        filters = [filter_for(*pair, self.quality, self.antialias) for pair in pairs]
        planar = Batch(signals.data, np.column_stack([lengths, shapes[:, 1:].prod(axis=1)]))
        out = Batch(context.kernel(resample)(planar, shapes[:, 0], steps, filters), shapes, signals.layout)
        dtype = source.dtype if self.dtype is None else self.dtype.numpy
        return out if dtype == FLOAT else expression(context, lambda term: _to_levels(term, dtype), out)

    def _lengths_and_steps(self, context: Context, lengths: Ints) -> tuple[Ints, HostArray]:
        if self.out_length is not None:
            wanted = context.scalars("out_length", np.int64)
            if (wanted < 0).any() or wanted[lengths == 0].any():
                raise OperatorError("`out_length` must not be negative, and must be 0 for an empty signal.")
            return wanted, lengths.clip(1) / wanted.clip(1)
        new = context.scalars_within(self.given("scale", "out_rate")[0], 0, _LARGEST).astype(np.float64)
        old = np.ones_like(new) if self.in_rate is None else context.scalars_within("in_rate", 0, _LARGEST)
        if not old.all():
            raise OperatorError("`in_rate` must be positive, but is 0 for a sample.")
        return saturate(np.ceil(lengths * new / old), np.int64), old / np.where(new > 0, new, old)


def _scale_of(dtype: np.dtype[Any]) -> tuple[np.float32, np.float32]:
    """The level that stands for silence, and how many more stand for 1."""
    highest = np.iinfo(dtype).max
    middle = highest / 2 if dtype.kind == "u" else 0
    return np.float32(middle), np.float32(highest - middle)


def _from_levels(levels: Term) -> Term:
    middle, unit = _scale_of(levels.dtype)
    return step("divide", step("subtract", converted(levels, FLOAT), middle), unit)


def _to_levels(values: Term, dtype: np.dtype[Any]) -> Term:
    if dtype.kind != "f":
        middle, unit = _scale_of(dtype)
        values = step("add", step("multiply", values, unit), middle)
    return saturated(values, dtype)


class NonsilentRegion(Op, name="nonsilent_region"):
    """Returns the start and the length, as int32, of a signal without the silence at its ends.

    The region spans all the windows whose mean square reaches the cutoff. Without any, both are 0.

    Args:
        signal: 1-D samples.
        cutoff_db: The least power that is not silence, in decibels relative to `reference_power`.
        reference_power: By default that of each signal's loudest window.
        window_length: The samples in a window. One ends at every sample.
    """

    signal: DataNode
    _: KW_ONLY
    cutoff_db: FloatArgument = -60.0
    reference_power: FloatArgument = 0.0
    window_length: int = 2048

    tuning_hints = frozenset({"reset_interval"})

    @property
    def output_count(self) -> int:
        return 2

    def check(self) -> None:
        self.require_within("cutoff_db", -math.inf)
        self.require_within("reference_power", 0)
        self.require_within("window_length", 1)

    def run(self, context: Context) -> tuple[Batch, ...]:
        signals = floats_of(context, self.signal)
        if signals.ndim != 1:
            raise OperatorError(f"It takes 1-D signals, but got {signals.ndim}-D. Decode with downmix=True.")
        if signals.shapes.max() > np.iinfo(np.int32).max:
            raise OperatorError("A signal is too long for a length in int32. Cut it first.")
        decades = context.scalars_within("cutoff_db", -math.inf).astype(np.float64) / 10
        references = context.scalars_within("reference_power", 0).astype(np.float64)
        arguments = signals.data, signals.offsets, self.window_length, 10 ** decades.clip(max=99), references
        return tuple(map(Batch.from_dense, context.kernel(loud_regions)(*arguments)))


class PreemphasisFilter(Op, name="preemphasis_filter"):
    """Returns `x[t] - preemph_coeff * x[t - 1]`, which lifts the high frequencies.

    Args:
        signal: One channel. Other shapes are filtered as if they were flat.
        preemph_coeff: The share of the sample before that is taken away.
        border: What lies before the first sample: "zero", that sample ("clamp"), or the second ("reflect").
        dtype: The output's type. Values are not scaled to it.
    """

    signal: DataNode
    _: KW_ONLY
    preemph_coeff: FloatArgument = 0.97
    border: Literal["zero", "clamp", "reflect"] = "clamp"
    dtype: DALIDataType = DALIDataType.FLOAT

    def run(self, context: Context) -> Value:
        signals = context.input(self.signal)
        starts, sizes = signals.offsets[:-1], np.diff(signals.offsets)
        zero = move(Batch.from_dense(np.zeros(1, signals.dtype)), context.on_gpu)
        # Each delayed signal is two runs: its border, and all but its last sample.
        which, firsts, counts = np.zeros((3, len(signals), 2), np.int64)
        firsts[:, 1], counts[:, 0], counts[:, 1] = starts, sizes > 0, (sizes - 1).clip(0)
        if self.border == "zero":
            which[:, 0] = 1
        else:
            firsts[:, 0] = starts + (sizes > 1) * (self.border == "reflect")
        delayed = context.kernel(assemble)(
            [signals.data, zero.data], which.ravel(), firsts.ravel(), counts.ravel(), None
        )

        def formula(now: Term, before: Term, share: Term) -> Term:
            return saturated(step("subtract", now, step("multiply", share, before)), self.dtype.numpy)

        shares = Batch.from_dense(context.scalars("preemph_coeff"))
        return expression(context, formula, signals, signals.with_data(delayed), shares)
