"""When each frame is shown, from timestamps that may be missing, repeat, or start anew."""

from typing import Any

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.cpu.video.library import pyav

NO_TIME = np.iinfo(np.int64).min
_LONGEST_GAP = 10  # Seconds. The ffmpeg program also closes longer ones, where a format's clock may jump.


def frame_times(stream: Any, frames: Ints, pts: Ints, dts: Ints) -> HostArray:
    """`VideoIndex.times`, from each packet's timestamps. Where the clock jumps, the frames just go on."""
    form, base = stream.container.format, stream.time_base
    may_jump = form.flags & pyav().format.Flags.ts_discont.value
    longest = float(_LONGEST_GAP / base) if may_jump else np.inf
    # AVI stores no time of showing, and FFmpeg's guesses are uneven.
    clocks = [clock[frames] for clock in ((dts,) if form.name == "avi" else (pts, dts))]
    candidates = [_steps(clock, frames, longest) for clock in clocks if (clock != NO_TIME).all()]
    steps = max(candidates, key=lambda steps: np.count_nonzero(steps > 0), default=np.empty(0))
    if 2 * len(forward := steps[steps > 0]) <= len(steps):
        return np.arange(len(frames) + 1) / float(stream.guessed_rate or stream.average_rate or 25)
    steps = np.nan_to_num(np.append(steps, np.nan), nan=float(np.median(forward)))
    return np.asarray(np.append(0, steps.cumsum()) * base.numerator / base.denominator)


def _steps(clock: Ints, frames: Ints, longest: float) -> HostArray:
    """The ticks from each frame to the next, or NaN where the clock jumps.

    Between the jumps it is sorted, as it may run in the order of decoding. A later packet with an earlier
    time is then a jump.
    """
    steps = np.diff(clock.astype(np.float64))
    jumps = ((steps < 0) & (np.diff(frames) > 0)) | (steps > longest)
    order = np.lexsort((clock, np.append(0, jumps.cumsum())))
    return np.where(jumps, np.nan, np.diff(clock[order].astype(np.float64)))
