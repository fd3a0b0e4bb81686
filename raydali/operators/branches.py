"""The operators that divide a batch at an `if`, and join it again."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

import numpy as np

from raydali.batch import Batch, Ints
from raydali.errors import OperatorError
from raydali.graph.node import DataNode
from raydali.graph.scopes import Scope
from raydali.operators.base import Op
from raydali.operators.context import Context
from raydali.operators.selection import Selection, interleave


class Condition(Op, name="_condition"):
    """Each sample's truth, as one bool.

    Args:
        data: One number a sample, which is true unless it is 0.
        negated: Whether to give the opposite.
    """

    data: DataNode
    _: KW_ONLY
    negated: bool = False

    def run(self, context: Context) -> Batch:
        shapes = context.peek(self.data).shapes
        if (wrong := (shapes != 1).any(axis=1)).any():
            raise OperatorError(
                f"It needs one value a sample, but got the shape {tuple(shapes[wrong][0].tolist())}. "
                "Reduce or index it first, or combine elements with &, | and ~."
            )
        return Batch((context.host(self.data).data != 0) ^ self.negated, shapes[:, :0])


class Select(Op, name="_select"):
    """A branch's own samples.

    Args:
        data: A node from outside the branch.
    """

    data: DataNode

    crosses_scopes = gives_text = True

    def run(self, context: Context) -> Selection:
        assert self.scope is not None, "Only a branch selects."
        return context.samples(self.data).narrowed(_places(context, self.scope, self.data.source.scope))


class Merge(Op, name="_merge"):
    """Joins the results of branches, in the samples' first order.

    Args:
        parts: One node for each branch. Together they hold each sample once.
        label: What messages call the value.
    """

    parts: Sequence[DataNode]
    _: KW_ONLY
    label: str

    variadic = True
    crosses_scopes = gives_text = True

    def run(self, context: Context) -> Batch | Selection:
        parts, places = [], []
        for node in self.parts:
            assert node.source.scope is not None, "Only branches merge."
            if len(context.rows_of(node.source.scope)):
                parts.append(context.samples(node))
                places.append(_places(context, node.source.scope, self.scope))
        kinds = {"text" if part.batch.is_text else f"{part.batch.ndim}-D {part.dtype}" for part in parts}
        layouts = {f"layout {part.layout}" for part in parts if part.layout}
        for found in (kinds, layouts):
            if len(found) > 1:
                raise OperatorError(
                    f"The branches must agree on {self.label}, but give {' and '.join(sorted(found))}. "
                    "Cast, reshape or transpose it in one of them."
                )
        if len(parts) == 1 and parts[0].on_gpu == context.on_gpu:
            return parts[0]
        return interleave(parts, places, context.on_gpu)


def _places(context: Context, inner: Scope, outer: Scope | None) -> Ints:
    """Where the samples of one scope lie among those of another that encloses it."""
    rows = context.rows_of(inner)
    return rows if outer is None else np.asarray(context.rows_of(outer).searchsorted(rows))
