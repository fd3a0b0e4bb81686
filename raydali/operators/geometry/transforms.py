"""`fn.transforms`: affine matrices, made on the host. Coordinates are in the order (x, y, z)."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

import numpy as np

from raydali.batch import Batch, HostArray
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.node import DataNode
from raydali.operators.base import FloatArgument, FloatsArgument, Op
from raydali.operators.context import Context
from raydali.operators.frames import following_frame_arguments
from raydali.operators.sizes import MOST_TRANSFORM_AXES


class Transform(Op):
    """An operator that makes one float32 matrix of n rows and n + 1 columns a sample.

    Args:
        transform: A matrix to combine with. It applies first.
        reverse_order: Makes `transform` apply last.
    """

    transform: DataNode | None = None
    _: KW_ONLY
    reverse_order: bool = False

    def matrices(self, context: Context, ndim: int | None) -> HostArray:
        """This operator's own square matrices, given the dimensions of `transform` if there is one."""
        raise TypeError(f"{type(self).__name__} names no transform.")

    @following_frame_arguments
    def run(self, context: Context) -> Batch:
        if self.transform is None:
            return _product([self.matrices(context, None)], False)
        earlier = _square(context.host(self.transform))
        return _product([earlier, self.matrices(context, earlier.shape[1] - 1)], self.reverse_order)


class _Centred(Transform):
    """A linear map about a point.

    Args:
        center: The point that stays where it is. By default the origin.
    """

    _: KW_ONLY
    center: FloatsArgument | None = None

    def about_centre(self, context: Context, linear: HostArray) -> HostArray:
        ndim = linear.shape[1]
        centre = context.per_sample("center", default=[0] * ndim)
        if centre.shape[1] != ndim:
            raise OperatorError(f"`center` has {centre.shape[1]} values for a {ndim}-D transform.")
        return _affine(linear, centre - (linear * centre[:, None]).sum(axis=2))


class Translation(Transform, name="transforms.translation"):
    """Makes the matrix of a translation.

    Args:
        offset: How far points move along each axis.
    """

    _: KW_ONLY
    offset: FloatsArgument

    def matrices(self, context: Context, ndim: int | None) -> HostArray:
        offsets = context.per_sample("offset")
        return _affine(np.eye(offsets.shape[1]), offsets)


class Scale(_Centred, name="transforms.scale"):
    """Makes the matrix of a scaling.

    Args:
        scale: The factor for each axis, or one for all.
        ndim: The number of axes, where neither `scale` nor `transform` tells it.
    """

    _: KW_ONLY
    scale: FloatsArgument
    ndim: int | None = None

    def check(self) -> None:
        self.require_within("ndim", 1, MOST_TRANSFORM_AXES)

    def matrices(self, context: Context, ndim: int | None) -> HostArray:
        factors = context.per_sample("scale")
        ndim = self.ndim or ndim or factors.shape[1]
        if factors.shape[1] not in (1, ndim):
            raise OperatorError(f"`scale` has {factors.shape[1]} values for a {ndim}-D transform.")
        return self.about_centre(context, factors[:, None] * np.eye(ndim))


class Rotation(_Centred, name="transforms.rotation"):
    """Makes the matrix of a rotation.

    Args:
        angle: The angle in degrees. In 2-D, it turns the x axis towards the y axis.
        axis: The direction to turn about, which makes the rotation 3-D.
    """

    _: KW_ONLY
    angle: FloatArgument
    axis: FloatsArgument | None = None

    def check(self) -> None:
        self.require_length("axis", 3)

    def matrices(self, context: Context, ndim: int | None) -> HostArray:
        linear = rotation_matrices(
            context.scalars("angle"), context.per_sample("axis", np.float64, (0, 0, 1))
        )
        return self.about_centre(context, linear[:, :2, :2] if self.axis is None else linear)


class Shear(_Centred, name="transforms.shear"):
    """Makes the matrix of a shear.

    Args:
        shear: How far a point moves along one axis for each unit along another: (xy, yx) in 2-D, and
            (xy, xz, yx, yz, zx, zy) in 3-D.
        angles: The arctangents of those factors, in degrees, in place of `shear`.
    """

    _: KW_ONLY
    shear: FloatsArgument | None = None
    angles: FloatsArgument | None = None

    def check(self) -> None:
        if len(self.given("shear", "angles")) != 1:
            raise ArgumentError("pass either `shear` or `angles`.")
        self.require_within("angles", -90, 90)

    def matrices(self, context: Context, ndim: int | None) -> HostArray:
        (name,) = self.given("shear", "angles")
        values = context.per_sample(name, np.float64)
        if values.shape[1] not in (2, 6):
            raise OperatorError(f"`{name}` needs 2 or 6 values a sample, but has {values.shape[1]}.")
        identity = np.eye(2 if values.shape[1] == 2 else 3)
        linear = identity[None].repeat(len(values), axis=0)
        linear[:, identity == 0] = values if name == "shear" else np.tan(np.radians(values))
        return self.about_centre(context, linear)


