"""Decodes the clips of a batch side by side: to pixels for the CPU's renderer, or to planes for the GPU's."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.counters import timed
from raydali.cpu import regions
from raydali.cpu.threads import for_each_row
from raydali.cpu.video.colour import conversions, convert
from raydali.cpu.video.decoder import Planes, decode
from raydali.fusion.video import BLANK, BadVideoError, Clip, EncodedFrames


def for_each_frame(frames: EncodedFrames, needed: Ints, use: Callable[[int, HostArray], None]) -> None:
    """Calls `use` with each row and its flat pixels, of which only the rectangle `needed` is set.

    A thread holds the pixels of one frame at a time, and they are valid only during the call.
    """
    whole = regions.packed(frames.shapes)
    whole[:, 0] = 0
    table = conversions(frames, needed, regions.cut(whole, needed[:, :2], needed[:, 2:]))

    def work(clip: Clip, rows: range) -> None:
        pixels = np.empty(frames.shapes[rows.start].prod(), np.uint8)
        for same, planes in _decoded(frames, clip, rows):
            for row in same:
                convert(*planes, table[row : row + 1], pixels)
                use(row, pixels)
        if blanks := [row for row in rows if frames.numbers[row] == BLANK]:
            pixels.reshape(-1, 3)[:] = frames.fill
            for row in blanks:
                use(row, pixels)

    _for_each_clip(frames, work)


def with_planes(frames: EncodedFrames, allocate: Callable[[int], HostArray]) -> EncodedFrames:
    """The frames, decoded into one buffer. Rows that show the same frame share its planes."""
    starts, size = np.empty(len(frames.numbers), np.int64), 0
    for clip, rows in frames.by_clip():
        numbers = frames.numbers[rows.start : rows.stop]
        distinct, frame_bytes = np.unique(numbers[numbers != BLANK]), clip.video.picture.nbytes
        starts[rows.start : rows.stop] = size + distinct.searchsorted(numbers) * frame_bytes
        size += len(distinct) * frame_bytes
    buffer = allocate(size)

    def work(clip: Clip, rows: range) -> None:
        picture = clip.video.picture
        for same, planes in _decoded(frames, clip, rows):
            room = buffer[starts[same[0]] :][: picture.nbytes].view(picture.dtype)
            for plane, (height, width) in zip(planes, picture.plane_shapes, strict=True):
                room[: height * width].reshape(height, width)[:] = plane[:, :width]
                room = room[height * width :]

    with timed("video"):
        _for_each_clip(frames, work)
    return replace(frames, planes=buffer, plane_starts=starts)


def _decoded(frames: EncodedFrames, clip: Clip, rows: range) -> Iterator[tuple[list[int], Planes]]:
    """Each frame's planes, with the rows that show it."""
    showing = defaultdict(list)
    for row, number in zip(rows, frames.numbers[rows.start : rows.stop].tolist(), strict=True):
        if number != BLANK:
            showing[number].append(row)
    return ((showing[number], planes) for number, planes in decode(clip, np.array([*showing], np.int64)))


def _for_each_clip(frames: EncodedFrames, work: Callable[[Clip, range], None]) -> None:
    # The longest go first, so that no core is left with one at the end.
    clips = sorted(frames.by_clip(), key=lambda it: -sum(len(run.data) for run in it[0].runs))
    bad: dict[int, str] = {}

    def attempt(number: int) -> None:
        clip, rows = clips[number]
        try:
            work(clip, rows)
        except BadVideoError as error:
            bad[rows.start] = str(error)

    for_each_row(attempt, range(len(clips)))
    frames.fail(bad)
