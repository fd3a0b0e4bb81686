"""`fn.per_frame`, `fn.sequence_rearrange` and `fn.element_extract`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, replace

import numpy as np

from raydali.batch import Batch, Ints
from raydali.cpu.arrange import assemble
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.node import DataNode
from raydali.operators.base import IntsArgument, Op
from raydali.operators.context import Context
from raydali.operators.selection import Selection
from raydali.operators.tensors.views import samples_of


class PerFrame(Op, name="per_frame"):
    """Marks an argument as holding, along its first axis, one value for each frame of a sequence.

    Without it, one argument and one random draw serve all of a sequence's frames, as a single marked value
    does. The colour, filter, warp, resize, crop and flip operators and `fn.transforms` take such arguments.
    Resizing, cropping and flipping refuse them for volumes. A sequence must have at least one frame.

    Args:
        data: A batch with at least one axis.
        replace: Whether to rename a first axis that has another name than F, rather than refuse it.
    """

    data: DataNode
    _: KW_ONLY
    replace: bool = False

    def run(self, context: Context) -> Batch:
        batch = context.input(self.data)
        if not batch.ndim:
            raise OperatorError("It needs an axis for the frames, but the samples are scalars.")
        if batch.layout[:1] not in ("", "F") and not self.replace:
            raise OperatorError(
                f"The layout {batch.layout!r} does not start with F. Pass replace=True to rename that axis."
            )
        return replace(batch, layout="F" + (batch.layout[1:] or "*" * (batch.ndim - 1)))


class SequenceRearrange(Op, name="sequence_rearrange"):
    """Makes each sequence anew from its frames, which may be reordered, repeated or left out.

    Args:
        sequences: Samples whose first axis counts the frames.
        new_order: For each frame of the output, the number of the input's frame.
    """

    sequences: DataNode
    _: KW_ONLY
    new_order: IntsArgument

    def check(self) -> None:
        self.require_within("new_order", 0)

    def run(self, context: Context) -> Batch:
        samples = _sequences(context, self.sequences)
        if isinstance(self.new_order, DataNode):
            order = context.host(self.new_order)
        else:
            order = Batch.from_dense(context.per_sample("new_order", np.int64))
        counts = np.diff(order.offsets)
        if order.dtype.kind not in "iu" or order.ndim > 1 or not counts.all():
            raise OperatorError("`new_order` must be a list of one or more integers for each sample.")
        rows = np.arange(len(samples)).repeat(counts)
        frames = _chosen(context, samples.narrowed(rows), order.data.astype(np.int64), "new_order")
        return Batch(frames.data, np.column_stack([counts, samples.shapes[:, 1:]]), samples.layout)


class ElementExtract(Op, name="element_extract"):
    """Takes single frames out of sequences, each as an output of its own.

    Args:
        sequences: Samples whose first axis counts the frames.
        element_map: For each output, the number of its frame.
    """

    sequences: DataNode
    _: KW_ONLY
    element_map: int | Sequence[int]

    @property
    def output_count(self) -> int:
        return len(self.constant("element_map") or ())

    def check(self) -> None:
        if not self.output_count:
            raise ArgumentError("`element_map` must name at least one frame.")
        self.require_within("element_map", 0)

    def run(self, context: Context) -> tuple[Batch, ...]:
        samples = _sequences(context, self.sequences)
        return tuple(
            _chosen(context, samples, np.full(len(samples), number, np.int64), "element_map")
            for number in self.constant("element_map") or ()
        )


def _sequences(context: Context, node: DataNode) -> Selection:
    samples = samples_of(context, node)
    if not samples.batch.ndim or samples.layout[:1] not in ("", "F"):
        found = f"layout {samples.layout!r}" if samples.layout else "no axes"
        raise OperatorError(f"It takes sequences whose first axis is F, but the samples have {found}.")
    return samples


def _chosen(context: Context, samples: Selection, numbers: Ints, name: str) -> Batch:
    """One frame of each sample."""
    lengths, shapes = samples.shapes[:, 0], np.ascontiguousarray(samples.shapes[:, 1:])
    if (wrong := (numbers < 0) | (numbers >= lengths)).any():
        raise OperatorError(
            f"`{name}` names frame {numbers[wrong][0]}, but a sequence has {lengths[wrong][0]} frame(s)."
        )
    sizes = shapes.prod(axis=1)
    starts = samples.starts + numbers * sizes
    data = context.kernel(assemble)([samples.batch.data], np.zeros_like(sizes), starts, sizes, None)
    return Batch(data, shapes, samples.layout[1:])
