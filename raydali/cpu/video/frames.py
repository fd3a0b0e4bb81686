"""Decodes the clips of a batch side by side, to pixels for the CPU's renderer."""

from collections import defaultdict
from collections.abc import Callable, Iterator

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.counters import count
from raydali.cpu import regions
from raydali.cpu.threads import for_each_row
from raydali.cpu.video.colour import conversions, convert
from raydali.cpu.video.decoder import decode
from raydali.fusion.video import BLANK, BadVideoError, Clip, EncodedFrames


def for_each_frame(frames: EncodedFrames, needed: Ints, use: Callable[[int, HostArray], None]) -> None:
    """Calls `use` with each row and its flat pixels, of which only the rectangle `needed` is set.

    A thread holds the pixels of one frame at a time, and they are valid only during the call.
    """
    whole = regions.packed(frames.shapes)
    whole[:, 0] = 0
    table = conversions(frames, needed, regions.cut(whole, needed[:, :2], needed[:, 2:]))
    clips, bad = longest_first(frames), dict[int, str]()

    def work(at: int) -> None:
        clip, rows = clips[at]
        pixels = np.empty(frames.shapes[rows.start].prod(), np.uint8)
        try:
            for same, room in _decoded(frames, clip, rows):
                for row in same:
                    convert(*clip.video.picture.planes_in(room), table[row : row + 1], pixels)
                    use(row, pixels)
        except BadVideoError as error:
            bad[rows.start] = str(error)
        if blanks := [row for row in rows if frames.numbers[row] == BLANK]:
            pixels.reshape(-1, 3)[:] = frames.fill
            for row in blanks:
                use(row, pixels)

    for_each_row(work, range(len(clips)))
    frames.fail(bad)
    count("clips.cpu", len(clips) - len(bad))


def _decoded(frames: EncodedFrames, clip: Clip, rows: range) -> Iterator[tuple[list[int], HostArray]]:
    """Each frame's planes, with the rows that show it."""
    showing = defaultdict(list)
    for row, number in zip(rows, frames.numbers[rows.start : rows.stop].tolist(), strict=True):
        if number != BLANK:
            showing[number].append(row)
    return ((showing[number], room) for number, room in decode(clip, np.array([*showing], np.int64)))


def longest_first(frames: EncodedFrames) -> list[tuple[Clip, range]]:
    """The clips with their rows, in the order that leaves no core with a long one at the end."""
    return sorted(frames.by_clip(), key=lambda it: -sum(len(run.data) for run in it[0].runs))
