"""`fn.warp_affine` and `fn.rotate`."""

import functools
import math
from collections.abc import Mapping
from dataclasses import KW_ONLY
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from raydali.batch import Array, Batch, HostArray, Ints, saturate
from raydali.cpu.geometry.warp import warp
from raydali.cpu.geometry.warp_volumes import warp_volumes
from raydali.cpu.jobs import allocate, jobs_of
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.enums import DALIDataType, DALIInterpType
from raydali.graph.node import DataNode
from raydali.jit import brief, compiled
from raydali.operators.base import FloatArgument, FloatsArgument, Op
from raydali.operators.class_ids import Content, content_of, default_filter
from raydali.operators.context import Context
from raydali.operators.frames import FrameContext, with_frame_arguments
from raydali.operators.geometry.transforms import rotation_matrices
from raydali.operators.images import whole_sizes
from raydali.operators.planes import UNNAMED, height_axis, planes_of
from raydali.operators.sizes import require_countable
from raydali.operators.volumes import no_depth, spatial_axes


class Sampler(Op):
    """An operator that reads images between their pixels.

    Args:
        images: Images or sequences, with layout HWC, CHW, HW, FHWC, FCHW, CFHW or FHW.
        interp_type: `INTERP_LINEAR` or `INTERP_NN`. By default linear, and nearest for a mask of class ids.
        fill_value: What lies outside the image, in the input's type. By default the nearest pixel.
    """

    images: DataNode
    _: KW_ONLY
    interp_type: DALIInterpType | None = None
    fill_value: float | None = None

    def check(self) -> None:
        super().check()
        if self.interp_type not in (None, DALIInterpType.INTERP_LINEAR, DALIInterpType.INTERP_NN):
            raise ArgumentError("`interp_type` must be types.INTERP_LINEAR or types.INTERP_NN.")

    @cached_property
    def _content(self) -> Content:
        return content_of(self.images)

    def sample(self, context: Context, data: Array, out: Array, jobs: Ints, matrices: HostArray) -> None:
        """Carries out these jobs, whose matrices lead from the target to the source."""
        context.kernel(warp)(data, out, jobs, *self._settings(data.dtype, jobs, matrices))

    def _settings(self, dtype: np.dtype[Any], jobs: Ints, matrices: HostArray) -> tuple[HostArray, bool, Any]:
        """The kernels' last arguments: the matrices, whether to blend, and the fill."""
        if not np.isfinite(matrices).all():
            raise OperatorError("A sample's transform is not finite.")
        if self.fill_value is None and not jobs[jobs[:, 1, 1:].all(axis=1), 0, 1:].all():
            raise OperatorError("An image has no pixels to repeat. Pass `fill_value`.")
        fill = None if self.fill_value is None else _as_type(self.fill_value, dtype)
        kind = default_filter(self._content, dtype) if self.interp_type is None else self.interp_type
        return matrices.astype(np.float32), kind is DALIInterpType.INTERP_LINEAR, fill


class _Warp(Sampler):
    """An operator that applies an affine map to images or volumes.

    Args:
        images: Images with layout HWC, CHW or HW, volumes with layout DHWC, CDHW or DHW, or sequences of
            either.
        size: The output's height and width, after the depth for volumes. As in DALI, constants are rounded
            and a node's values truncated.
        dtype: The output's type. By default the input's.
    """

    _: KW_ONLY
    size: FloatsArgument | None = None
    dtype: DALIDataType | None = None

    argument_aliases: ClassVar[Mapping[str, str]] = {"output_dtype": "dtype"}

    def check(self) -> None:
        super().check()
        self.leave_out((), "size")
        self.require_length("size", 2, 3)
        self.require_within("size", 0.5)

    def mapping(self, context: Context, sizes: Ints, wanted: Ints | None) -> tuple[HostArray, Ints]:
        """The matrices from output to input, and the output's extents, given the input's."""
        raise TypeError(f"{type(self).__name__} names no map.")

    @with_frame_arguments
    def run(self, context: Context) -> Batch:
        images = context.input(self.images)
        dtype = images.dtype if self.dtype is None else self.dtype.numpy
        if "D" in images.layout:
            return self._run_on_volumes(context, images, dtype)
        axis, shapes = height_axis(images), images.shapes.copy()
        matrices, shapes[:, axis : axis + 2] = self.mapping(
            context, images.shapes[:, axis : axis + 2], self._wanted_sizes(context, 2)
        )
        (sources, rows), (targets, _) = planes_of(images.shapes, axis), planes_of(shapes, axis)
        jobs = jobs_of(sources, targets)
        out = context.kernel(allocate)(jobs, dtype)
        self.sample(context, images.data, out, jobs, matrices[rows])
        return Batch(out, shapes, images.layout or UNNAMED[images.ndim])

    def _run_on_volumes(self, context: Context, volumes: Batch, dtype: np.dtype[Any]) -> Batch:
        axes, shapes = spatial_axes(volumes.layout), volumes.shapes.copy()
        matrices, shapes[:, axes] = self.mapping(context, shapes[:, axes], self._wanted_sizes(context, 3))
        require_countable(shapes)
        (sources, rows), (targets, _) = (_as_tall(table, axes[0]) for table in (volumes.shapes, shapes))
        jobs = jobs_of(sources, targets)
        heights = np.column_stack([volumes.shapes[rows, axes[1]], shapes[rows, axes[1]]])
        out = context.kernel(allocate)(jobs, dtype)
        settings = self._settings(volumes.dtype, jobs, matrices[rows])
        context.kernel(warp_volumes)(volumes.data, out, jobs, heights, *settings)
        return Batch(out, shapes, volumes.layout)

    def _wanted_sizes(self, context: Context, axes: int) -> Ints | None:
        if self.size is None:
            return None
        sizes = context.per_sample("size") + (0 if isinstance(self.size, DataNode) else 0.5)
        return whole_sizes("size", sizes, axes)


