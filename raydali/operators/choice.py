"""`fn.random.choice`."""

from dataclasses import KW_ONLY

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.cpu.arrange import assemble
from raydali.cpu.draws import standard_numbers
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.node import DataNode
from raydali.operators.base import FloatsArgument
from raydali.operators.context import Context
from raydali.operators.random import Shaped

_CHANCE_SLACK = 1e-4


class Choice(Shaped, name="random.choice"):
    """Draws from given elements, with replacement, on the host.

    Args:
        a: The elements, along the first axis, or a number n to draw from 0 to n - 1. The output has its type.
        p: Each element's chance. They must add up to 1. By default all are equally likely.
    """

    a: DataNode
    shape_like: DataNode | None = None
    _: KW_ONLY
    p: FloatsArgument | None = None

    def check(self) -> None:
        super().check()
        self.require_within("p", 0, 1)
        if (chances := self.constant("p")) is not None and abs(sum(chances) - 1) > _CHANCE_SLACK:
            raise ArgumentError(f"`p` must add up to 1, but adds up to {sum(chances):g}.")

    def run(self, context: Context) -> Batch:
        elements, shapes = context.host(self.a), self.shapes(context, self.shape_like)
        if not elements.ndim and elements.dtype.kind not in "iu":
            raise OperatorError(f"A lone number to choose below must be an integer, but is {elements.dtype}.")
        counts = elements.shapes[:, 0] if elements.ndim else elements.data.astype(np.int64)
        if counts.min() < 1:
            raise OperatorError("There must be at least one element to choose from.")
        sizes = shapes.prod(axis=1)
        rows = np.repeat(np.arange(len(sizes)), sizes)
        uniform = standard_numbers(context.draws(self.seed), sizes, False)
        if self.p is None:
            chosen = (uniform * counts[rows]).astype(np.int64)
        else:
            chosen = _weighted(self._cumulative_chances(context, counts), counts, rows, uniform)
        if not elements.ndim:
            return Batch(chosen.astype(elements.dtype), shapes)
        widths = elements.shapes[:, 1:].prod(axis=1)[rows]
        starts = elements.offsets[rows] + chosen * widths
        data = (
            elements.data[starts]
            if elements.ndim == 1
            else assemble([elements.data], 0 * rows, starts, widths, None)
        )
        return Batch(data, np.hstack([shapes, elements.shapes[:, 1:]]))

    def _cumulative_chances(self, context: Context, counts: Ints) -> HostArray:
        """One row a sample, which reaches exactly 1 at its last element and stays there."""
        given = context.ragged("p")
        if (wrong := (sizes := np.diff(given.offsets)) != counts).any():
            raise OperatorError(f"`p` has {sizes[wrong][0]} chances for {counts[wrong][0]} elements.")
        chances = np.zeros((len(counts), counts.max()))
        chances[np.arange(counts.max()) < counts[:, None]] = given.data
        totals = chances.cumsum(axis=1)
        if not ((chances >= 0).all() and (abs(totals[:, -1] - 1) <= _CHANCE_SLACK).all()):
            raise OperatorError("`p` must not be negative, and must add up to 1.")
        return np.asarray(totals / totals[:, -1:])


def _weighted(cumulative: HostArray, counts: Ints, rows: Ints, uniform: HostArray) -> Ints:
    """For each draw, the first element whose cumulative chance exceeds it, by bisection."""
    low, high = np.zeros_like(rows), counts[rows] - 1
    while (low < high).any():
        middle = (low + high) // 2
        is_above = cumulative[rows, middle] > uniform
        low, high = np.where(is_above, low, middle + 1), np.where(is_above, middle, high)
    return low