class Crop(Transform, name="transforms.crop"):
    """Makes the matrix that takes one box to another. In each corner, one number can stand for all axes.

    Args:
        from_start: A corner of the first box.
        from_end: Its opposite corner.
        to_start: Where `from_start` goes.
        to_end: Where `from_end` goes.
        absolute: Orders the corners of each box, so that nothing is mirrored.
    """

    _: KW_ONLY
    from_start: FloatsArgument = 0.0
    from_end: FloatsArgument = 1.0
    to_start: FloatsArgument = 0.0
    to_end: FloatsArgument = 1.0
    absolute: bool = False

    def matrices(self, context: Context, ndim: int | None) -> HostArray:
        given = [context.per_sample(name) for name in ("from_start", "from_end", "to_start", "to_end")]
        lengths = {corner.shape[1] for corner in given} | {ndim or 1}
        if len(lengths - {1}) > 1 or 0 in lengths:
            raise OperatorError(f"The corners must have one number of axes, but have {sorted(lengths)}.")
        corners = np.empty((2, 2, context.batch_size, max(lengths)))
        for number, corner in enumerate(given):
            corners[divmod(number, 2)] = corner
        (from_start, from_end), (to_start, to_end) = np.sort(corners, axis=1) if self.absolute else corners
        if (from_start == from_end).any():
            raise OperatorError("`from_start` and `from_end` must differ on every axis.")
        factors = (to_end - to_start) / (from_end - from_start)
        return _affine(factors[:, None] * np.eye(max(lengths)), to_start - factors * from_start)


class Combine(Op, name="transforms.combine"):
    """Makes the matrix that applies several in turn.

    Args:
        transforms: Two or more matrices. The first applies first.
        reverse_order: Makes the last apply first.
    """

    transforms: Sequence[DataNode]
    _: KW_ONLY
    reverse_order: bool = False

    variadic = True

    def check(self) -> None:
        if len(self.transforms) < 2:
            raise ArgumentError(f"needs at least 2 matrices, but got {len(self.transforms)}.")

    @following_frame_arguments
    def run(self, context: Context) -> Batch:
        return _product([_square(context.host(node)) for node in self.transforms], self.reverse_order)


def rotation_matrices(degrees: HostArray, axes: HostArray) -> HostArray:
    """For each sample, the 3 x 3 matrix that turns by its angle about its direction."""
    if axes.shape[1] != 3 or not axes.any(axis=1).all():
        raise OperatorError("`axis` needs 3 values a sample, of which one is not 0.")
    radians = np.radians(degrees, dtype=np.float64)[:, None, None]
    axes = axes / np.linalg.norm(axes, axis=1, keepdims=True)
    along, across = axes[:, :, None] * axes[:, None], np.cross(np.eye(3), axes[:, None])
    return np.asarray(along + np.cos(radians) * (np.eye(3) - along) + np.sin(radians) * across)


def _affine(linear: HostArray, offsets: HostArray) -> HostArray:
    count, ndim = offsets.shape
    matrices = np.zeros((count, ndim + 1, ndim + 1))
    matrices[:, :-1, :-1], matrices[:, :-1, -1], matrices[:, -1, -1] = linear, offsets, 1
    return matrices


def _square(batch: Batch) -> HostArray:
    if batch.ndim != 2 or not batch.is_uniform or batch.shapes[0, 1] != batch.shapes[0, 0] + 1:
        shape = tuple(batch.shapes[0].tolist())
        raise OperatorError(f"It takes matrices of one shape, such as (2, 3), but got {shape}.")
    matrices = batch.dense()
    return _affine(matrices[..., :-1], matrices[..., -1])


def _product(factors: list[HostArray], last_first: bool) -> Batch:
    if len(dimensions := {factor.shape[1] - 1 for factor in factors}) > 1:
        raise OperatorError(f"It cannot combine transforms of {sorted(dimensions)} dimensions.")
    result, *later = factors[::-1] if last_first else factors
    for factor in later:
        result = factor @ result
    return Batch.from_dense(result[:, :-1].astype(np.float32))
