"""`fn.coord_transform` and `fn.coord_flip`."""

from dataclasses import KW_ONLY

import numpy as np

from raydali.batch import Batch, HostArray
from raydali.errors import ArgumentError, OperatorError
from raydali.fusion.terms import Term, converted, saturated, step, where
from raydali.graph.enums import DALIDataType
from raydali.graph.node import DataNode
from raydali.operators.base import FloatArgument, FloatsArgument, IntArgument, Op
from raydali.operators.context import Context
from raydali.operators.frames import with_frame_arguments
from raydali.operators.tensors.expression import expression
from raydali.operators.tensors.views import samples_of, viewed
from raydali.operators.values import Value


def _components(points: Value) -> int:
    counts = np.unique(points.shapes[:, -1:])
    if len(counts) != 1 or not counts[0]:
        found = " and ".join(map(str, counts[:2])) or "no such axis"
        raise OperatorError(
            f"All points need the same number of components in the last axis, but have {found}."
        )
    return int(counts[0])


class CoordTransform(Op, name="coord_transform"):
    """Returns `M @ p + T` for each point or colour `p`, worked out in float32.

    Args:
        points: Samples whose last axis holds each point's n components.
        M: A matrix of n columns, or its numbers row by row, or one number that scales all components.
        T: What is added: a number for each row of `M`, or one for all.
        MT: In place of those, `M` with `T` as a further column, as `fn.transforms` gives it.
        dtype: The output's type. To an integer type, values are rounded and clamped.
    """

    points: DataNode
    _: KW_ONLY
    M: FloatsArgument | None = None
    T: FloatsArgument | None = None
    MT: FloatsArgument | None = None
    dtype: DALIDataType = DALIDataType.FLOAT

    def check(self) -> None:
        self.require_at_most_one("M", "MT")
        self.require_at_most_one("T", "MT")

    @with_frame_arguments
    def run(self, context: Context) -> Value:
        points = samples_of(context, self.points)
        count, shapes = _components(points), points.shapes.copy()
        matrices, shifts = self._parts(context, count)
        shapes[:, -1] = 1
        sizes = shapes.prod(axis=1)[:, None]
        total: Value = Batch.from_dense(shifts)
        for n in range(count):
            data = viewed(context, points.batch.data, points.starts + n, np.full_like(sizes, count), sizes)
            column = Batch.from_dense(matrices[..., n])
            total = expression(context, _plus_product, total, Batch(data, shapes, points.layout), column)
        return expression(context, lambda term: saturated(term, self.dtype.numpy), total)

    def _parts(self, context: Context, count: int) -> tuple[HostArray, HostArray]:
        name, columns = ("M", count) if self.MT is None else ("MT", count + 1)
        numbers, shifts = context.per_sample(name, default=1), context.per_sample("T", default=0)
        given = getattr(self, name)
        shape = context.peek(given).shapes[0] if isinstance(given, DataNode) else numbers.shape[1:]
        if numbers.shape[1] == 1 and (len(shape) < 2 or columns == 1):
            matrices = numbers[:, None] * np.eye(count, dtype=np.float32)
        elif not numbers.size or numbers.shape[1] % columns or (len(shape) > 1 and shape[-1] != columns):
            raise OperatorError(
                f"For points of {count} component(s), `{name}` needs {columns} column(s), but it has the "
                f"shape {tuple(map(int, shape))}."
            )
        else:
            matrices = numbers.reshape(len(numbers), -1, columns)
            shifts = shifts if self.MT is None else matrices[..., count]
        if shifts.shape[1] not in (1, matrices.shape[1]):
            raise OperatorError(f"`T` has {shifts.shape[1]} values, but `M` has {matrices.shape[1]} row(s).")
        return matrices, shifts


def _plus_product(total: Term, component: Term, weight: Term) -> Term:
    return step("add", total, step("multiply", converted(component, np.float32), weight))


class CoordFlip(Op, name="coord_flip"):
    """Mirrors points, to follow an image that `fn.flip` mirrors.

    Args:
        points: Samples whose last axis holds one to three coordinates.
        layout: Their order, in the letters x, y and z. By default that order.
        flip_x: Mirrors x where it is not 0.
        flip_y: Likewise y.
        flip_z: Likewise z.
        center_x: The x that stays where it is.
        center_y: Likewise y.
        center_z: Likewise z.
    """

    points: DataNode
    _: KW_ONLY
    layout: str = ""
    flip_x: IntArgument = 1
    flip_y: IntArgument = 0
    flip_z: IntArgument = 0
    center_x: FloatArgument = 0.5
    center_y: FloatArgument = 0.5
    center_z: FloatArgument = 0.5

    def check(self) -> None:
        if len(set(self.layout) & set("xyz")) != len(self.layout):
            raise ArgumentError(f"`layout` may hold x, y and z, each once, but is {self.layout!r}.")

    def run(self, context: Context) -> Value:
        count = _components(context.peek(self.points))
        if len(letters := self.layout or "xyz"[:count]) != count:
            raise OperatorError(f"The points have {count} coordinate(s), which does not suit {letters!r}.")
        flips = np.column_stack([context.scalars(f"flip_{letter}", np.bool_) for letter in letters])
        sums = 2 * np.column_stack([context.scalars(f"center_{letter}") for letter in letters])

        def formula(point: Term, is_flipped: Term, both: Term) -> Term:
            mirrored = step("subtract", both, point)
            return where(is_flipped, mirrored, converted(point, mirrored.dtype))

        return expression(context, formula, self.points, Batch.from_dense(flips), Batch.from_dense(sums))
