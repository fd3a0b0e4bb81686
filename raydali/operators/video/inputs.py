"""`fn.experimental.inputs.video`."""

from dataclasses import KW_ONLY
from typing import Any, Literal, NamedTuple

import numpy as np

from raydali.errors import ArgumentError, BadRowsError
from raydali.fusion.video import BadVideoError, VideoIndex
from raydali.graph.node import DataNode
from raydali.operators.base import Op
from raydali.operators.context import Context
from raydali.operators.external import ExternalSource
from raydali.operators.foreign import batch_of
from raydali.operators.video.base import MAX_FRAMES, ClipOp
from raydali.order.schedule import Turn
from raydali.sources.video.files import VideoFile
from raydali.sources.video.sampling import padded


class _Cut(Op):
    """An operator that cuts whole videos into sequences.

    Args:
        sequence_length: The frames in a sequence.
        last_sequence_policy: Whether a video's last sequence may be short, or is padded with black frames.
    """

    _: KW_ONLY
    sequence_length: int
    last_sequence_policy: Literal["partial", "pad"] = "partial"


class VideoInput(_Cut, name="experimental.inputs.video"):
    """Gives the frames of videos that are fed by `name`, one file at a time, as consecutive FHWC sequences.

    Each run decodes only its own batch. A batch holds one video, whose last batch may be short.

    Args:
        blocking: Waits until another thread feeds a video, rather than raising.
    """

    _: KW_ONLY
    blocking: bool = False

    tuning_hints = frozenset({"affine", "no_copy"})

    def check(self) -> None:
        self.require_within("sequence_length", 1, MAX_FRAMES)


def fed_clips(declared: VideoInput) -> DataNode:
    """The engine feeds only external sources, and most of their arguments mean nothing for videos."""
    names = ("name", "sequence_length", "last_sequence_policy", "blocking")
    arguments = {name: getattr(declared, name) for name in names}
    return DataNode(_FedVideos.create(device="gpu" if declared.on_gpu else "cpu", **arguments))


class _Sequences(NamedTuple):
    file: VideoFile
    video: VideoIndex
    starts: range


class _FedVideos(_Cut, ClipOp, ExternalSource, name="_video_input"):  # type: ignore[misc, unused-ignore]
    """An external source that queues each video's sequences, and gives a batch of them a step."""

    def feed(self, data: Any, layout: str | None = None, turn: Turn | None = None) -> None:
        files = batch_of(data)
        if turn is not None or len(files) != 1 or files.on_gpu or files.dtype != np.uint8:
            raise ArgumentError(f"{self}: call feed_input with a list of one file's bytes, on the host.")
        try:
            video = (file := VideoFile.holding(files.data)).index()
        except BadVideoError as error:
            raise ArgumentError(f"{self} cannot read what it was fed: {error}.") from None
        self._queue(_Sequences(file, video, range(0, len(video), self.sequence_length)))

    def run(self, context: Context) -> Any:
        file, video, starts = self._batch_of(self._turn(context), context.batch_size)
        self._agree_on_rows(context, {len(starts)})
        clips = []
        for row, start in enumerate(starts):
            numbers = np.arange(start, start + self.sequence_length)
            numbers = padded(
                numbers, range(len(video)), "constant" if self.last_sequence_policy == "pad" else "none"
            )
            try:
                clips.append(file.clip(video, numbers))
            except BadVideoError as error:
                raise BadRowsError({row: str(error)}) from None
        return self.planned(context, clips)

    def _batch_of(self, turn: Turn, rows: int) -> _Sequences:
        is_new = turn not in self._progress.by_turn
        waiting: _Sequences = self._next_fed(turn)
        if is_new and len(waiting.starts) > rows:
            self._progress.fed.appendleft(waiting._replace(starts=waiting.starts[rows:]))
        return waiting._replace(starts=waiting.starts[:rows])