class WarpAffine(_Warp, name="warp_affine"):
    """Applies an affine map to images or volumes. The output keeps the input's size unless `size` is given.

    DALI adds up float32 steps along a row, which moves each point slightly. So here and in `rotate`, up to
    0.1% of the nearest pixels are DALI's neighbours, and floats that span 255 differ by up to 0.05. The
    matrices of `fn.transforms` agree within 1e-4.

    Args:
        mtx: `matrix`, as an input. One on the GPU is first copied to the host, which waits for the GPU.
        matrix: Two rows of three numbers, which take the point (x, y, 1) to another (x, y). The point (0, 0)
            is the corner of the first pixel. For volumes, three rows of four take (x, y, z, 1).
            `fn.transforms` makes such matrices.
        inverse_map: Whether the matrix leads from the output to the input, rather than the other way.
    """

    mtx: DataNode | None = None
    _: KW_ONLY
    matrix: FloatsArgument | None = None
    inverse_map: bool = True

    def check(self) -> None:
        super().check()
        if len(self.given("mtx", "matrix")) != 1:
            raise ArgumentError("pass the matrix once: as `matrix`, or as the second input.")
        self.require_length("matrix", 6, 12)

    def mapping(self, context: Context, sizes: Ints, wanted: Ints | None) -> tuple[HostArray, Ints]:
        numbers = context.per_sample(self.given("mtx", "matrix")[0])
        axes = sizes.shape[1]
        if numbers.shape[1] != axes * (axes + 1):
            raise OperatorError(
                f"The matrix needs {axes} x {axes + 1} numbers a sample for the layout "
                f"{context.peek(self.images).layout!r}, but has {numbers.shape[1]}."
            )
        matrices = numbers.reshape(-1, axes, axes + 1)
        if not self.inverse_map:
            matrices = _inverted(matrices) if axes == 2 else _inverted_in_3d(matrices)
        return matrices, sizes if wanted is None else wanted


class Rotate(_Warp, name="rotate"):
    """Rotates images or volumes about their centres. By default the output just holds the result.

    Args:
        angle: The angle in degrees, counter-clockwise.
        axis: For volumes, the direction (x, y, z) to turn about, as in `fn.transforms.rotation`. For
            images it is an error, where DALI ignores it.
        keep_size: Gives the output the input's size.
    """

    _: KW_ONLY
    angle: FloatArgument
    axis: FloatsArgument | None = None
    keep_size: bool = False

    def check(self) -> None:
        super().check()
        self.require_length("axis", 3)
        if self.keep_size and self.size is not None:
            raise ArgumentError("`keep_size` and `size` exclude each other. Pass only one.")

    def mapping(self, context: Context, sizes: Ints, wanted: Ints | None) -> tuple[HostArray, Ints]:
        angles = context.scalars("angle")
        if not np.isfinite(angles).all():
            raise OperatorError("`angle` must be finite.")
        wanted = sizes if self.keep_size else wanted
        lengths = context.lengths if isinstance(context, FrameContext) else None
        if sizes.shape[1] == 3:
            if self.axis is None:
                raise OperatorError("Volumes need an `axis` to turn about.")
            turns = rotation_matrices(angles, context.per_sample("axis", np.float64))
            return _rotations_in_3d(turns, sizes, wanted, lengths)
        if self.axis is not None:
            raise no_depth("axis", context.peek(self.images).layout)
        if wanted is None:
            wanted = rotated_sizes(angles, sizes, lengths)
        return _rotations(angles.astype(np.float64), np.ascontiguousarray(np.hstack([sizes, wanted]))), wanted


