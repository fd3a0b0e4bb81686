"""The arguments that choose axes."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY

from raydali.errors import ArgumentError, OperatorError
from raydali.graph.node import DataNode
from raydali.operators.base import IntsArgument, Op
from raydali.operators.context import Context


class Axes(Op):
    """An operator that works along some axes.

    Args:
        axes: The axes, by number. Negative ones count from the last.
        axis_names: The axes, by their letters in the layout, in place of `axes`.
    """

    _: KW_ONLY
    axes: IntsArgument | None = None
    axis_names: str | None = None

    def check(self) -> None:
        super().check()
        self.require_at_most_one("axes", "axis_names")

    def chosen_axes(self, context: Context, rank: int, layout: str, default: Iterable[int]) -> list[int]:
        """The axes in the order given, each counted from the first."""
        if self.axis_names:
            axes = [axis_named(letter, layout) for letter in self.axis_names]
        elif isinstance(self.axes, DataNode):
            rows = context.per_sample("axes", "int64")
            if (rows != rows[0]).any():
                raise OperatorError("`axes` must be the same for every sample of a batch.")
            axes = rows[0].tolist()
        else:
            axes = list(default if (given := self.constant("axes")) is None else given)
        return distinct_axes(axes, rank)


def axis_named(letter: str, layout: str) -> int:
    if letter not in layout:
        raise OperatorError(
            f"There is no axis {letter!r} in the samples' layout, {layout!r}. "
            "Choose the axes by number, or name them with fn.reshape(layout=...)."
        )
    return layout.index(letter)


def distinct_axes(axes: Sequence[int], rank: int) -> list[int]:
    """The axes, each counted from the first."""
    for axis in axes:
        if not -rank <= axis < rank:
            raise OperatorError(f"There is no axis {axis} among {rank} axes.")
    counted = [axis % rank for axis in axes]
    if len(set(counted)) < len(counted):
        raise OperatorError(f"An axis is named twice in {list(axes)}.")
    return counted


def layout_of(layout: str, axes: Iterable[int]) -> str:
    """The letters of these axes, where the layout has any."""
    return "".join(layout[axis] for axis in axes) if layout else ""


def require_layout(layout: str, rank: int) -> None:
    if layout and len(layout) != rank:
        raise OperatorError(f"The layout {layout!r} does not suit samples with {rank} axes.")


def require_letter(axis_name: str | None) -> None:
    if axis_name is not None and len(axis_name) != 1:
        raise ArgumentError(f"`axis_name` must be one letter, but is {axis_name!r}.")


def with_axis(layout: str, rank: int, axis: int, name: str | None) -> str:
    """The layout of samples that gained an axis and now have `rank`. An unnamed axis clears it."""
    if name is None:
        return ""
    if len(layout) != rank - 1:
        raise OperatorError(
            "Naming the new axis needs samples with a layout. Set it with fn.reshape(layout=...)."
        )
    return layout[:axis] + name + layout[axis:]
