"""The geometry of a resize along any number of axes, and resizes that need more than one pass."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any, Literal, NamedTuple, get_args

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.errors import OperatorError
from raydali.fusion.plan import ImagePlan, Resampling
from raydali.graph.enums import DALIInterpType
from raydali.jit import brief
from raydali.operators.images import MAX_EXTENT
from raydali.operators.selection import Selection, interleave
from raydali.operators.sizes import require_countable
from raydali.operators.values import realise

Mode = Literal["default", "stretch", "not_larger", "not_smaller"]
Rounding = Literal["round", "truncate", "ceil"]
RADII = np.array([0.5, 1.0, 2.0, 3.0, 1.0, 1.0])  # By DALIInterpType.
_MODES, _ROUNDINGS = get_args(Mode), get_args(Rounding)
_DEFAULT, _STRETCH, _NOT_LARGER, _NOT_SMALLER = range(len(_MODES))
_ROUND, _TRUNCATE, _CEIL = range(len(_ROUNDINGS))
_NEAREST = int(DALIInterpType.INTERP_NN)
_LONGEST_LINE = 1 << 29  # The GPU counts the elements of four lines in 32 bits.


class Geometry(NamedTuple):
    """Output element i is centred at `origin + (i + 0.5) * step`. A row is a sample, a column an axis."""

    origin: HostArray
    step: HostArray
    sizes: Ints


class Goal(NamedTuple):
    """What a resize is asked for. The arrays are float32, with a row a sample and a column an axis.

    Attributes:
        extents: The output's, which are negative to mirror, or 0 where `mode` decides.
        limits: The most that they may be, or 0.
        alignment: The point of the source region, from 0 to 1, that `subpixel` keeps in its place.
        subpixel: Whether the source region changes with the rounding of the extents, which keeps the scale.
    """

    extents: HostArray
    limits: HostArray
    alignment: HostArray
    mode: Mode
    subpixel: bool
    rounding: Rounding = "round"

    def geometry(self, start: HostArray, end: HostArray) -> Geometry:
        """For source regions with these corners."""
        origin, step, sizes = np.empty(end.shape), np.empty(end.shape), np.empty(end.shape, np.int64)
        rules = _MODES.index(self.mode), self.subpixel, _ROUNDINGS.index(self.rounding)
        row = _fit(start, end, self.extents, self.limits, self.alignment, *rules, origin, step, sizes)
        if row >= 0:
            raise OperatorError(
                f"A size must be a number up to {MAX_EXTENT:,}, but {tuple(self.extents[row].tolist())} "
                f"for a source of {tuple((end - start)[row].tolist())} gives none."
            )
        return Geometry(origin, step, sizes)


def resample_axes(batch: Batch, passes: list[list[int]], how: Resampling, sizes: Ints) -> Batch:
    """Resizes one axis, or two neighbours, in each pass. Only the last pass rounds.

    `how` and `sizes` have a column for each axis of the passes, in their order.
    """
    is_copy = (how.filter == _NEAREST).all(axis=1)  # float32 would round large class ids.
    if is_copy.any() and not is_copy.all():
        places = [np.flatnonzero(is_copy), np.flatnonzero(~is_copy)]
        parts = [
            resample_axes(Selection(batch, rows, batch.on_gpu).render(), passes, how.taken(rows), sizes[rows])
            for rows in places
        ]
        return interleave(list(map(Selection.of, parts)), places, batch.on_gpu)
    between, first = batch.dtype if is_copy.all() else np.dtype(np.float32), 0
    for axes in passes:
        columns, first = np.s_[:, first : first + len(axes)], first + len(axes)
        own = replace(how.taken(columns), dtype=how.dtype if axes is passes[-1] else between)
        batch = _one_pass(batch, axes, own, sizes[columns])
    return batch


def _one_pass(batch: Batch, axes: list[int], how: Resampling, sizes: Ints) -> Batch:
    """Sees each sample as HWC images. A lone axis shares them with all axes before it, or all after."""
    shapes, first, last = batch.shapes.copy(), axes[0], axes[-1]
    shapes[:, axes] = sizes
    require_countable(shapes)
    channel_axis = batch.ndim - (batch.ndim > 2 and not batch.layout.endswith("W"))
    if len(axes) == 2:
        bounds, resized = [0, first, last, last + 1], [0, 1]
    elif last + 1 >= channel_axis:
        bounds, resized = [0, 0, last, last + 1], [1]
    else:
        bounds, resized = [0, first, first + 1, channel_axis], [0]
    counts, *extents = (group.prod(axis=1) for group in np.split(batch.shapes, bounds[1:], axis=1))
    images = np.column_stack(extents)
    widths = np.maximum(images[:, 1], sizes[:, -1] if 1 in resized else 0)
    if (wrong := (images[:, :2].max(axis=1) > MAX_EXTENT) | (widths * images[:, 2] > _LONGEST_LINE)).any():
        old, new = (tuple(table[wrong][0].tolist()) for table in (batch.shapes, shapes))
        raise OperatorError(
            f"From {old} to {new}, a slice would have over {MAX_EXTENT:,} pixels or {_LONGEST_LINE:,} "
            "elements. Resize the sample in parts."
        )

    def by_image(table: HostArray, unchanged: Any) -> HostArray:
        both = np.full((len(batch), 2), unchanged, table.dtype)
        both[:, resized] = table
        return both.repeat(counts, axis=0)

    # An origin of -0.5 puts the centres on whole numbers, which float32 holds up to MAX_EXTENT.
    origin, step = by_image(how.origin, -0.5), by_image(how.step, 1)
    how = Resampling(origin, step, by_image(how.filter, _NEAREST), by_image(how.radius, 0.5), how.dtype)
    plan = ImagePlan.of(Batch(batch.data, images.repeat(counts, axis=0)), batch.on_gpu)
    longer = plan.resized(how, by_image(sizes, images[:, :2]))
    assert longer is not None, "A new plan takes any step."
    return replace(realise(longer), shapes=shapes, layout=batch.layout)


# These two are compiled because NumPy would take some forty calls, under the GIL, for each batch.


@brief
def choose_filters(
    step: HostArray, shrinking: Ints, growing: Ints, antialias: bool, kinds: Ints, radius: HostArray
) -> None:
    """Fills `kinds` and `radius`. `shrinking` and `growing` hold a filter for each sample, or one for all."""
    for row in range(len(step)):
        for axis in range(step.shape[1]):
            scale = abs(step[row, axis])
            choices = shrinking if scale > 1 else growing
            kinds[row, axis] = choices[row if len(choices) > 1 else 0]
            radius[row, axis] = RADII[kinds[row, axis]] * (max(scale, 1.0) if antialias else 1.0)


@brief
def _fit(
    start: HostArray,
    end: HostArray,
    requested: HostArray,
    limits: HostArray,
    alignment: HostArray,
    mode: int,
    subpixel: bool,
    rounding: int,
    origin: HostArray,
    step: HostArray,
    sizes: Ints,
) -> int:
    """Fills `origin`, `step` and `sizes`, and returns the first row that has no usable size, or else -1.

    The inputs are float32, and lengths and scales are rounded to that too, so that ties fall as DALI's do.
    """
    axes = sizes.shape[1]
    spans, scales = np.empty(axes, np.float32), np.empty(axes, np.float32)
    keeps_aspect = mode >= _NOT_LARGER
    for row in range(len(sizes)):
        common, given = 1.0, 0
        for axis in range(axes):
            spans[axis] = max(abs(end[row, axis] - start[row, axis]), 1e-3)
            scales[axis] = abs(requested[row, axis]) / spans[axis]
            if scales[axis] and mode != _STRETCH:
                if not given or mode == _DEFAULT:
                    common *= scales[axis]
                elif (scales[axis] < common) == (mode == _NOT_LARGER):
                    common = scales[axis]
                given += 1
        if mode == _DEFAULT and 1 < given < axes:
            common **= 1 / given
        for axis in range(axes):
            if keeps_aspect and limits[row, axis]:
                common = min(common, np.float64(limits[row, axis]) / spans[axis])
        for axis in range(axes):
            wanted = abs(requested[row, axis])
            if not wanted or (keeps_aspect and np.isfinite(wanted) and scales[axis] != common):
                wanted = np.float32(spans[axis] * common)
            if 0 < limits[row, axis] < wanted:
                wanted = limits[row, axis]
            if not wanted <= MAX_EXTENT:
                return row
            half = 0.5 if rounding == _ROUND else 0.0
            size = math.ceil(wanted) if rounding == _CEIL else int(np.float64(wanted) + half)
            size = sizes[row, axis] = max(size, 1)
            covered = spans[axis] * (min(size / np.float64(wanted), 10.0) if subpixel else 1.0)
            first, last, share = start[row, axis], end[row, axis], np.float64(alignment[row, axis])
            if requested[row, axis] < 0:
                first, last = last, first
            if (requested[row, axis] < 0) != (end[row, axis] < start[row, axis]):
                covered = -covered
            origin[row, axis] = (1 - share) * first + share * last - share * covered
            step[row, axis] = np.float32(covered / size)
    return -1
