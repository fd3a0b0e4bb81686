"""Opens a video file with FFmpeg's demuxers, which read nothing but that file."""

import contextlib
import os
import re
from collections.abc import Iterator
from typing import Any, BinaryIO

from raydali.cpu.demuxer import open_container
from raydali.cpu.video.library import pyav
from raydali.fusion.video import MAX_PIXELS, BadVideoError
from raydali.sources.storage.faults import identify

# Playlists are left out, as they name other files and addresses.
_FORMATS = "mov,matroska,avi,mpegts,mpeg,mpegvideo,flv,asf,ogg,ivf,mxf,nut,yuv4mpegpipe,h264,hevc,m4v,obu"
_MP4 = re.compile(rb"....(ftyp|moov|mdat|wide|free|skip)", re.DOTALL)


class Content:
    """A file as FFmpeg reads it.

    Attributes:
        hole: Bytes that are given as zeros, and not read.
        is_mp4: Whether it is of the family whose header lists every packet.
    """

    def __init__(self, file: BinaryIO, size: int) -> None:
        self._file, self.size, self._place, self.hole = file, size, 0, range(0)
        self.head = self.read_at(0, 512)
        self.is_mp4 = _MP4.match(self.head) is not None

    def read_at(self, start: int, size: int) -> bytes:
        if start >= self.size:
            return b""
        self._file.seek(start)
        return self._file.read(min(size, self.size - start))

    def read(self, size: int) -> bytes:
        place = self._place
        data = bytes(min(size, self.hole.stop - place)) if place in self.hole else self.read_at(place, size)
        self._place += len(data)
        return data

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        if (place := offset + (0, self._place, self.size)[whence]) < 0:
            return -1
        self._place = place
        return place

    def tell(self) -> int:
        return self._place


@contextlib.contextmanager
def video_stream(content: Content) -> Iterator[Any]:
    """The file's main video stream. What FFmpeg raises in the block is laid to the file."""
    av = pyav()
    options = {"format_whitelist": _FORMATS, "protocol_whitelist": "none"}
    if content.is_mp4:  # Then nothing looks into the packets, which may lie in a hole.
        options["fflags"] = "+noparse"
    decoding = {"max_pixels": str(MAX_PIXELS), "threads": "1"}
    content.seek(0)
    try:
        container = open_container(content, options=decoding, container_options=options)
    except av.FFmpegError:
        raise BadVideoError(_why_unopened(content)) from None
    try:
        stream = container.streams.best("video")
        if stream is None or stream.disposition & av.stream.Disposition.attached_pic:
            raise BadVideoError("it has no video stream")
        if stream.codec_context is None:
            raise BadVideoError("FFmpeg has no decoder for its codec")
        for other in container.streams:
            if other.index != stream.index:
                other.discard = av.stream.Discard.all
        stream.codec_context.options = decoding
        yield stream
    except av.FFmpegError as error:
        raise BadVideoError(f"the video is damaged ({error.strerror})") from None
    finally:
        container.close()


def packets_of(stream: Any) -> Iterator[Any]:
    """Those that hold anything. An empty one would end the decoder's stream."""
    return (packet for packet in stream.container.demux(stream) if packet.size)


def place_of(packet: Any) -> int:
    """Where it starts in the file, or -1."""
    return -1 if packet.pos is None else int(packet.pos)


def _why_unopened(content: Content) -> str:
    if not content.head:
        return "it is empty"
    if found := identify(content.head):
        return f"it is {found}, not a video"
    if content.is_mp4:
        return "the video is truncated, or its header is damaged"
    return f"it is not a video, or its header is damaged (it starts with {content.head[:16]!r})"
