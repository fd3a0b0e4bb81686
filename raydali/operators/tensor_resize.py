"""`fn.tensor_resize`."""

from dataclasses import KW_ONLY, replace

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.enums import DALIInterpType
from raydali.operators.base import FloatsArgument
from raydali.operators.context import Context
from raydali.operators.frames import refuse_frame_arguments
from raydali.operators.images import MAX_EXTENT, per_axis
from raydali.operators.resampling import Goal, Rounding, resample_axes
from raydali.operators.resize import RegionResampler
from raydali.operators.tensors.axes import Axes


class TensorResize(RegionResampler, Axes, name="tensor_resize"):
    """Resizes any axes of a tensor. The others keep their extents, whatever the `mode`.

    In DALI, they take part in `mode` and in extents of 0, and at most three axes can change.

    Args:
        images: Any batch of numbers.
        axes: The axes that the other arguments have one value for, or one for all. By default all.
        sizes: The output's extents. A negative one also mirrors its axis, and 0 leaves it to `mode`.
        scales: The output's extents as multiples of the input's, in place of `sizes`.
        size_rounding: How an extent becomes a whole number.
        alignment: The point of the source region, from 0 at its start to 1 at its end, that
            `subpixel_scale` keeps in its place.
    """

    _: KW_ONLY
    sizes: FloatsArgument | None = None
    scales: FloatsArgument | None = None
    size_rounding: Rounding = "round"
    alignment: FloatsArgument = 0.5

    def check(self) -> None:
        super().check()
        if len(self.given("sizes", "scales")) != 1:
            raise ArgumentError("pass either `sizes` or `scales`.")
        if self.scales is not None and self.mode in ("not_larger", "not_smaller"):
            raise ArgumentError(f"the mode {self.mode!r} needs `sizes`, not `scales`.")
        self.require_within("sizes", -MAX_EXTENT, MAX_EXTENT)

    def run(self, context: Context) -> Batch:
        refuse_frame_arguments(context)
        batch = context.input(self.images)
        axes = self.chosen_axes(context, batch.ndim, batch.layout, ()) or list(range(batch.ndim))
        if not axes or not batch.shapes.all():
            raise OperatorError("It cannot resize a scalar, or a sample with no elements.")
        source = batch.shapes.take(axes, axis=1)
        origin, step, sizes = self._goal(context, source).geometry(*self.region(context, source))
        how = self.resampling(context, origin, step, batch.dtype)
        is_kept = (origin == 0) & (step == 1) & (sizes == source)
        kinds = np.where(is_kept, int(DALIInterpType.INTERP_NN), how.filter)
        order = [column for column in np.argsort(axes).tolist() if not is_kept[:, column].all()] or [0]
        how = replace(how, filter=kinds).taken(np.s_[:, order])
        return resample_axes(batch, [[axes[column]] for column in order], how, sizes[:, order])

    def _goal(self, context: Context, source: Ints) -> Goal:
        count = source.shape[1]
        extents: HostArray = per_axis(context, count, self.given("sizes", "scales")[0])
        if self.scales is not None:
            extents = extents * source.astype(np.float32)
        limits, alignment = (per_axis(context, count, name) for name in ("max_size", "alignment"))
        if not ((alignment >= 0) & (alignment <= 1)).all():
            raise OperatorError("`alignment` must lie in [0, 1].")
        mode = self.mode or "default"
        return Goal(extents, limits, alignment, mode, self.subpixel_scale, self.size_rounding)
