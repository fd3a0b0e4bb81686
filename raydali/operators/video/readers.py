"""The readers of video files, which read only the packets that a clip needs."""

import math
import os
from collections.abc import Mapping
from dataclasses import KW_ONLY, replace
from typing import Any, ClassVar, Literal

import numpy as np

from raydali.batch import Batch, HostArray
from raydali.counters import timed
from raydali.cpu.video.library import pyav
from raydali.errors import ArgumentError
from raydali.fusion.clips import Clips
from raydali.fusion.plan import Finish
from raydali.fusion.video import BLANK
from raydali.graph.enums import DALIDataType
from raydali.operators.base import Path
from raydali.operators.context import Context
from raydali.operators.readers.file import File
from raydali.operators.video.base import SampledClipOp
from raydali.printable import log
from raydali.sources.files.media import Media
from raydali.sources.files.whole import Listing
from raydali.sources.video.lists import read_video_list
from raydali.sources.video.sampling import PadMode, Rounding, Tiling, Trimming
from raydali.sources.video.source import Cutting, VideoSource


class VideoReader(SampledClipOp, File):
    """A reader of clips.

    Args:
        device: "gpu" gives the outputs on the GPU.
        files: The videos to read, in order. It is also called `filenames`.
        file_list: A text or CSV file with a path, a label, and perhaps a start and an end on each line, in
            seconds or as in 1:30.5. Negative ones count from the video's end, and an end of 0 is that.
        labels: One label a video, or [] to number them. Without it, `files` have no output for labels.
        file_filters: Patterns that the names of files under `file_root` must match. By default all videos.
        step: The frames from one clip's start to the next's. By default each clip continues the one before.
        random_start: Makes each video one sample, whose clip starts at a random frame in every epoch. No
            video is then opened before it is read, which also holds under `uniform_sample`.
        pad_mode: How clips that pass a video's end are padded, as in `fn.decoders.video`. By default they
            are left out, or under `random_start` padded with the last frame.
        enable_frame_num: Adds an int32 output: each clip's first frame ("scalar" or True), or all its frames
            ("sequence"), of which the blank ones are -1.
        enable_timestamps: Adds a float64 output: each frame's seconds since the video's first, or -1.
    """

    _: KW_ONLY
    device: Literal["cpu", "gpu", "mixed"] | None = None  # type: ignore[assignment]
    step: int = -1
    random_start: bool = False
    pad_mode: PadMode | None = None
    enable_frame_num: bool | Literal["none", "scalar", "sequence"] = False
    enable_timestamps: bool = False

    argument_aliases: ClassVar[Mapping[str, str]] = {"filenames": "files"}
    media = Media.VIDEOS

    def trimming(self) -> Trimming:
        raise TypeError(f"{type(self).__name__} declares arguments only.")

    def tiling(self) -> Tiling:
        raise TypeError(f"{type(self).__name__} declares arguments only.")

    @classmethod
    def create(cls, *inputs: Any, **arguments: Any) -> Any:
        """Takes DALI's spellings of no value, and of one file."""
        for name in {"file_root", "file_list", "filenames"} & arguments.keys():
            if isinstance(arguments[name], str | list | tuple) and not arguments[name]:
                del arguments[name]
        if isinstance(arguments.get("filenames"), str | os.PathLike):
            arguments["filenames"] = [arguments["filenames"]]
        return super().create(*inputs, **arguments)

    def check(self) -> None:
        self._numbers_videos = isinstance(self.labels, list | tuple) and not self.labels
        self.labels = [self.labels] if isinstance(self.labels, int) else self.labels
        self.labels = None if self._numbers_videos else self.labels
        super().check()
        if self.random_start and (self.uniform_sample or self.step > 0):
            raise ArgumentError("`random_start` excludes `uniform_sample` and `step`. Pass only one.")
        if self.uniform_sample and self.step > 0:
            log.warning("%s: `step` has no effect under `uniform_sample`.", self)

    @property
    def has_labels(self) -> bool:
        return self.listed is None or self.labels is not None or self._numbers_videos

    @property
    def output_count(self) -> int:
        return 1 + self.has_labels + (self.enable_frame_num not in (False, "none")) + self.enable_timestamps

    def open(self) -> VideoSource:  # type: ignore[override]
        pyav()
        self._bounds: HostArray | None = None
        videos = super().open()
        bounds, self._bounds = self._bounds, None  # The graph goes to every actor.
        sampling = self.sampling(self.pad_mode or ("edge" if self.random_start else "none"))
        tiling = None if self.random_start or self.uniform_sample else self.tiling()
        return VideoSource(videos, bounds, Cutting(sampling, self.trimming(), tiling))

    def read_list(self, path: Path, **labelling: Any) -> Listing:
        root, in_frames = None if self.file_root is None else self.root(), self.trimming().in_frames
        listing, self._bounds = read_video_list(
            os.fspath(path), root, self.encoding, in_frames=in_frames, **labelling
        )
        return listing

    def as_dataset(self) -> None:
        return None

    def run(self, context: Context) -> tuple[Any, ...]:
        source, indices = context.sources[self], self.indices(context)
        assert isinstance(source, VideoSource)
        with timed("read"):
            clips = source.clips(indices, context.draws(self.seed).uniform(1)[:, 0])
        outputs: list[Clips | Batch] = [self.finished(self.planned(context, clips))]
        if self.has_labels:
            outputs += source.read(indices, context.allocate)
        if self.enable_frame_num not in (False, "none"):
            count = None if self.enable_frame_num == "sequence" else 1
            outputs.append(Batch.from_samples([clip.numbers[:count].astype(np.int32) for clip in clips]))
        if self.enable_timestamps:
            times = [np.where(it.numbers == BLANK, -1, it.video.times[it.numbers]) for it in clips]
            outputs.append(Batch.from_samples(times))
        return tuple(outputs)

    def finished(self, clips: Clips) -> Clips:
        return clips


