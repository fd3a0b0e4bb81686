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
from raydali.cpu.jobs import allocate, jobs_of
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.enums import DALIDataType, DALIInterpType
from raydali.graph.node import DataNode
from raydali.jit import brief, compiled
from raydali.operators.base import FloatArgument, FloatsArgument, Op
from raydali.operators.class_ids import Content, content_of, default_filter
from raydali.operators.context import Context
from raydali.operators.frames import FrameContext, with_frame_arguments
from raydali.operators.images import MAX_EXTENT
from raydali.operators.planes import height_axis, planes_of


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
        if not np.isfinite(matrices).all():
            raise OperatorError("A sample's transform is not finite.")
        if self.fill_value is None and not jobs[jobs[:, 1, 1:].all(axis=1), 0, 1:].all():
            raise OperatorError("An image has no pixels to repeat. Pass `fill_value`.")
        fill = None if self.fill_value is None else _as_type(self.fill_value, data.dtype)
        kind = default_filter(self._content, data.dtype) if self.interp_type is None else self.interp_type
        linear = kind is DALIInterpType.INTERP_LINEAR
        context.kernel(warp)(data, out, jobs, matrices.astype(np.float32), linear, fill)


class _Warp(Sampler):
    """An operator that applies an affine map to images.

    Args:
        size: The output's height and width. As in DALI, constants are rounded and a node's values truncated.
        dtype: The output's type. By default the input's.
    """

    _: KW_ONLY
    size: FloatsArgument | None = None
    dtype: DALIDataType | None = None

    argument_aliases: ClassVar[Mapping[str, str]] = {"output_dtype": "dtype"}

    def check(self) -> None:
        super().check()
        self.require_length("size", 2)
        self.require_within("size", 0.5)

    def mapping(self, context: Context, sizes: Ints, wanted: Ints | None) -> tuple[HostArray, Ints]:
        """The matrices from output to input, and the output's heights and widths."""
        raise TypeError(f"{type(self).__name__} names no map.")

    @with_frame_arguments
    def run(self, context: Context) -> Batch:
        images = context.input(self.images)
        axis, shapes = height_axis(images), images.shapes.copy()
        matrices, shapes[:, axis : axis + 2] = self.mapping(
            context, images.shapes[:, axis : axis + 2], self._wanted_sizes(context)
        )
        (sources, rows), (targets, _) = planes_of(images.shapes, axis), planes_of(shapes, axis)
        jobs = jobs_of(sources, targets)
        out = context.kernel(allocate)(jobs, images.dtype if self.dtype is None else self.dtype.numpy)
        self.sample(context, images.data, out, jobs, matrices[rows])
        return Batch(out, shapes, images.layout)

    def _wanted_sizes(self, context: Context) -> Ints | None:
        if self.size is None:
            return None
        sizes = context.per_sample("size") + (0 if isinstance(self.size, DataNode) else 0.5)
        if sizes.shape[1] != 2 or not ((sizes >= 1) & (sizes <= MAX_EXTENT)).all():
            raise OperatorError(
                f"`size` needs a height and a width from 1 to {MAX_EXTENT:,}, and no channels."
            )
        return sizes.astype(np.int64)


class WarpAffine(_Warp, name="warp_affine"):
    """Applies an affine map to images. The output keeps the input's size unless `size` is given.

    Args:
        mtx: `matrix`, as an input. One on the GPU is first copied to the host, which waits for the GPU.
        matrix: Two rows of three numbers, which take the point (x, y, 1) to another (x, y). The point (0, 0)
            is the corner of the first pixel. `fn.transforms` makes such matrices.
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
        self.require_length("matrix", 6)

    def mapping(self, context: Context, sizes: Ints, wanted: Ints | None) -> tuple[HostArray, Ints]:
        numbers = context.per_sample(self.given("mtx", "matrix")[0])
        if numbers.shape[1] != 6:
            raise OperatorError(f"The matrix needs 2 x 3 numbers a sample, but has {numbers.shape[1]}.")
        matrices = numbers.reshape(-1, 2, 3)
        return matrices if self.inverse_map else _inverted(matrices), sizes if wanted is None else wanted


class Rotate(_Warp, name="rotate"):
    """Rotates images about their centres. By default the output is just large enough to hold the result.

    Args:
        angle: The angle in degrees, counter-clockwise.
        keep_size: Gives the output the input's size.
    """

    _: KW_ONLY
    angle: FloatArgument
    keep_size: bool = False

    def check(self) -> None:
        super().check()
        if self.keep_size and self.size is not None:
            raise ArgumentError("`keep_size` and `size` exclude each other. Pass only one.")

    def mapping(self, context: Context, sizes: Ints, wanted: Ints | None) -> tuple[HostArray, Ints]:
        angles = context.scalars("angle")
        if not np.isfinite(angles).all():
            raise OperatorError("`angle` must be finite.")
        if wanted is None and self.keep_size:
            wanted = sizes
        elif wanted is None:
            lengths = context.lengths if isinstance(context, FrameContext) else None
            wanted = rotated_sizes(angles, sizes, lengths)
        return _rotations(angles.astype(np.float64), np.ascontiguousarray(np.hstack([sizes, wanted]))), wanted


@functools.cache
def _as_type(value: float, dtype: np.dtype[Any]) -> float:
    return float(saturate(np.array([value]), dtype)[0])


def _inverted(matrices: HostArray) -> HostArray:
    (a, b, x), (c, d, y) = matrices.astype(np.float64).transpose(1, 2, 0)
    determinants = a * d - b * c
    if not determinants.all():
        raise OperatorError("A sample's matrix has no inverse: it flattens the image to a line.")
    inverse = np.array([[d, -b, b * y - d * x], [-c, a, c * x - a * y]]) / determinants
    return np.asarray(inverse.transpose(2, 0, 1), order="C")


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
