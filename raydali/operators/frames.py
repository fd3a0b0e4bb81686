"""Lets an operator that knows only images take sequences, by running it on the batch of their frames.

It then sees a context with one row a frame. Each frame has its clip's position, and so its random numbers,
and its clip's arguments, except those that `fn.per_frame` has marked.
"""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field, fields, replace
from typing import Any, TypeAlias, TypeVar

import numpy as np

from raydali.batch import Batch, Ints, strides_of
from raydali.cpu.copy import gather
from raydali.errors import BadRowsError, OperatorError
from raydali.fusion.clips import Clips, by_clip, frames_of
from raydali.fusion.plan import ImagePlan
from raydali.graph.node import DataNode
from raydali.graph.operator import Operator
from raydali.operators.context import Context
from raydali.operators.selection import Selection
from raydali.operators.values import Value, realise

OperatorT = TypeVar("OperatorT", bound=Operator[Any])
Run: TypeAlias = Callable[[OperatorT, Context], Value]


@dataclass(eq=False)
class FrameContext(Context):
    """The context whose rows are frames.

    Attributes:
        lengths: How many of them each clip has.
    """

    lengths: Ints = field(kw_only=True)


def frame_by_frame(run: Run[OperatorT]) -> Run[OperatorT]:
    """Decorates the `run` of an operator whose first input is images, so that it takes sequences too."""

    @functools.wraps(run)
    def run_on_either(operator: OperatorT, context: Context) -> Value:
        images = next(operator.nodes())
        if is_sequence(context.peek(images)):
            return run_on_frames(run, operator, context, images)
        refuse_frame_arguments(context)
        return run(operator, context)

    return run_on_either


def with_frame_arguments(run: Run[OperatorT]) -> Run[OperatorT]:
    """Decorates a `run` that takes whole sequences already, so that its arguments can vary by frame."""
    run_by_frame = frame_by_frame(run)

    @functools.wraps(run)
    def run_on_either(operator: OperatorT, context: Context) -> Value:
        return (run_by_frame if _frame_arguments(context) else run)(operator, context)

    return run_on_either


def following_frame_arguments(run: Run[OperatorT]) -> Run[OperatorT]:
    """Decorates the `run` of an operator that gives a result for each frame where an argument has frames."""

    @functools.wraps(run)
    def run_on_either(operator: OperatorT, context: Context) -> Value:
        nodes = [node for _, node in operator.named_nodes if _has_frames(context, node)]
        if not nodes:
            return run(operator, context)
        # The others may have one value for all frames.
        longest = max(nodes, key=lambda node: int(context.peek(node).shapes[:, 0].sum()))
        return run_on_frames(run, operator, context, longest)

    return run_on_either


def refuse_frame_arguments(context: Context) -> None:
    """Their values for each frame would otherwise be taken for those of each axis, channel or region."""
    for name, node in _frame_arguments(context):
        if (context.peek(node).shapes[:, 0] != 1).any():
            layout = context.peek(next(context.operator.nodes())).layout
            raise OperatorError(
                f"`{name}` has values for each frame, which this operator cannot apply to samples with "
                f"layout {layout!r}. Give one value a sample, without fn.per_frame."
            )


def is_sequence(value: Value) -> bool:
    """As in DALI, four axes without names are taken for FHWC."""
    if isinstance(value, ImagePlan):
        return False
    layout = value.layout
    return layout.startswith(("F", "CF")) if layout else value.shapes.shape[1] == 4


