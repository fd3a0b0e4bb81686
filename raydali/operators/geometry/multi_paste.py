"""`fn.multi_paste`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

import numpy as np

from raydali.batch import Batch, HostArray, Ints, offsets_of, strides_of
from raydali.cpu.arrange import allocate, place
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.enums import DALIDataType
from raydali.graph.node import DataNode
from raydali.operators.base import FloatsArgument, IntsArgument, Op
from raydali.operators.context import Context
from raydali.operators.conversion import cast
from raydali.operators.frames import FrameContext, frame_by_frame
from raydali.operators.images import MAX_EXTENT
from raydali.operators.planes import height_axis
from raydali.operators.sizes import require_countable
from raydali.operators.values import Value


class MultiPaste(Op, name="multi_paste"):
    """Pastes regions of images onto a canvas of zeros, later ones over earlier ones, as for a mosaic.

    Each output takes one region from the sample in its own row of every input, or with `in_ids`, from any
    samples of one input. Anchors and shapes have a (y, x) for each region, and each region must lie inside
    its image and its canvas.

    Args:
        images: Batches of one type and layout: HWC, CHW or HW, or sequences of those.
        in_ids: For each output, the rows of the batch that its regions come from. For sequences, it
            names whole ones, of the output's length.
        output_size: The canvas's height and width, alone or in a whole shape. By default those of the first
            input's sample in that row, where DALI needs all samples to have one size.
        in_anchors: Where each region starts in its image. By default (0, 0).
        in_anchors_rel: The same as fractions of the image, rounded down to pixels.
        shapes: Each region's height and width. By default it reaches to its image's far corner.
        shapes_rel: The same as fractions of the image, rounded up to pixels.
        out_anchors: Where each region starts on the canvas. By default (0, 0).
        out_anchors_rel: The same as fractions of the canvas, rounded down to pixels.
        dtype: The output's type. By default the input's.
    """

    images: Sequence[DataNode]
    _: KW_ONLY
    in_ids: IntsArgument | None = None
    output_size: IntsArgument | None = None
    in_anchors: IntsArgument | None = None
    in_anchors_rel: FloatsArgument | None = None
    shapes: IntsArgument | None = None
    shapes_rel: FloatsArgument | None = None
    out_anchors: IntsArgument | None = None
    out_anchors_rel: FloatsArgument | None = None
    dtype: DALIDataType | None = None

    variadic = True

    @property
    def sees_whole_batch(self) -> bool:
        return self.in_ids is not None

    def check(self) -> None:
        if not self.images or (self.in_ids is not None and len(self.images) > 1):
            raise ArgumentError("it takes one input with `in_ids`, and one or more without.")
        for name in ("in_anchors", "shapes", "out_anchors"):
            self.require_at_most_one(name, f"{name}_rel")

    @frame_by_frame
    def run(self, context: Context) -> Value:
        batches = [context.input(node) for node in self.images]
        first, axis = batches[0], height_axis(batches[0])
        if any(
            (other.dtype, other.ndim, height_axis(other)) != (first.dtype, first.ndim, axis)
            for other in batches
        ):
            raise OperatorError("The inputs must have one type and layout.")
        counts, inputs, rows = self._regions(context)
        owners = np.arange(len(first)).repeat(counts)
        layers = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
        sources = np.stack([batch.shapes for batch in batches])[inputs, rows]
        shapes = first.shapes.copy()
        shapes[counts > 0] = sources[layers == 0]
        shapes[:, axis : axis + 2] = self._canvas_sizes(context, first.shapes, axis)
        require_countable(shapes)
        sources, canvases = _as_planes(sources, axis), _as_planes(shapes, axis)[owners]
        if (sources[:, ::3] != canvases[:, ::3]).any():
            raise OperatorError("The regions of one output must have the same number of channels.")

        corners = self._pairs(context, "in_anchors", counts, sources, np.floor, 0)
        extents = self._pairs(context, "shapes", counts, sources, np.ceil, sources[:, 1:3] - corners)
        targets = self._pairs(context, "out_anchors", counts, canvases, np.floor, 0)
        starts, strides = _views(sources, corners, extents, "image")
        out_starts, out_strides = _views(canvases, targets, extents, "canvas")
        starts += np.stack([batch.offsets for batch in batches])[inputs, rows]
        out_starts += (offsets := offsets_of(shapes))[owners]
        views = np.column_stack([sources[:, 0], extents[:, 0], extents[:, 1] * sources[:, 3]])

        out = context.kernel(allocate)(int(offsets[-1]), first.dtype)
        out.fill(0)
        for layer in range(counts.max()):  # No two regions of a layer share a canvas, so none overlap.
            at, data = layers == layer, batches[layer % len(batches)].data
            context.kernel(place)(
                data, starts[at], strides[at], views[at], out, out_starts[at], out_strides[at]
            )
        pasted = Batch(out, shapes, first.layout or "HWC"[: first.ndim])
        return pasted if self.dtype is None else cast(context, pasted, self.dtype.numpy)

    def _regions(self, context: Context) -> tuple[Ints, Ints, Ints]:
        """How many regions each output has, and each region's input and its row there."""
        size = context.batch_size
        if self.in_ids is None:
            rows, inputs = np.divmod(np.arange(size * len(self.images)), len(self.images))
            return np.full(size, len(self.images)), inputs, rows
        given = context.ragged("in_ids")
        counts = np.diff(given.offsets)
        lengths = context.lengths if isinstance(context, FrameContext) else np.ones(size, np.int64)
        if (wrong := ~((given.data >= 0) & (given.data < len(lengths)))).any():
            raise OperatorError(
                f"`in_ids` must be from 0 to {len(lengths) - 1}, but holds {given.data[wrong][0]:g}."
            )
        ids, owners = given.data.astype(np.int64), np.arange(len(lengths)).repeat(lengths).repeat(counts)
        if (lengths[ids] != lengths[owners]).any():
            raise OperatorError("A sequence can only take regions from those with as many frames.")
        firsts = lengths.cumsum() - lengths
        return counts, np.zeros_like(ids), np.arange(size).repeat(counts) - firsts[owners] + firsts[ids]

    def _canvas_sizes(self, context: Context, own: Ints, axis: int) -> Ints:
        sizes = own if self.output_size is None else context.per_sample("output_size", np.int64)
        if sizes.shape[1] == own.shape[1]:
            sizes = sizes[:, axis : axis + 2]
        if sizes.shape[1] != 2 or ((sizes < 0) | (sizes > MAX_EXTENT)).any():
            raise OperatorError(f"`output_size` needs a height and a width from 0 to {MAX_EXTENT:,}.")
        return sizes

    def _pairs(
        self, context: Context, name: str, counts: Ints, planes: Ints, rounding: np.ufunc, default: Ints | int
    ) -> Ints:
        """The (y, x) in pixels for each region, from the argument `name` or its relative form."""
        if not (given := self.given(name, f"{name}_rel")):
            return np.zeros((len(planes), 2), np.int64) + default
        batch, is_relative = context.ragged(given[0]), given[0] != name
        if (wrong := (found := np.diff(batch.offsets)) != 2 * counts).any():
            raise OperatorError(
                f"`{given[0]}` needs 2 values for each of {counts[wrong][0]} regions, not {found[wrong][0]}."
            )
        pairs: HostArray = batch.data.reshape(-1, 2)
        highest = 1 if is_relative else MAX_EXTENT
        if (wrong := ~((pairs >= 0) & (pairs <= highest))).any():
            raise OperatorError(f"`{given[0]}` must lie in [0, {highest}], but holds {pairs[wrong][0]:g}.")
        if is_relative:
            pairs = rounding(pairs.astype(np.float32) * planes[:, 1:3].astype(np.float32))
        return pairs.astype(np.int64)


def _as_planes(shapes: Ints, axis: int) -> Ints:
    """Each shape as the channels before, the height, the width and the channels after."""
    return np.column_stack(
        [shapes[:, :axis].prod(axis=1), shapes[:, axis : axis + 2], shapes[:, axis + 2 :].prod(axis=1)]
    )


def _views(planes: Ints, corners: Ints, extents: Ints, what: str) -> tuple[Ints, Ints]:
    """Where each region starts in its sample, and its strides when each row of pixels is one run."""
    if (wrong := ((extents < 0) | (corners + extents > planes[:, 1:3])).any(axis=1)).any():
        extent, corner, size = (
            tuple(table[wrong][0].tolist()) for table in (extents, corners, planes[:, 1:3])
        )
        raise OperatorError(f"A region of {extent} at {corner} does not lie inside its {what} of {size}.")
    strides = strides_of(planes)
    return (corners * strides[:, 1:3]).sum(axis=1), strides.take([0, 1, 3], axis=1)
