"""`fn.gaussian_blur`."""

from dataclasses import KW_ONLY

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.cpu.colour.filters import blur
from raydali.cpu.jobs import allocate, jobs_of
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.enums import DALIDataType
from raydali.graph.node import DataNode
from raydali.operators.base import FloatsArgument, IntsArgument, Op
from raydali.operators.context import Context
from raydali.operators.images import pairs
from raydali.operators.planes import height_axis, planes_of


class GaussianBlur(Op, name="gaussian_blur"):
    """Blurs images. Past an edge, an image is mirrored about its outermost pixels.

    Args:
        images: Images or sequences, with layout HWC, CHW, HW, FHWC, FCHW or FHW.
        sigma: The standard deviation in pixels: one for both axes, or (y, x). Where it is 0, it is
            `0.3 * (radius - 1) + 0.8`.
        window_size: The odd number of pixels that the filter spans: one for both axes, or (y, x). Where it
            is 0, the radius is three times `sigma`, rounded up. 1 leaves an image as it is.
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
            self.require_length(name, 1, 2)
            self.require_within(name, 0)

    def run(self, context: Context) -> Batch:
        images = context.input(self.images)
        if not images.layout and images.ndim > 2:
            raise OperatorError(
                'The samples have no layout to say which axes to blur. Set one: fn.reshape(x, layout="HWC").'
            )
        planes, rows = planes_of(images.shapes, height_axis(images))
        radii, weights = self._windows(context)
        out = context.kernel(allocate)(
            images.shapes, images.dtype if self.dtype is None else self.dtype.numpy
        )
        context.kernel(blur)(images.data, out, jobs_of(planes, planes), radii[rows], weights[rows])
        return images.with_data(out)

    def _windows(self, context: Context) -> tuple[Ints, HostArray]:
        sigma, size = pairs(context, "sigma"), pairs(context, "window_size").astype(np.int64)
        if not (np.isfinite(sigma) & (sigma >= 0) & (size >= 0) & ((sigma > 0) | (size > 0))).all():
            raise OperatorError(
                "`sigma` and `window_size` must be finite and not negative, and one of them must be above 0."
            )
        if (even := size[(size > 0) & (size % 2 == 0)]).size:
            raise OperatorError(f"`window_size` must be odd, but is {even[0]}.")
        radii = np.where(size > 0, size // 2, np.ceil(3 * sigma).astype(np.int64))
        sigma = np.where(sigma > 0, sigma, 0.3 * (radii - 1) + 0.8)
        distances = np.arange(radii.max() + 1)
        weights = np.exp(-0.5 * np.square(distances / sigma[..., None])) * (distances <= radii[..., None])
        # A running sum, unlike a pairwise one, is the same however many zeros the batch's widest window adds.
        return radii, (weights / (2 * weights.cumsum(axis=2)[..., -1:] - 1)).astype(np.float32)
