"""Which frames of a video make a clip. Saved states depend on all of it."""

import math
from dataclasses import dataclass
from typing import Literal

import numpy as np

from raydali.batch import Ints
from raydali.fusion.video import BLANK, BadVideoError, VideoIndex

PadMode = Literal["none", "constant", "edge", "repeat", "reflect_1001", "symmetric", "reflect_101", "reflect"]
Rounding = Literal["start_down_end_up", "start_up_end_down", "all_up", "all_down"]


@dataclass(frozen=True)
class Sampling:
    """How a clip's frames follow from its first.

    Attributes:
        length: How many it has.
        stride: The distance between them, in frames.
        rate: Instead, how many there are to a second.
        is_spread: Instead, whether they are evenly apart from the first frame of all to the last.
    """

    length: int
    stride: int = 1
    rate: float | None = None
    is_spread: bool = False
    pad_mode: PadMode = "none"

    def frames(self, video: VideoIndex, part: range, start: int) -> Ints:
        """The clip that starts at this frame, and keeps to this part of the video."""
        if self.is_spread:
            return np.floor(np.linspace(part.start, part.stop - 1, self.length) + 0.5).astype(np.int64)
        if self.rate is None:
            return padded(start + np.arange(self.length) * self.stride, part, self.pad_mode)
        times = video.times[start] + np.arange(self.length) / self.rate + _slack(video)
        numbers = video.times.searchsorted(times, "right") - 1  # Those that are then on the screen.
        beyond = (times - video.times[-1]).clip(0) * _mean_rate(video)
        return padded(numbers + beyond.astype(np.int64), part, self.pad_mode)

    def whole_clips(self, video: VideoIndex, part: range) -> int:
        """From how many of the part's first frames a clip needs no padding."""
        if self.rate is None:
            return max(len(part) - (self.length - 1) * self.stride, 0)
        lasts = video.times[part.start : part.stop] + (self.length - 1) / self.rate + _slack(video)
        return int(lasts.searchsorted(video.times[part.stop]))

    def random_frames(self, video: VideoIndex, part: range, draw: float) -> Ints:
        """A clip whose start `draw`, in [0, 1), picks among those that need no padding."""
        return self.frames(video, part, part.start + int(draw * self.whole_clips(video, part)))

    def reach(self, video: VideoIndex) -> int:
        """The frames from a clip's start to that of the clip which would continue it."""
        stride = self.stride if self.rate is None else _mean_rate(video) / self.rate
        return max(round(self.length * stride), 1)


@dataclass(frozen=True)
class Tiling:
    """How a video is cut into clips. DALI's two readers differ in it.

    Attributes:
        step: The frames from one clip's start to the next's, or None for clips that continue one another.
        needs_last_stride: Whether a clip is whole only with the frames that it skips after its last.
        padded: How many of the clips that are not whole are kept.
    """

    step: int | None
    needs_last_stride: bool
    padded: float

    def starts(self, sampling: Sampling, video: VideoIndex, part: range) -> range:
        starts = part[:: self.step or sampling.reach(video)]
        fitting = sampling.whole_clips(video, part) - self.needs_last_stride * (sampling.stride - 1)
        return starts[: int(min(len(range(0, fitting, starts.step)) + self.padded, len(starts)))]


@dataclass(frozen=True)
class Trimming:
    """How a list's start and end are read. They are NaN where absent, and count from the end if negative."""

    in_frames: bool
    rounding: Rounding
    includes_end: bool

    def part(self, video: VideoIndex, start: float, end: float) -> range:
        edges = np.arange(len(video) + 1) if self.in_frames else video.times
        slack, length = 0 if self.in_frames else _slack(video), float(edges[-1])
        if start >= length:
            unit = "frames" if self.in_frames else "s"
            raise BadVideoError(f"the list has it start at {start:g}, but it ends at {length:g} {unit}")

        def frame_at(place: float, rounds_up: bool) -> int:
            place = min(max(place + length if place < 0 else place, 0), length)
            above, below = edges.searchsorted(place - slack), edges.searchsorted(place + slack, "right") - 1
            return int(above if rounds_up else below)

        first = 0 if math.isnan(start) else frame_at(start, self.rounding in ("start_up_end_down", "all_up"))
        if math.isnan(end) or end == 0:
            return range(first, len(video))
        stop = frame_at(end, self.rounding in ("start_down_end_up", "all_up")) + self.includes_end
        return range(first, min(stop, len(video)))


def padded(numbers: Ints, part: range, mode: PadMode) -> Ints:
    """The frames to show for these, which may lie past the part's end."""
    if mode == "none":
        return numbers[numbers < part.stop]
    if mode == "constant":
        return np.where(numbers < part.stop, numbers, BLANK)
    if mode in ("edge", "repeat"):
        return np.minimum(numbers, part.stop - 1)
    repeats_ends = mode in ("reflect_1001", "symmetric")
    period = 2 * len(part) if repeats_ends else max(2 * len(part) - 2, 1)
    places = (numbers - part.start) % period
    return part.start + np.where(places < len(part), places, period - repeats_ends - places)


def _slack(video: VideoIndex) -> float:
    """Times this close are one. Matroska rounds them to milliseconds."""
    return min(1e-3, 0.25 / _mean_rate(video))


def _mean_rate(video: VideoIndex) -> float:
    return len(video) / float(video.times[-1])
