"""The arguments that describe a slice."""

from dataclasses import KW_ONLY

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.errors import ArgumentError, OperatorError
from raydali.operators.base import FloatsArgument, IntsArgument
from raydali.operators.context import Context
from raydali.operators.tensors.axes import Axes

_STARTS = ("start", "rel_start")
_ENDS = ("end", "rel_end", "shape", "rel_shape")
_FARTHEST = 2.0**52
"""Up to this coordinate float64 counts elements exactly."""


class SliceWindow(Axes):
    """An operator that takes a slice.

    After its first input, a subclass declares `anchor: DataNode | None = None` and
    `shape_input: DataNode | None = None`.

    Args:
        anchor: Where the slice starts on each axis, in place of `start`.
        shape_input: The slice's extent on each axis, in place of `shape`.
        axes: The axes that the coordinates refer to, in their order. By default width, then height,
            which without a layout are taken as in HWC.
        start: Where the slice starts. By default 0.
        rel_start: Where it starts, as a fraction of the extent.
        end: Where it ends. By default at the sample's end.
        rel_end: Where it ends, as a fraction of the extent.
        shape: Its extents, in place of `end`.
        rel_shape: Its extents, as fractions of the sample's.
        normalized_anchor: Whether a floating-point `anchor` holds fractions.
        normalized_shape: Whether a floating-point `shape_input` holds fractions.
    """

    _: KW_ONLY
    start: IntsArgument | None = None
    rel_start: FloatsArgument | None = None
    end: IntsArgument | None = None
    rel_end: FloatsArgument | None = None
    shape: IntsArgument | None = None
    rel_shape: FloatsArgument | None = None
    normalized_anchor: bool = True
    normalized_shape: bool = True

    unbounded = frozenset({"start", "end", "shape"})  # They are read as floats, and may be trimmed.

    def check(self) -> None:
        super().check()
        if len(self.given("anchor", "shape_input")) == 1:
            raise ArgumentError("pass both the anchor and the shape as inputs, or neither.")
        self.require_at_most_one("anchor", *_STARTS)
        self.require_at_most_one("shape_input", *_ENDS)
        self.require_within("shape", 0)
        self.require_within("rel_shape", 0)

    def window(self, context: Context, shapes: Ints, layout: str) -> tuple[Ints, Ints]:
        """The slice's starts and extents on every axis of samples with these shapes. It may overhang."""
        axes = self.chosen_axes(context, shapes.shape[1], layout, _width_and_height(shapes.shape[1], layout))
        whole = shapes[:, axes]
        first, last = np.zeros(whole.shape), whole.astype(np.float64)
        for name in self.given("anchor", *_STARTS):
            first = self._coordinates(context, name, whole)
        for name in self.given("shape_input", *_ENDS):
            last = self._coordinates(context, name, whole) + (first if "shape" in name else 0)
        # A half may round either way, so these follow DALI in which products they hold as float32.
        if self.rel_start is not None and self.rel_shape is not None:
            start, extent = (
                context.per_sample(name).astype(np.float64) for name in ("rel_start", "rel_shape")
            )
            last = np.where(extent == 0, first, (start + extent) * whole)
        if (wrong := abs(first) > _FARTHEST).any():
            raise OperatorError(f"The slice starts at {first[wrong][0]:g}, too far outside any sample.")
        if (wrong := last < first).any():
            raise OperatorError(
                f"The slice ends at {last[wrong][0]:g}, before its start, {first[wrong][0]:g}."
            )
        starts, extents = np.zeros_like(shapes), shapes.copy()
        starts[:, axes] = _rounded(first)
        extents[:, axes] = _rounded(np.minimum(last, _FARTHEST)) - starts[:, axes]
        return starts, extents

    def _coordinates(self, context: Context, name: str, whole: Ints) -> HostArray:
        is_relative = name.startswith("rel_")
        if name in ("anchor", "shape_input") and context.peek(getattr(self, name)).dtype.kind == "f":
            is_relative = self.normalized_anchor if name == "anchor" else self.normalized_shape
        values = context.per_sample(name, np.float32 if is_relative else np.float64).astype(np.float64)
        if values.shape[1] not in (1, whole.shape[1]):
            raise OperatorError(
                f"`{name}` has {values.shape[1]} values for {whole.shape[1]} axes. "
                "Say which axes they refer to with `axes` or `axis_names`."
            )
        if not np.isfinite(values).all():
            raise OperatorError(f"`{name}` must be finite.")
        scaled = values * (whole if is_relative else np.ones_like(whole))
        return scaled.astype(np.float32).astype(np.float64) if name.startswith("rel_") else scaled


def _width_and_height(rank: int, layout: str) -> tuple[int, int]:
    if "W" in layout and "H" in layout:
        return layout.index("W"), layout.index("H")
    return (rank - 2, rank - 3) if rank > 2 else (1, 0)


def _rounded(values: HostArray) -> Ints:
    return np.asarray(values + np.copysign(0.5, values)).astype(np.int64)
