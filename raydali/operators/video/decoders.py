"""`fn.decoders.video` and `fn.decoders.video_random_clip`."""

from collections.abc import Callable
from dataclasses import KW_ONLY

import numpy as np

from raydali.batch import Ints
from raydali.counters import timed
from raydali.cpu.threads import for_each_row
from raydali.errors import ArgumentError, BadRowsError, OperatorError
from raydali.fusion.clips import Clips
from raydali.fusion.video import BadVideoError, Clip, VideoIndex
from raydali.graph.node import DataNode
from raydali.operators.base import IntArgument, IntsArgument, RandomOp
from raydali.operators.context import Context
from raydali.operators.decoders import encoded_files, require_on_host
from raydali.operators.video.base import MAX_FRAMES, ClipOp, SampledClipOp
from raydali.sources.files.media import Media
from raydali.sources.video.files import VideoFile
from raydali.sources.video.sampling import PadMode, padded


class _VideoDecoder(ClipOp):
    """An operator that takes clips from videos in memory.

    Args:
        encoded: The files' bytes, on the host.
        device: "mixed" or "gpu" gives the clips on the GPU.
    """

    encoded: DataNode

    takes = Media.VIDEOS
    tuning_hints = frozenset({"affine", "build_index"})

    def check(self) -> None:
        super().check()
        require_on_host(self.encoded)

    def opened(self, context: Context, choose: Callable[[int, VideoIndex], Ints]) -> Clips:
        """The clips of the frames that `choose` names for each row and its video."""
        files, clips = encoded_files(context, self.encoded), dict[int, Clip]()

        def work(row: int) -> None:
            try:
                video = (file := VideoFile.holding(files.sample(row))).index()
                clips[row] = file.clip(video, choose(row, video))
            except BadVideoError as error:
                raise BadRowsError({row: str(error)}) from None

        with timed("parse"):
            for_each_row(work, range(len(files)))
        return self.planned(context, [clips[row] for row in range(len(files))])


class Video(_VideoDecoder, name="decoders.video"):
    """Decodes videos to upright frames in FHWC order: all of them, a range, or those that are listed.

    Args:
        frames: The numbers of the frames, in any order and with repeats.
        start_frame: The first frame. A video that ends before it is a bad sample.
        end_frame: The frame before which the clip ends.
        sequence_length: In place of `end_frame`, how many frames it has.
        stride: The distance between them.
        pad_mode: What stands for frames past the video's end: nothing ("none"), `fill_value` ("constant"),
            its last frame ("edge"), or the video backwards, from its last frame ("reflect_1001") or from the
            one before ("reflect_101").
    """

    _: KW_ONLY
    frames: IntsArgument | None = None
    start_frame: IntArgument | None = None
    end_frame: IntArgument | None = None
    sequence_length: IntArgument | None = None
    stride: IntArgument | None = None
    pad_mode: PadMode = "constant"

    def check(self) -> None:
        super().check()
        for name, least in _LEAST.items():
            self.require_at_most_one("frames", name)
            self.require_within(name, least, MAX_FRAMES)
        self.require_at_most_one("end_frame", "sequence_length")
        self.require_within("frames", 0)
        if self.constant("frames") == ():
            raise ArgumentError("`frames` is empty.")

    def run(self, context: Context) -> Clips:
        return self.opened(context, self._ranges(context) if self.frames is None else self._listed(context))

    def _listed(self, context: Context) -> Callable[[int, VideoIndex], Ints]:
        if isinstance(self.frames, DataNode):
            lists = [sample.ravel().astype(np.int64) for sample in context.host(self.frames).samples()]
        else:
            lists = list(context.per_sample("frames", np.int64))
        if not all(len(numbers) and numbers.min() >= 0 for numbers in lists):
            raise OperatorError("`frames` needs at least one number for each sample, and none below 0.")

        def choose(row: int, video: VideoIndex) -> Ints:
            if self.pad_mode == "none":
                _require_frame(video, int(lists[row].max()))
            return padded(lists[row], range(len(video)), self.pad_mode)

        return choose

    def _ranges(self, context: Context) -> Callable[[int, VideoIndex], Ints]:
        starts, ends, lengths, strides = (self._counts(context, name) for name in _LEAST)
        if self.sequence_length is not None:
            ends = starts + lengths * strides
        elif self.end_frame is not None and (ends <= starts).any():
            raise OperatorError("`end_frame` must lie after `start_frame`.")
        has_end = bool(self.given("end_frame", "sequence_length"))

        def choose(row: int, video: VideoIndex) -> Ints:
            _require_frame(video, int(starts[row]))
            numbers = np.arange(starts[row], ends[row] if has_end else len(video), strides[row])
            return padded(numbers, range(len(video)), self.pad_mode)

        return choose

    def _counts(self, context: Context, name: str) -> Ints:
        if self.given(name):
            context.scalars_within(name, _LEAST[name], MAX_FRAMES)
        return context.scalars(name, np.int64, _LEAST[name])


class VideoRandomClip(RandomOp, SampledClipOp, _VideoDecoder, name="decoders.video_random_clip"):
    """Decodes a clip from a random place in each video, to upright frames in FHWC order.

    Args:
        pad_mode: How a video that is too short is padded, as in `fn.decoders.video`.
    """

    sequence_length: int
    stride: int = 1
    _: KW_ONLY
    pad_mode: PadMode = "edge"

    def run(self, context: Context) -> Clips:
        sampling, draws = self.sampling(self.pad_mode), context.draws(self.seed).uniform(1)[:, 0]
        return self.opened(
            context, lambda row, video: sampling.random_frames(video, range(len(video)), draws[row])
        )


_LEAST = {"start_frame": 0, "end_frame": 1, "sequence_length": 1, "stride": 1}


def _require_frame(video: VideoIndex, number: int) -> None:
    if number >= len(video):
        raise BadVideoError(f"it has {len(video):,} frames, and so no frame {number:,}")
