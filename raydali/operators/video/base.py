"""What the operators that give clips share."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, replace
from typing import Literal

import numpy as np

from raydali.cuda.video.planes import with_planes
from raydali.errors import ArgumentError, BadRowsError
from raydali.fusion.clips import Clips, by_clip
from raydali.fusion.plan import ImagePlan
from raydali.fusion.video import Clip, EncodedFrames
from raydali.graph.enums import DALIImageType
from raydali.operators.base import Op
from raydali.operators.context import Context
from raydali.printable import log
from raydali.sources.video.sampling import PadMode, Sampling

MAX_FRAMES = 1 << 24


class ClipOp(Op):
    """An operator whose first output is a plan over clips.

    Args:
        image_type: `RGB`, or `YCbCr` as for images.
        fill_value: The level, or each channel's, of the frames that pad_mode="constant" adds.
        decoder: For clips on the GPU, "auto" shares them between NVDEC and the cores, and "cpu" leaves NVDEC
            unused.
    """

    _: KW_ONLY
    image_type: DALIImageType = DALIImageType.RGB
    fill_value: int | Sequence[int] = 0
    decoder: Literal["auto", "cpu"] = "auto"

    def check(self) -> None:
        super().check()
        if self.image_type not in (DALIImageType.RGB, DALIImageType.YCbCr):
            raise ArgumentError("`image_type` must be types.RGB or types.YCbCr.")
        self.require_length("fill_value", 1, 3)
        self.require_within("fill_value", 0, 255)

    @property
    def decodes(self) -> bool:
        return True

    def prepare(self, context: Context) -> None:
        clips = context.values[self][0]
        if isinstance(clips, Clips) and clips.on_gpu and isinstance(clips.frames.source, EncodedFrames):
            engines = context.video_engines if self.decoder == "auto" else None
            try:
                source = with_planes(clips.frames.source, context.allocate, engines)
            except BadRowsError as error:
                raise by_clip(error, clips.lengths) from None
            context.values[self][0] = replace(clips, frames=replace(clips.frames, source=source))

    def planned(self, context: Context, clips: Sequence[Clip]) -> Clips:
        lengths = np.array([len(clip.numbers) for clip in clips], np.int64)
        owners = np.arange(len(clips)).repeat(lengths)
        frames = EncodedFrames(
            tuple(clips),
            owners,
            np.concatenate([clip.numbers for clip in clips]),
            np.array([clip.video.picture.upright_shape for clip in clips], np.int64)[owners],
            self.image_type is DALIImageType.YCbCr,
            tuple(np.resize(self.fill_value, 3).tolist()),
            context.request.positions[owners],
            context.verdicts,
        )
        return Clips(ImagePlan.of(frames, context.on_gpu), lengths)


class SampledClipOp(ClipOp):
    """An operator that gives clips of one length.

    Args:
        sequence_length: The frames in a clip.
        stride: The distance between them, in frames.
        frame_rate: In place of `stride`, takes this many frames a second: each time the one then on screen.
        uniform_sample: In place of `stride`, spreads them evenly from the first frame to the last. A
            short video repeats frames, and is never padded.
    """

    _: KW_ONLY
    sequence_length: int
    stride: int = 1
    frame_rate: float | None = None
    uniform_sample: bool = False

    def check(self) -> None:
        super().check()
        self.require_within("sequence_length", 1, MAX_FRAMES)
        self.require_within("stride", 1, MAX_FRAMES)
        self.require_within("frame_rate", 1e-4, 1e6)
        if self.frame_rate is not None and (self.stride != 1 or self.uniform_sample):
            raise ArgumentError("`frame_rate` excludes `stride` and `uniform_sample`. Pass only one.")
        if self.uniform_sample and self.stride != 1:  # DALI takes the two together.
            log.warning("%s: `stride` has no effect under `uniform_sample`.", self)

    def sampling(self, pad_mode: PadMode) -> Sampling:
        return Sampling(self.sequence_length, self.stride, self.frame_rate, self.uniform_sample, pad_mode)
