"""Sequences that are not yet computed: an image plan whose rows are their frames."""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from raydali.batch import Batch, Ints
from raydali.errors import BadRowsError
from raydali.fusion.plan import Finish, ImagePlan


@dataclass(frozen=True, eq=False)
class Clips:
    """A batch of sequences is the same buffer as the batch of their frames, so one plan serves for both.

    The plan's source knows only frames: it has each clip's position once for every frame, and reports
    failures by frame.

    Attributes:
        frames: The frames of all clips, in order. Those of one clip have one shape.
        lengths: How many frames each clip has, which is at least 1.
        layout: The frames' layout with an F before it, "CFHW", or "" for unnamed axes in FHWC order.
    """

    frames: ImagePlan
    lengths: Ints
    layout: str = "FHWC"

    @classmethod
    def of(cls, pixels: Batch) -> Clips:
        """The clips that leave pixels in FHWC order as they are."""
        return cls(ImagePlan.of(frames_of(pixels), pixels.on_gpu), pixels.shapes[:, 0])

    def __len__(self) -> int:
        return len(self.lengths)

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.frames.dtype

    @property
    def on_gpu(self) -> bool:
        return self.frames.on_gpu

    @cached_property
    def starts(self) -> Ints:
        """Each clip's first row in `frames`, followed by the number of all frames."""
        return np.concatenate([[0], self.lengths.cumsum()])

    @cached_property
    def shapes(self) -> Ints:
        shapes = np.column_stack([self.lengths, self.frames.shapes[self.starts[:-1]]])
        return shapes.take([1, 0, 2, 3], axis=1) if self.layout == "CFHW" else shapes

    def part(self, rows: range) -> Clips:
        """Consecutive clips."""
        frames = self.frames.part(range(self.starts[rows.start], self.starts[rows.stop]))
        return Clips(frames, self.lengths[rows.start : rows.stop], self.layout)

    def in_layout(self, layout: str) -> Clips:
        """The same pixels in FHWC, FCHW or CFHW order."""
        return Clips(replace(self.frames, layout=layout.replace("F", "")), self.lengths, layout)

    def finished(self, finish: Finish, layout: str) -> Clips | None:
        """As `ImagePlan.finished`, so `finish` has one row a frame, or one for all."""
        frames = self.frames.finished(finish, layout.replace("F", "").strip("*"))
        return None if frames is None else Clips(frames, self.lengths, layout)

    def without_finish(self) -> Clips | None:
        frames = self.frames.without_finish()
        return None if frames is None else Clips(frames, self.lengths)

    @property
    def finish(self) -> Finish | None:
        return self.frames.finish


def with_finish(pixels: Batch, finish: Finish, layout: str) -> ImagePlan | Clips:
    """Completes the images or clips that `without_finish` gave, once they are rendered."""
    bare = Clips.of(pixels) if pixels.ndim == 4 else ImagePlan.of(pixels, pixels.on_gpu)
    whole = bare.finished(finish, layout)
    assert whole is not None, "A new plan takes any step."
    return whole


def frames_of(sequences: Batch) -> Batch:
    """A view in which each entry of a sample's first axis is a sample."""
    shapes = sequences.shapes[:, 1:].repeat(sequences.shapes[:, 0], axis=0)
    return Batch(sequences.data, shapes, sequences.layout[1:])


def by_clip(error: BadRowsError, lengths: Ints) -> BadRowsError:
    """Lays the failures of frames to their clips. A clip's first is its reason."""
    ends = lengths.cumsum()
    failures = sorted(error.reasons.items(), reverse=True)
    reasons = {int(ends.searchsorted(frame, side="right")): why for frame, why in failures}
    return BadRowsError(dict(sorted(reasons.items())))
