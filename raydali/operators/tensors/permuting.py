"""`fn.batch_permutation` and `fn.permute_batch`."""

import itertools
import weakref
from dataclasses import KW_ONLY, replace
from typing import Any, Literal

import numpy as np

from raydali.batch import Batch, Ints
from raydali.errors import OperatorError
from raydali.graph.node import DataNode
from raydali.graph.operator import Operator
from raydali.operators.base import IntsArgument, Op, RandomOp
from raydali.operators.context import Context
from raydali.operators.selection import Selection
from raydali.operators.tensors.views import samples_of

_chosen: weakref.WeakKeyDictionary[Context, dict[Operator[Any], Ints]] = weakref.WeakKeyDictionary()
"""The rows that each `permute_batch` took, as a later operator may fail after its indices have been freed."""


class BatchPermutation(RandomOp, name="batch_permutation"):
    """Gives each sample a random row of the batch, as an int32 scalar. By default each row comes once.

    Results depend on the batch's size and on the number of ranks.

    Args:
        device: It is drawn on the host.
        allow_repetitions: Draws each sample's row by itself.
        no_fixed_points: Gives no sample its own row, unless it is alone.
    """

    _: KW_ONLY
    device: Literal["cpu"] = "cpu"
    allow_repetitions: bool = False
    no_fixed_points: bool = False

    sees_whole_batch = True

    def run(self, context: Context) -> Batch:
        draws, count = context.draws(self.seed), context.batch_size
        draws = replace(draws, positions=draws.positions[:1])
        # Drawing again until it fits keeps all outcomes equally likely, and takes about three attempts.
        for attempt in itertools.count():
            numbers = draws.uniform(count, attempt * count)[0]
            rows = (numbers * count).astype(int) if self.allow_repetitions else numbers.argsort(kind="stable")
            if not self.no_fixed_points or count == 1 or (rows != np.arange(count)).all():
                break
        return Batch.from_dense(rows.astype(np.int32))


class PermuteBatch(Op, name="permute_batch"):
    """Makes a batch of chosen samples of another. Results depend on its size and on the number of ranks.

    Args:
        data: Any batch.
        indices: The row that each sample is taken from: a list as long as the batch, or one number a sample.
    """

    data: DataNode
    _: KW_ONLY
    indices: IntsArgument

    sees_whole_batch = gives_text = True

    def run(self, context: Context) -> Selection:
        count, listed = context.batch_size, self.constant("indices")
        rows = context.scalars("indices", np.int64) if listed is None else np.array(listed, np.int64)
        if len(rows) != count:
            raise OperatorError(f"`indices` has {len(rows)} entries, but the batch has {count} samples.")
        if (outside := (rows < 0) | (rows >= count)).any():
            raise OperatorError(f"`indices` holds {rows[outside][0]}, but the batch has {count} samples.")
        _chosen.setdefault(context, {})[self] = rows
        return samples_of(context, self.data).narrowed(rows)


def rows_read_for(context: Context, operator: Operator[Any], rows: Ints) -> Ints:
    """Where the samples lay that reached these rows of the whole batch, by way of each first input."""
    chosen = _chosen.get(context)
    while chosen and (node := next(operator.nodes(), None)) is not None:
        if (operator := node.source) in chosen:
            moved = np.arange(context.batch_size)
            own = moved.copy() if operator.scope is None else context.rows_of(operator.scope)
            moved[own] = own[chosen[operator]]
            rows = moved[rows]
    return rows
