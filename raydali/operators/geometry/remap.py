"""`fn.remap` and `fn.warp_perspective`, and the base that they share with the displacements."""

from collections.abc import Callable, Sequence
from dataclasses import KW_ONLY
from functools import cached_property
from typing import Any, Literal

import numpy as np

from raydali.batch import Batch, HostArray, Ints, saturate
from raydali.cpu.borders import Outside
from raydali.cpu.geometry.remap import Sampling, Taps, project, remap
from raydali.cpu.jobs import allocate, in_bytes, jobs_of
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.enums import DALIInterpType
from raydali.graph.node import DataNode
from raydali.operators.base import Floats, FloatsArgument, Op
from raydali.operators.borders import border_named
from raydali.operators.class_ids import Content, content_of, default_filter
from raydali.operators.context import Context
from raydali.operators.frames import frame_by_frame
from raydali.operators.images import whole_sizes
from raydali.operators.planes import height_axis, planes_of, require_numbers
from raydali.operators.sizes import require_countable
from raydali.operators.values import move

_TAPS = {
    DALIInterpType.INTERP_NN: Taps.NEAREST,
    DALIInterpType.INTERP_LINEAR: Taps.LINEAR,
    DALIInterpType.INTERP_CUBIC: Taps.CUBIC,
    DALIInterpType.INTERP_LANCZOS3: Taps.LANCZOS,
}


class Remapping(Op):
    """An operator that gives each pixel of its output a point in its input.

    Args:
        images: Images or sequences, with layout HWC, CHW, HW, FHWC, FCHW, CFHW or FHW.
    """

    images: DataNode

    def require_interpolation(self, name: str) -> None:
        if getattr(self, name) not in (None, *_TAPS):
            raise ArgumentError(f"`{name}` must be one of {', '.join(map(repr, _TAPS))}.")

    @cached_property
    def _content(self) -> Content:
        return content_of(self.images)

    def sample(
        self,
        context: Context,
        kernel: Callable[..., None],
        arguments_for: Callable[[Ints], Sequence[Any]],
        *,
        interpolation: DALIInterpType | None,
        centred: bool = False,
        border: Outside = "constant",
        fill: Floats = 0.0,
        sizes: Ints | None = None,
        chosen: HostArray | None = None,
    ) -> Batch:
        """Runs a kernel of `cpu.geometry.remap`, whose own arguments follow from each job's sample.

        The output has the heights and widths `sizes`, or else the input's. In that case, samples that are not
        `chosen` stay as they are.
        """
        images = context.input(self.images)
        axis, shapes, dtype = height_axis(images), images.shapes.copy(), images.dtype
        if sizes is not None:
            shapes[:, axis : axis + 2] = sizes
            require_countable(shapes)
        (sources, rows), (targets, _) = planes_of(images.shapes, axis), planes_of(shapes, axis)
        if border != "constant" and not sources[targets.all(axis=1)].all():
            raise OperatorError("An image has no pixels to repeat. Use the constant border.")
        jobs, fills = jobs_of(sources, targets), _fills(fill, images, sources)
        if chosen is None or chosen.all():
            out = context.kernel(allocate)(jobs, dtype)
        else:
            out = images.data.copy()
            jobs, fills, rows = (table[chosen[rows]] for table in (jobs, fills, rows))
        taps = _TAPS[default_filter(self._content, dtype) if interpolation is None else interpolation]
        buffers = images.data, out
        if taps is Taps.NEAREST:  # As bytes, ids of any size stay exact.
            buffers = images.data.view(np.uint8), out.view(np.uint8)
            jobs, fills = in_bytes(jobs, dtype), fills.view(np.uint8)
        else:
            require_numbers(dtype)
        sampling = Sampling(taps, centred, border, fills.astype(np.float32))
        context.kernel(kernel)(*buffers, jobs, sampling, *arguments_for(rows))
        return Batch(out, shapes, images.layout)


class Remap(Remapping, name="remap"):
    """Reads each pixel of the output from a point that two maps give. Outside the image lies 0.

    Args:
        mapx: The float32 x of each output pixel's point. The output has the map's height and width.
        mapy: Likewise its y.
        interp: `INTERP_NN`, `INTERP_LINEAR`, `INTERP_CUBIC` or `INTERP_LANCZOS3`. By default linear, and
            unlike in DALI, nearest for a mask of class ids. Blending is done in float32.
        pixel_origin: Whether (0, 0) is the first pixel's corner, or as in OpenCV its centre.
    """

    mapx: DataNode
    mapy: DataNode
    _: KW_ONLY
    interp: DALIInterpType | None = None
    pixel_origin: Literal["corner", "center"] = "corner"

    def check(self) -> None:
        self.require_interpolation("interp")

    @frame_by_frame
    def run(self, context: Context) -> Batch:
        xs, ys = context.samples(self.mapx), context.samples(self.mapy)
        if xs.dtype != np.float32 or ys.dtype != np.float32:
            raise OperatorError(f"The maps must be float32, but are {xs.dtype} and {ys.dtype}. Use fn.cast.")
        if xs.batch.ndim < 2 or (xs.shapes[:, 2:] != 1).any() or not np.array_equal(xs.shapes, ys.shapes):
            raise OperatorError("A sample's `mapx` and `mapy` must have one shape: (height, width).")
        maps = [move(samples.batch, context.on_gpu).data for samples in (xs, ys)]
        return self.sample(
            context,
            remap,
            lambda rows: (*maps, np.column_stack([xs.starts, ys.starts])[rows]),
            interpolation=self.interp,
            centred=self.pixel_origin == "center",
            sizes=xs.shapes[:, :2],
        )


