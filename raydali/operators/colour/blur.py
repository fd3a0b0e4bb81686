"""`fn.gaussian_blur`."""

import math
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from raydali.batch import Array, Batch, HostArray, Ints
from raydali.cpu.colour.filters import blur
from raydali.cpu.jobs import allocate, jobs_of
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.enums import DALIDataType
from raydali.graph.node import DataNode
from raydali.jit import borrowing, brief
from raydali.operators.base import FloatsArgument, IntsArgument, Op
from raydali.operators.context import Context
from raydali.operators.frames import with_frame_arguments
from raydali.operators.images import pairs, per_axis
from raydali.operators.planes import height_axis, planes_of
from raydali.operators.volumes import spatial_axes

_MOST_RADIUS = 10_000


class GaussianBlur(Op, name="gaussian_blur"):
    """Blurs images or volumes. Past an edge, an image is mirrored about its outermost pixels.

    Args:
        images: Images with layout HWC, CHW or HW, volumes with layout DHWC, CDHW or DHW, or sequences of
            either.
        sigma: The standard deviation in pixels: one for all axes, (y, x) or (z, y, x). Where it is 0, it
            is `0.3 * (radius - 1) + 0.8`.
        window_size: The odd number of pixels that the filter spans: one for all axes, or one for each. Where
            it is 0, the radius is three times `sigma`, rounded up. 1 leaves an image as it is.
        dtype: The output's type. By default the input's.
    """

    images: DataNode
    _: KW_ONLY
    sigma: FloatsArgument | None = None
    window_size: IntsArgument | None = None
    dtype: DALIDataType | None = None

    def check(self) -> None:
        if not self.given("sigma", "window_size"):
            raise ArgumentError("pass `sigma`, `window_size` or both.")
        for name in ("sigma", "window_size"):
            self.require_length(name, 1, 2, 3)
            self.require_within(name, 0)

    @with_frame_arguments
    def run(self, context: Context) -> Batch:
        images = context.input(self.images)
        if not images.layout and images.ndim > 2:
            raise OperatorError(
                'The samples have no layout to say which axes to blur. Set one: fn.reshape(x, layout="HWC").'
            )
        dtype = images.dtype if self.dtype is None else self.dtype.numpy
        if "D" not in images.layout:
            sigmas, sizes = pairs(context, "sigma"), pairs(context, "window_size")
            return images.with_data(_blurred(context, images, height_axis(images), sigmas, sizes, dtype))
        depth, height, width = spatial_axes(images.layout)
        sigmas, sizes = per_axis(context, 3, "sigma"), per_axis(context, 3, "window_size")
        slices = _blurred(context, images, height, sigmas[:, 1:], sizes[:, 1:], np.dtype(np.float32))
        # Each slice is now one row of an image, which is blurred only downwards.
        shapes = np.delete(images.shapes, width, axis=1)
        shapes[:, height] *= images.shapes[:, width]
        sigmas, sizes = sigmas[:, :2].copy(), sizes[:, :2].copy()
        sigmas[:, 1], sizes[:, 1] = 0, 1
        return images.with_data(_blurred(context, Batch(slices, shapes), depth, sigmas, sizes, dtype))


def _blurred(
    context: Context, images: Batch, axis: int, sigmas: HostArray, sizes: HostArray, dtype: np.dtype[Any]
) -> Array:
    """The samples' elements after a blur along this axis and the next."""
    planes, rows = planes_of(images.shapes, axis)
    radii, weights, is_valid = _windows(sigmas.take(rows, axis=0), sizes.take(rows, axis=0))
    if not is_valid:
        raise OperatorError(
            "`window_size` must be odd or 0, `sigma` must not be negative, one of them must be above 0, "
            f"and the window can reach at most {_MOST_RADIUS:,} pixels from its centre."
        )
    jobs = jobs_of(planes, planes)
    out = context.kernel(allocate)(jobs, dtype)
    context.kernel(blur)(images.data, out, jobs, radii, weights)
    return out


@brief
def _windows(sigmas: HostArray, sizes: HostArray) -> tuple[Ints, HostArray, bool]:
    """The radii and the weights that `blur` takes, and whether the arguments were valid."""
    radii, widest, is_valid = np.zeros(sigmas.shape, np.int64), 0, True
    for row in range(len(sigmas)):
        for axis in range(2):
            sigma, size = sigmas[row, axis], sizes[row, axis]
            radius = size // 2 if size else np.ceil(np.float32(3) * sigma)
            if sigma >= 0 and 0 <= radius <= _MOST_RADIUS and (size % 2 == 1 or (size == 0 and sigma > 0)):
                radii[row, axis], widest = radius, max(widest, int(radius))
            else:
                is_valid = False
    weights = np.zeros((len(sigmas), 2, widest + 1), np.float32)
    for row in range(len(sigmas)):
        _fill_window(sigmas[row, 0], radii[row, 0], weights[row, 0])
        if sigmas[row, 1] == sigmas[row, 0] and radii[row, 1] == radii[row, 0]:
            for distance in range(radii[row, 0] + 1):
                weights[row, 1, distance] = weights[row, 0, distance]
        else:
            _fill_window(sigmas[row, 1], radii[row, 1], weights[row, 1])
    return radii, weights, is_valid


@borrowing
def _fill_window(given_sigma: float, radius: int, window: HostArray) -> None:
    sigma, total = given_sigma if given_sigma > 0 else 0.3 * (radius - 1) + 0.8, 1.0
    window[0] = 1
    for distance in range(1, radius + 1):
        window[distance] = math.exp(-0.5 * (distance / sigma) ** 2)
        total += 2 * window[distance]
    for distance in range(radius + 1):
        window[distance] /= total
