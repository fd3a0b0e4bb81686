"""`fn.slice` and `fn.pad`."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar, Literal, get_args

import numpy as np

from raydali.batch import Batch, HostArray, Ints, saturate
from raydali.cpu.arrange import gather_bordered
from raydali.cpu.borders import Border
from raydali.errors import OperatorError
from raydali.fusion.terms import Term, saturated, step, where
from raydali.graph.enums import DALIDataType
from raydali.graph.node import DataNode
from raydali.operators.base import FloatArgument, Floats, IntsArgument
from raydali.operators.context import Context
from raydali.operators.conversion import cast
from raydali.operators.selection import Selection
from raydali.operators.sizes import require_countable
from raydali.operators.tensors.axes import Axes, axis_named
from raydali.operators.tensors.expression import expression, pointwise
from raydali.operators.tensors.views import paste, samples_of, sliced
from raydali.operators.tensors.window import SliceWindow
from raydali.operators.values import Value, realise

_BORDERS: dict[str, Border] = {
    **{border: border for border in get_args(Border)},
    "clamp": "edge",
    "reflect_1001": "reflect",
}


class Slice(SliceWindow, name="slice"):
    """Takes a box out of each sample. Its two ends round to the nearest element.

    Args:
        data: Any batch.
        out_of_bounds_policy: What becomes of a box that overhangs. "trim_to_shape" cuts it, "pad" or
            "constant" fills it, "edge" or "clamp" repeats the edge, "reflect" or "reflect_1001" mirrors the
            sample, "reflect_101" does so without repeating the edge, and "wrap" tiles it.
        fill_values: What padding holds: one value a channel, or one for all.
        dtype: The output's type. By default the input's.
    """

    data: DataNode
    anchor: DataNode | None = None
    shape_input: DataNode | None = None
    _: KW_ONLY
    out_of_bounds_policy: Literal[
        "error",
        "trim_to_shape",
        "pad",
        "constant",
        "edge",
        "clamp",
        "reflect",
        "reflect_1001",
        "reflect_101",
        "wrap",
    ] = "error"
    fill_values: Floats = 0.0
    dtype: DALIDataType | None = None

    tuning_hints = frozenset({"image_type"})
    argument_aliases: ClassVar[Mapping[str, str]] = {"output_dtype": "dtype"}

    def run(self, context: Context) -> Value:
        value, policy = context.peek(self.data), self.out_of_bounds_policy
        shapes, dtype = value.shapes, value.dtype if self.dtype is None else self.dtype.numpy
        corners, extents = self.window(context, shapes, value.layout)
        overhangs = ((corners < 0) | (corners + extents > shapes)).any(axis=1)
        if policy == "trim_to_shape" or not overhangs.any():
            return cast_down(context, sliced(context, self.data, *trimmed(corners, extents, shapes)), dtype)
        if policy == "error":
            start, extent, shape = (
                tuple(table[overhangs][0].tolist()) for table in (corners, extents, shapes)
            )
            raise OperatorError(
                f"A slice of shape {extent} at {start} does not fit a sample of shape {shape}. "
                "Set `out_of_bounds_policy` to pad or trim it."
            )
        require_countable(extents)
        if policy in _BORDERS:
            if (extents.all(axis=1) & ~shapes.all(axis=1)).any():
                raise OperatorError(f"An empty sample has nothing for the policy {policy!r} to repeat.")
            data = context.kernel(gather_bordered)(
                context.input(self.data), corners, extents, _BORDERS[policy]
            )
            return cast_down(context, Batch(data, extents, value.layout), dtype)
        samples = samples_of(context, self.data)
        if dtype != value.dtype:
            samples = Selection.of(realise(cast_down(context, samples, dtype)))
        fill = fill_in_type(self._fill(extents, value.layout), samples.dtype)
        return padded(context, samples, corners, extents, Selection.repeating(fill, len(samples), False))

    def _fill(self, extents: Ints, layout: str) -> HostArray:
        values = np.array(self.constant("fill_values") or 0, np.float32)
        if values.size == 1:
            return values.reshape(())
        axis = axis_named("C", layout)
        if (wrong := extents[:, axis] != values.size).any():
            raise OperatorError(
                f"`fill_values` has {values.size} values for {extents[wrong][0, axis]} channel(s)."
            )
        return values.reshape(-1, *[1] * (len(layout) - 1 - axis))


class Pad(Axes, name="pad"):
    """Extends samples at their ends, by default to the largest in the batch. Nothing is ever cut.

    Without `shape`, a sample's result depends on the others in its batch.

    Args:
        data: Any batch.
        axes: The axes to extend. By default all.
        shape: The least extent on each of those axes, or -1 for the batch's largest.
        align: What each extent is rounded up to a multiple of.
        fill_value: What the new elements hold.
    """

    data: DataNode
    _: KW_ONLY
    shape: IntsArgument | None = None
    align: IntsArgument = 1
    fill_value: FloatArgument = 0.0

    @property
    def sees_whole_batch(self) -> bool:
        return -1 in (self.constant("shape") or (-1,))

    def check(self) -> None:
        super().check()
        self.require_within("shape", -1)
        self.require_within("align", 1)

    def run(self, context: Context) -> Value:
        value = context.peek(self.data)
        shapes = value.shapes.copy()
        everything = range(shapes.shape[1])
        axes = self.chosen_axes(context, shapes.shape[1], value.layout, everything) or list(everything)
        least, align = context.per_sample("shape", np.int64, -1), context.per_sample("align", np.int64)
        for name, table in (("shape", least), ("align", align)):
            if table.shape[1] not in (1, len(axes)):
                raise OperatorError(f"`{name}` has {table.shape[1]} values for {len(axes)} axes.")
        if (align < 1).any():
            raise OperatorError("`align` must be at least 1.")
        extents = shapes[:, axes]
        extents = np.maximum(extents, np.where(least < 0, extents.max(axis=0), least))
        require_countable(extents)  # Rounding these up cannot overflow.
        shapes[:, axes] = -(-extents // align) * align
        require_countable(shapes)
        if np.array_equal(shapes, value.shapes):
            return value if value.on_gpu == context.on_gpu else context.input(self.data)
        samples = samples_of(context, self.data)
        fill = Batch.from_dense(fill_in_type(context.scalars("fill_value"), samples.dtype))
        return padded(context, samples, np.zeros_like(shapes), shapes, fill)


def trimmed(corners: Ints, extents: Ints, shapes: Ints) -> tuple[Ints, Ints]:
    inside = corners.clip(0, shapes)
    return inside, (corners + extents).clip(0, shapes) - inside


def fill_in_type(fill: HostArray, dtype: np.dtype[Any]) -> HostArray:
    """Fill values in the samples' type. As in DALI, fractions are dropped, and -1 is 255 in uint8."""
    whole = fill.ravel() if dtype.kind in "fb" else np.trunc(fill.ravel())
    values = saturate(whole, dtype)
    if dtype.kind == "u":
        values = np.where(whole < 0, saturate(whole, np.int64).astype(dtype), values)
    return values.reshape(fill.shape)


def cast_down(context: Context, data: Value, dtype: np.dtype[Any]) -> Value:
    """Like `cast`, but floats lose their fractions in an integer type, as in DALI's slices and crops."""
    if data.dtype.kind != "f" or dtype.kind not in "iu":
        return cast(context, data, dtype)

    def formula(term: Term) -> Term:
        whole = where(step("less", term, np.float32(0)), step("ceil", term), step("floor", term))
        return saturated(whole, dtype)

    return pointwise(context, formula, data)


def padded(
    context: Context, samples: Selection, corners: Ints, extents: Ints, fill: Batch | Selection
) -> Batch:
    """The boxes at `corners`, which hold `fill` wherever they overhang."""
    target = replace(
        expression(context, lambda term: term, fill), shapes=extents, layout=samples.layout
    ).render()
    inside, overlap = trimmed(corners, extents, samples.shapes)
    paste(context, samples, inside, overlap, target, inside - corners)
    return target
