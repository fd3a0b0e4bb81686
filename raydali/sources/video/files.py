"""A video in a file, an object or memory, whose index is built once and whose packets are read by range."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import io
import itertools
import json
import threading
import zlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any, BinaryIO, TypeVar

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.cpu.video.library import pyav
from raydali.fusion.video import BLANK, BadVideoError, Clip, Codec, Picture, Run, VideoIndex
from raydali.printable import warn_once
from raydali.sources.storage.indexes import Index, cached
from raydali.sources.storage.locations import Location
from raydali.sources.storage.patience import DiskError, briefly
from raydali.sources.storage.ragged import starts_of
from raydali.sources.storage.remote import overlapped
from raydali.sources.storage.remote_file import RemoteFile
from raydali.sources.video.demuxing import Content, packets_of, place_of, video_stream
from raydali.sources.video.indexing import build_index

T = TypeVar("T")

INDEX_VERSION = 2
"""Raise it when the same file would be indexed differently."""
_END_BYTES = 64 << 10
_OPEN_INDEXES = 32


@dataclass(frozen=True)
class VideoFile:
    """One video.

    Attributes:
        identity: Changes when its content may have.
        open: Gives its bytes, for a block.
    """

    identity: str
    size: int
    open: Callable[[], contextlib.AbstractContextManager[BinaryIO]] = field(compare=False)

    @classmethod
    def at(cls, location: Location) -> VideoFile:
        return cls(location.identity, location.size, functools.partial(_opened, location))

    @classmethod
    def holding(cls, data: HostArray) -> VideoFile:
        """It is known by its ends, where containers keep their tables, and by a checksum of the rest."""
        ends = hashlib.sha256(data[:_END_BYTES].tobytes() + data[-_END_BYTES:].tobytes()).hexdigest()

        def open_memory() -> BinaryIO:
            return io.BufferedReader(RemoteFile(lambda start, size: data[start : start + size], len(data)), 1)

        return cls(f"{ends}:{len(data)}:{zlib.crc32(data.data)}", len(data), open_memory)

    def index(self) -> VideoIndex:
        def build() -> Index:
            return _stored(self._with_content(build_index))

        key = f"video:{INDEX_VERSION}:{pyav().__version__}:{self.identity}"
        return _restored(cached(key, build, _warn, "videos"))

    def clip(self, video: VideoIndex, numbers: Ints) -> Clip:
        """Reads the packets that these frames need."""
        runs = self._read(video, video.spans(numbers[numbers != BLANK]))
        return Clip(video, numbers, runs, lambda span: self._read(video, [span])[0])

    def _read(self, video: VideoIndex, spans: list[range]) -> list[Run]:
        read = _demuxed if len(video.stamps) else _ranged
        return self._with_content(lambda content: [read(content, video, span) for span in spans])

    def _with_content(self, work: Callable[[Content], T]) -> T:
        def attempt() -> T:
            with self.open() as file:
                return work(Content(file, self.size))

        if threading.current_thread() is threading.main_thread():
            # Ctrl-C would strike in a read for PyAV, which drops it and takes the file to end there.
            return overlapped(lambda _: briefly(attempt), [None])[0]
        return briefly(attempt)


recent_index = functools.lru_cache(_OPEN_INDEXES)(VideoFile.index)
"""For a file whose clips come one after another. It would keep a video in memory alive."""


@contextlib.contextmanager
def _opened(location: Location) -> Iterator[BinaryIO]:
    try:
        with location.unchanged(), location.open() as file:
            yield file
    except OSError as error:
        raise DiskError.of(location.path, error.strerror) from None


def _ranged(content: Content, video: VideoIndex, span: range) -> Run:
    packets = video.packets[span.start : span.stop]
    start, stop = int(packets["start"].min()), int((packets["start"] + packets["size"]).max())
    if len(data := content.read_at(start, stop - start)) < stop - start:
        raise BadVideoError("the video is truncated")
    return Run(span, data, packets["start"] - start)


def _demuxed(content: Content, video: VideoIndex, span: range) -> Run:
    """For containers that cut packets into pieces. Seeking is inexact there, and some cannot seek at all."""
    packets = video.packets[span.start : span.stop]
    expected = packets[["start", "size"]].tolist()

    def after_seek(stream: Any) -> Iterator[Any]:
        with contextlib.suppress(pyav().FFmpegError):
            stream.container.seek(int(video.stamps[video.widened(span, 1).start]), stream=stream)
            yield from itertools.dropwhile(lambda it: place_of(it) < packets["start"][0], packets_of(stream))

    def from_start(stream: Any) -> Iterator[Any]:
        return itertools.islice(packets_of(stream), span.start, None)

    has_own_place = np.count_nonzero(video.packets["start"] == packets["start"][0]) == 1
    for find in (after_seek, from_start) if span.start and has_own_place else (from_start,):
        with video_stream(content) as stream:
            found = list(itertools.islice(find(stream), len(span)))
            # Sizes alone are all alike in some streams.
            if [(place_of(packet), packet.size) for packet in found] == expected:
                return Run(span, b"".join(map(bytes, found)), starts_of(packets["size"])[:-1])
    raise BadVideoError("the video is damaged: its packets differ from one reading to the next")


def _stored(video: VideoIndex) -> Index:
    codec = video.codec._replace(setups=[setup.hex() for setup in video.codec.setups])  # type: ignore[arg-type]
    header = np.frombuffer(json.dumps([codec, video.picture]).encode(), np.uint8)
    arrays = {name: getattr(video, name) for name in ("packets", "frames", "times", "stamps")}
    return {"header": header, **arrays}


def _restored(index: Index) -> VideoIndex:
    (*codec, setups), picture = json.loads(index["header"].tobytes())
    arrays = (index[name] for name in ("packets", "frames", "times", "stamps"))
    return VideoIndex(Codec._make([*codec, tuple(map(bytes.fromhex, setups))]), Picture(*picture), *arrays)


def _warn(refusal: Exception) -> None:
    warn_once(f"{refusal} Until then, each video is indexed whenever it is read.")