class WarpPerspective(Remapping, name="warp_perspective"):
    """Applies a homography to images.

    It is within 1 of DALI's CPU for uint8, uint16 and float, and has differed by up to 4 for int16.

    Args:
        mtx: `matrix`, as an input. One on the GPU is first copied to the host, which waits for the GPU.
        matrix: Three rows of three numbers, which take the point (x, y, 1) to a multiple of another.
        inverse_map: Whether the matrix leads from the output to the input, rather than the other way.
        pixel_origin: Whether (0, 0) is the first pixel's corner, or as in OpenCV its centre.
        size: The output's height and width, which are rounded. By default the input's.
        interp_type: `INTERP_NN`, `INTERP_LINEAR`, `INTERP_CUBIC` or `INTERP_LANCZOS3`. By default linear, and
            unlike in DALI, nearest for a mask of class ids. Blending is done in float32.
        border_mode: What lies outside: `"constant"`, `"replicate"` (aa|abc), `"reflect"` (ba|abc),
            `"reflect_101"` (cb|abc) or `"wrap"`.
        fill_value: What the constant border holds: one value a channel, or one for all.
    """

    mtx: DataNode | None = None
    _: KW_ONLY
    matrix: FloatsArgument | Sequence[Sequence[float]] | None = None
    inverse_map: bool = True
    pixel_origin: Literal["corner", "center"] = "corner"
    size: FloatsArgument | None = None
    interp_type: DALIInterpType | None = None
    border_mode: str = "constant"
    fill_value: Floats = 0.0

    def check(self) -> None:
        if len(self.given("mtx", "matrix")) != 1:
            raise ArgumentError("pass the matrix once: as `matrix`, or as the second input.")
        rows = self.constant("matrix")
        if rows is not None and list(map(np.size, rows)) not in ([1] * 9, [3] * 3):
            raise ArgumentError("`matrix` needs 3 x 3 numbers.")
        self.require_interpolation("interp_type")
        self.leave_out((), "size")
        self.require_length("size", 2)
        border_named("border_mode", self.border_mode)

    @frame_by_frame
    def run(self, context: Context) -> Batch:
        matrices, sizes = self._matrices(context), None
        if self.size is not None:
            sizes = whole_sizes("size", context.per_sample("size", np.float64) + 0.5)
        return self.sample(
            context,
            project,
            lambda rows: [matrices[rows]],
            interpolation=self.interp_type,
            centred=True,
            border=border_named("border_mode", self.border_mode),
            fill=self.fill_value or 0.0,
            sizes=sizes,
        )

    def _matrices(self, context: Context) -> HostArray:
        """float32, from the output to the input, with (0, 0) at the first pixel's centre."""
        numbers = context.per_sample(self.given("mtx", "matrix")[0], np.float64)
        if numbers.shape[1] != 9 or not np.isfinite(numbers).all():
            raise OperatorError("The matrix needs 3 x 3 finite numbers a sample.")
        matrices = numbers.reshape(-1, 3, 3)
        if not self.inverse_map:
            try:
                matrices = np.linalg.inv(matrices)
            except np.linalg.LinAlgError:
                raise OperatorError(
                    "A sample's matrix has no inverse: it flattens the image to a line."
                ) from None
        if self.pixel_origin == "corner":
            half = np.outer([0.5, 0.5, 0], [0, 0, 1])
            matrices = (np.eye(3) - half) @ matrices @ (np.eye(3) + half)
        return saturate(matrices, np.float32)


def _fills(fill: Floats, images: Batch, planes: Ints) -> HostArray:
    """A row for each plane and a column for each of its channels, in the images' type."""
    values = saturate(np.array(fill, np.float64, ndmin=1), images.dtype)
    if len(values) == 1:
        return np.full((len(planes), planes[:, 2].max(initial=1)), values[0])
    channels = images.shapes[:, 0] if images.layout.startswith("C") else planes[:, 2]
    if (wrong := channels != len(values)).any():
        raise OperatorError(
            f"`fill_value` has {len(values)} values, but an image has {channels[wrong][0]} channel(s)."
        )
    return np.tile(values, len(images)).reshape(len(planes), -1)