def run_on_frames(run: Run[OperatorT], operator: OperatorT, context: Context, node: DataNode) -> Value:
    """What `run` makes of the frames of the node's sequences, as sequences again."""
    value = context.peek(node)
    layout = value.layout
    lengths = value.shapes[:, max(layout.find("F"), 0)]
    if not lengths.all():
        raise OperatorError("A sequence has no frames.")
    clips = np.arange(len(lengths)).repeat(lengths)
    settings = {it.name: getattr(context, it.name) for it in fields(Context) if it.init}
    settings |= {"request": context.request.select(clips), "values": {}, "outer": None}
    inner = FrameContext(**settings, lengths=lengths)
    inner.operator = operator
    named = operator.named_nodes
    own_name = next(name for name, other in named if other is node)
    for name, other in named:
        values = inner.values.setdefault(other.source, [value] * other.source.output_count)
        if (other.source, other.index) == (node.source, node.index):
            values[other.index] = _frames(context, node)
        elif is_sequence(context.peek(other)) if name == own_name else _has_frames(context, other):
            values[other.index] = _spread(context, name, other, lengths)
        else:
            values[other.index] = context.samples(other).narrowed(clips)
    try:
        frames = run(operator, inner)
        return _sequences(inner, frames if isinstance(frames, ImagePlan) else realise(frames), layout)
    except BadRowsError as error:
        context.failed = inner.failed
        raise by_clip(error, lengths) from None


def _has_frames(context: Context, node: DataNode) -> bool:
    return context.peek(node).layout.startswith("F")


def _frame_arguments(context: Context) -> list[tuple[str, DataNode]]:
    """What the running operator has by frame, beside its first input."""
    return [(name, node) for name, node in context.operator.named_nodes[1:] if _has_frames(context, node)]


def _frames(context: Context, node: DataNode) -> Batch | ImagePlan:
    value = context.peek(node)
    return value.frames if isinstance(value, Clips) else _frames_of(_frames_first(context, node))


def _frames_first(context: Context, node: DataNode) -> Batch:
    if context.peek(node).layout.startswith("CF"):
        return _swapped(context, context.input(node))
    return context.batch(node)


def _frames_of(sequences: Batch) -> Batch:
    frames = frames_of(sequences)
    return frames if frames.layout.strip("*") else replace(frames, layout="")


def _spread(context: Context, name: str, node: DataNode, lengths: Ints) -> Selection:
    """An argument or a further input that has frames, with one sample a frame."""
    batch = _frames_first(context, node)
    counts = batch.shapes[:, 0]
    if (wrong := (counts != lengths) & (counts != 1)).any():
        raise OperatorError(
            f"`{name}` has values for {counts[wrong][0]} frames, but its sequence has {lengths[wrong][0]}. "
            "It needs one for each frame, or one for all."
        )
    rows = np.arange(counts.sum()).repeat((lengths // counts).repeat(counts))
    return Selection(_frames_of(batch), rows, batch.on_gpu)


def _sequences(context: FrameContext, frames: Batch | ImagePlan, old_layout: str) -> Value:
    lengths = context.lengths
    shapes = frames.shapes[lengths.cumsum() - lengths]
    if (wrong := (shapes.repeat(lengths, axis=0) != frames.shapes).any(axis=1)).any():
        first, other = shapes.repeat(lengths, axis=0)[wrong][0], frames.shapes[wrong][0]
        raise OperatorError(
            f"The frames of a sequence must keep one shape, but would have {tuple(first.tolist())} and "
            f"{tuple(other.tolist())}. An argument that sets the size cannot vary by frame."
        )
    layout = "F" + (frames.layout or "*" * shapes.shape[1]) if frames.layout or old_layout else ""
    has_channels_first = old_layout.startswith("CF") and frames.layout.startswith("C")
    if isinstance(frames, ImagePlan):
        return Clips(frames, lengths, "CFHW" if has_channels_first else layout)
    sequences = Batch(frames.data, np.column_stack([lengths, shapes]), layout)
    return _swapped(context, sequences) if has_channels_first else sequences


def _swapped(context: Context, batch: Batch) -> Batch:
    """With its first two axes exchanged."""
    order = [1, 0, *range(2, batch.ndim)]
    shapes, strides = batch.shapes.take(order, axis=1), strides_of(batch.shapes)[:, order]
    data = context.kernel(gather)(batch.data, batch.offsets[:-1], strides, shapes)
    return Batch(data, shapes, batch.layout[1::-1] + batch.layout[2:])
