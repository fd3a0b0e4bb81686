"""Decodes clips that are bound for the GPU into pinned memory, on its video engines and on the cores.

Both give the same values, so a clip goes to whichever is free. They do not notice quite the same damage, so
a clip is bad only if both refuse it, and never by who came first. This needs no GPU.
"""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import Future
from dataclasses import replace
from typing import Protocol

import numpy as np

from raydali.batch import HostArray
from raydali.counters import count, timed
from raydali.cpu.threads import for_each_row
from raydali.cpu.video.decoder import decode
from raydali.cpu.video.frames import longest_first
from raydali.fusion.video import BLANK, BadVideoError, Clip, DecodedFrames, EncodedFrames, VideoIndex


class Engines(Protocol):
    """Hardware that decodes video."""

    def takes(self, video: VideoIndex) -> bool: ...

    def submit(self, clip: Clip, buffer: HostArray, starts: Mapping[int, int]) -> Future[bool]:
        """Tells whether it has decoded each of these frames to its start, with the chroma interleaved."""

    @property
    def has_backlog(self) -> bool:
        """Whether a new clip would wait longer than it takes. A core is slower, so it helps only then."""


def with_planes(
    frames: EncodedFrames, allocate: Callable[[int], HostArray], engines: Engines | None = None
) -> EncodedFrames:
    """The frames, decoded into one buffer. Rows that show the same frame share its planes."""
    starts, size = np.empty(len(frames.numbers), np.int64), 0
    for clip, rows in frames.by_clip():
        numbers = frames.numbers[rows.start : rows.stop]
        distinct, frame_bytes = np.unique(numbers[numbers != BLANK]), clip.video.picture.nbytes
        starts[rows.start : rows.stop] = size + distinct.searchsorted(numbers) * frame_bytes
        size += len(distinct) * frame_bytes
    decoded = DecodedFrames(allocate(size), starts, np.zeros(len(starts), np.bool_))
    with timed("video"):
        frames.fail(_share_out(frames, decoded, engines))
    without_packets = tuple(clip._replace(runs=[]) for clip in frames.clips)
    return replace(frames, clips=without_packets, decoded=decoded)


def _share_out(frames: EncodedFrames, decoded: DecodedFrames, engines: Engines | None) -> dict[int, str]:
    """The engines take clips from the long end, and the cores from the short one. Returns the bad rows."""
    clips, reasons = longest_first(frames), dict[int, str]()
    work = [(clip, decoded.data, _starts(frames, decoded, rows)) for clip, rows in clips]
    offers: dict[int, Future[bool]] = {}

    def offer(places: Iterable[int]) -> None:
        for at in places:
            if engines is not None and engines.takes(clips[at][0].video):
                offers[at] = engines.submit(*work[at])

    def on_core(at: int) -> None:
        try:
            _decode_into(*work[at])
        except BadVideoError as error:
            reasons[at] = str(error)

    def unless_left_to_engines(at: int) -> None:
        if engines is None or at not in offers or (engines.has_backlog and offers[at].cancel()):
            on_core(at)

    try:
        offer(range(len(clips)))
        for_each_row(unless_left_to_engines, [*sorted(range(len(clips)) - offers.keys()), *reversed(offers)])
        offer(reasons)
        verdicts = {at: future.result() for at, future in offers.items() if not future.cancelled()}
    finally:
        for future in offers.values():
            future.cancel()
    taken = {at for at, is_sound in verdicts.items() if is_sound}
    for_each_row(on_core, sorted(verdicts.keys() - taken - reasons.keys()))
    for at in taken:
        decoded.is_interleaved[clips[at][1]] = True
    bad = {clips[at][1].start: reason for at, reason in reasons.items() if at not in taken}
    count("clips.nvdec", len(taken))
    count("clips.cpu", len(clips) - len(taken) - len(bad))
    return bad


def _starts(frames: EncodedFrames, decoded: DecodedFrames, rows: range) -> dict[int, int]:
    """Where each frame that these rows show is due."""
    some = slice(rows.start, rows.stop)
    pairs = zip(frames.numbers[some].tolist(), decoded.starts[some].tolist(), strict=True)
    return {number: start for number, start in pairs if number != BLANK}


def _decode_into(clip: Clip, buffer: HostArray, starts: Mapping[int, int]) -> None:
    size = clip.video.picture.nbytes
    for _ in decode(clip, np.array([*starts], np.int64), lambda number: buffer[starts[number] :][:size]):
        pass