class Video(VideoReader, name="readers.video"):
    """Cuts videos into clips. Returns their upright frames in FHWC order, the labels, and what is enabled.

    Args:
        pad_sequences: The same as pad_mode="constant". Under either, a clip starts at every `step`.
        dtype: `UINT8` or `FLOAT`.
        normalized: Makes white 1 in `FLOAT`, where it is otherwise 255.
        channels: Must be 3.
        file_list_frame_num: Whether the list's start and end are frame numbers.
        file_list_include_preceding_frame: Widens the list's times to whole frames, instead of narrowing them.
    """

    _: KW_ONLY
    pad_sequences: bool = False
    dtype: DALIDataType = DALIDataType.UINT8
    normalized: bool = False
    channels: Literal[3] = 3
    file_list_frame_num: bool = False
    file_list_include_preceding_frame: bool = False

    tuning_hints = frozenset({"additional_decode_surfaces", "skip_vfr_check"})

    def check(self) -> None:
        super().check()
        if self.pad_sequences and self.pad_mode not in (None, "constant"):
            raise ArgumentError("`pad_sequences` and `pad_mode` exclude each other. Pass only one.")
        self.pad_mode = "constant" if self.pad_sequences else self.pad_mode
        if self.dtype not in (DALIDataType.UINT8, DALIDataType.FLOAT):
            raise ArgumentError(
                "`dtype` must be types.UINT8 or types.FLOAT. Convert afterwards with fn.cast."
            )
        if self.normalized and self.dtype is not DALIDataType.FLOAT:
            raise ArgumentError("`normalized` needs dtype=types.FLOAT.")

    def trimming(self) -> Trimming:
        widens = self.file_list_include_preceding_frame and not self.file_list_frame_num
        return Trimming(
            self.file_list_frame_num, "start_down_end_up" if widens else "start_up_end_down", False
        )

    def tiling(self) -> Tiling:
        return Tiling(
            self.step if self.step > 0 else None, False, 0 if self.pad_mode in (None, "none") else math.inf
        )

    def finished(self, clips: Clips) -> Clips:
        if self.dtype is DALIDataType.UINT8:
            return clips
        scale = np.full((1, 1), 1 / 255 if self.normalized else 1, np.float32)
        finish = Finish(scale, np.zeros_like(scale), self.dtype.numpy)
        return replace(clips, frames=replace(clips.frames, finish=finish))


class ExperimentalVideo(VideoReader, name="experimental.readers.video"):
    """Like `fn.readers.video`, with DALI's other set of arguments and its way of counting clips.

    A clip is whole if `sequence_length * stride` frames are left, and a `pad_mode` adds one more a video.

    Args:
        file_list_format: Whether the list's start and end are seconds or frame numbers.
        file_list_rounding: Which way those that fall inside a frame go.
        file_list_include_end: Takes the frame at the end too.
    """

    _: KW_ONLY
    file_list_format: Literal["timestamps", "frames"] = "timestamps"
    file_list_rounding: Rounding = "start_down_end_up"
    file_list_include_end: bool = False

    def trimming(self) -> Trimming:
        return Trimming(
            self.file_list_format == "frames", self.file_list_rounding, self.file_list_include_end
        )

    def tiling(self) -> Tiling:
        return Tiling(self.step if self.step > 0 else None, True, int(self.pad_mode not in (None, "none")))