def _as_tall(shapes: Ints, depth: int) -> tuple[Ints, Ints]:
    """As `planes_of`, with the slices of each volume one below another."""
    merged = np.delete(shapes, depth, axis=1)
    merged[:, depth] *= shapes[:, depth]
    return planes_of(merged, depth)


@functools.cache
def _as_type(value: float, dtype: np.dtype[Any]) -> Any:
    return saturate(np.array([value]), dtype)[0]


def _inverted(matrices: HostArray) -> HostArray:
    (a, b, x), (c, d, y) = matrices.astype(np.float64).transpose(1, 2, 0)
    determinants = a * d - b * c
    if not determinants.all():
        raise OperatorError("A sample's matrix has no inverse: it flattens the image to a line.")
    inverse = np.array([[d, -b, b * y - d * x], [-c, a, c * x - a * y]]) / determinants
    return np.asarray(inverse.transpose(2, 0, 1), order="C")


def _inverted_in_3d(matrices: HostArray) -> HostArray:
    linear, offsets = matrices[..., :3].astype(np.float64), matrices[..., 3:]
    try:
        inverse = np.linalg.inv(linear)
    except np.linalg.LinAlgError:
        raise OperatorError("A sample's matrix has no inverse: it flattens the volume.") from None
    return np.concatenate([inverse, -inverse @ offsets], axis=2)


def _rotations_in_3d(
    turns: HostArray, sizes: Ints, wanted: Ints | None, lengths: Ints | None
) -> tuple[HostArray, Ints]:
    """What `mapping` gives for volumes that these matrices turn. Sizes are (z, y, x), points (x, y, z)."""
    if wanted is None:
        reach = np.abs(turns)[:, ::-1, ::-1].astype(np.float32)
        least = np.ceil((reach * sizes[:, None]).sum(axis=2) - 0.01).astype(np.int64)
        is_own = np.diagonal(reach, axis1=1, axis2=2) == reach.max(axis=2)
        dominant = np.where(is_own, np.arange(3), 2 - reach[..., ::-1].argmax(axis=2))
        wanted = _canvases(least, np.take_along_axis(sizes, dominant, axis=1) % 2, lengths)
    back = turns.transpose(0, 2, 1)
    offsets = (sizes[:, ::-1, None] - back @ wanted[:, ::-1, None]) / 2
    return np.ascontiguousarray(np.concatenate([back, offsets], axis=2)), wanted


@compiled
def rotation(
    angle: float, height: int, width: int, out_height: int, out_width: int
) -> tuple[float, float, float, float, float, float]:
    """Row by row, the matrix from output to input that turns an image about its centre, in degrees."""
    cos, sin = math.cos(math.radians(angle)), math.sin(math.radians(angle))
    x, y = width - cos * out_width + sin * out_height, height - sin * out_width - cos * out_height
    return cos, -sin, x / 2, sin, cos, y / 2


@brief
def _rotations(angles: HostArray, sizes: Ints) -> HostArray:
    matrices = np.empty((len(angles), 6))
    for row in range(len(angles)):
        for i, number in enumerate(
            rotation(angles[row], sizes[row, 0], sizes[row, 1], sizes[row, 2], sizes[row, 3])
        ):
            matrices[row, i] = number
    return matrices.reshape(-1, 2, 3)


def rotated_sizes(angles: HostArray, sizes: Ints, lengths: Ints | None = None) -> Ints:
    """The least sizes that hold the turned images, and keep the centre on a pixel if it was on one.

    Where the images are the frames of sequences with these `lengths`, each sequence has one size.
    """
    radians = np.radians(angles, dtype=np.float32).astype(np.float64)[:, None]
    cos, sin = np.abs(np.cos(radians)), np.abs(np.sin(radians))
    least = np.ceil(cos * sizes + sin * sizes[:, ::-1] - 0.01).astype(np.int64)
    return _canvases(least, np.where(sin <= cos, sizes, sizes[:, ::-1]) % 2, lengths)


def _canvases(least: Ints, parities: Ints, lengths: Ints | None) -> Ints:
    """Extents of at least `least` that are odd or even as `parities` says, or most frames of a sequence."""
    if lengths is not None:
        starts = lengths.cumsum() - lengths
        least = np.maximum.reduceat(least, starts).repeat(lengths, axis=0)
        are_odd = 2 * np.add.reduceat(parities, starts) > lengths[:, None]
        parities = are_odd.astype(np.int64).repeat(lengths, axis=0)
    return np.asarray(least + (least - parities) % 2)
