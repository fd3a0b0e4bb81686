"""The clips of video files."""

from __future__ import annotations

import os
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.cpu.threads import usable_cores
from raydali.errors import BadRowsError, DatasetError
from raydali.fusion.video import BadVideoError, Clip, VideoIndex
from raydali.order.digests import digest_of, digest_of_numbers
from raydali.printable import log
from raydali.sources.files.whole import FileSource
from raydali.sources.source import Allocate, Source
from raydali.sources.storage.faults import changed_while_read
from raydali.sources.storage.indexes import Index, cached
from raydali.sources.storage.locations import Location, look_up
from raydali.sources.storage.ragged import starts_of
from raydali.sources.storage.remote import is_remote, overlapped
from raydali.sources.video.files import INDEX_VERSION, VideoFile, recent_index
from raydali.sources.video.sampling import Sampling, Tiling, Trimming

_IO_THREADS = 16
_QUICKLY_INDEXED = 1000


@dataclass(frozen=True)
class Cutting:
    """How videos become samples. Without a `tiling`, each is one."""

    sampling: Sampling
    trimming: Trimming
    tiling: Tiling | None


class VideoSource(Source):
    """Clips, in the order of their videos. A video that cannot be read is one sample, which is bad.

    Args:
        videos: The files and their labels.
        bounds: Each one's start and end, as `Trimming` takes them.
        cutting: How they become samples.
    """

    def __init__(self, videos: FileSource, bounds: HostArray | None, cutting: Cutting) -> None:
        self._videos, self._cutting, self.class_names = videos, cutting, videos.class_names
        self._bounds = np.full((len(videos), 2), np.nan) if bounds is None else bounds
        self._firsts = starts_of(self._counts() if cutting.tiling else np.ones(len(videos), np.int64))

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def require_output(self, number: int) -> None:
        self._videos.require_output(number == 1)

    def read(self, indices: Ints, allocate: Allocate) -> tuple[Batch, ...]:
        """Only the labels, if there are any. The frames are no batch yet, and come from `clips`."""
        return self._videos.labels(self._entries(indices))

    def clips(self, indices: Ints, draws: HostArray) -> list[Clip]:
        """Reads each sample's packets. Its draw places a clip that has no place of its own."""
        entries, bad = self._entries(indices).tolist(), dict[int, str]()

        def read(row: int) -> Clip | None:
            try:
                return self._clip(entries[row], int(indices[row] - self._firsts[entries[row]]), draws[row])
            except BadVideoError as error:
                bad[row] = str(error)
                return None

        clips = overlapped(read, range(len(indices)), _IO_THREADS)
        if bad:
            raise BadRowsError(dict(sorted(bad.items())))
        return [clip for clip in clips if clip is not None]

    def video_of(self, index: int) -> tuple[VideoFile, VideoIndex, range]:
        """A sample's file, its index, and the frames that are listed. Raises BadVideoError."""
        entry = int(self._entries(np.array([index]))[0])
        return self._open(entry, look_up(self._videos.describe(entry)))

    def describe(self, index: int) -> str:
        return self._videos.describe(int(self._entries(np.array([index]))[0]))

    def fingerprint(self) -> str:
        return digest_of([self._videos.fingerprint().encode(), digest_of_numbers(self._firsts).encode()])

    def contents(self) -> str:
        bounds = np.nan_to_num(self._bounds).astype("<f8")
        return digest_of([self._videos.contents().encode(), bounds.tobytes()])

    def _entries(self, indices: Ints) -> Ints:
        return self._firsts.searchsorted(indices, "right") - 1

    def _clip(self, entry: int, number: int, draw: float) -> Clip:
        sampling, tiling, path = self._cutting.sampling, self._cutting.tiling, self._videos.describe(entry)
        file, video, part = self._open(entry, look_up(path))
        if tiling is None:
            if not part:
                raise BadVideoError("no frame lies between its start and its end in the list")
            return file.clip(video, sampling.random_frames(video, part, draw))
        starts = tiling.starts(sampling, video, part)
        if len(starts) != self._firsts[entry + 1] - self._firsts[entry]:
            raise changed_while_read(path)
        return file.clip(video, sampling.frames(video, part, starts[number]))

    def _open(self, entry: int, found: Location | bool) -> tuple[VideoFile, VideoIndex, range]:
        if not isinstance(found, Location):
            raise BadVideoError("is a directory" if found else "no such file or directory")
        video = recent_index(file := VideoFile.at(found))
        return file, video, self._cutting.trimming.part(video, *self._bounds[entry])

    def _counts(self) -> Ints:
        """Each video's clips. They are kept together, so that a later start opens no video's index."""
        paths = [self._videos.describe(entry) for entry in range(len(self._videos))]
        any_remote = any(map(is_remote, paths))
        found = overlapped(look_up, paths) if any_remote else list(map(look_up, paths))
        identities = (os.fsencode(it.identity if isinstance(it, Location) else "") + b"\0" for it in found)
        key = f"clips:{INDEX_VERSION}:{self._cutting}:{digest_of([self._bounds.tobytes(), *identities])}"
        counts = cached(key, lambda: self._count(found, _IO_THREADS if any_remote else usable_cores()))[
            "counts"
        ]
        if len(short := np.flatnonzero(counts == 0)):
            message = f"{len(short):,} video(s) such as {paths[short[0]]} are too short for one clip"
            advice = "Pass a `pad_mode`, or lower `sequence_length` or `stride`."
            if len(short) == len(paths):
                raise DatasetError(f"All {message}. {advice}")
            log.warning("%s, and are left out. %s", message, advice)
        return counts

    def _count(self, found: Sequence[Location | bool], threads: int) -> Index:
        def count(entry: int) -> int:
            assert self._cutting.tiling is not None
            try:
                _, video, part = self._open(entry, found[entry])
            except BadVideoError:
                return 1
            return len(self._cutting.tiling.starts(self._cutting.sampling, video, part))

        if len(found) > _QUICKLY_INDEXED:
            message = "Counting the clips of %s videos, once. With random_start=True, none need be counted."
            log.warning(message, f"{len(found):,}")
        return {"counts": np.array(overlapped(count, range(len(found)), threads), np.int64)}
