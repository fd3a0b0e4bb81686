"""What the commands do with video."""

import importlib.metadata
import io
import itertools
import os
import re
from collections import Counter, deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

import raydali
from raydali import fn, types
from raydali.batch import Batch, HostArray
from raydali.cli.text import byte_size
from raydali.cpu.audio.containers import is_sound
from raydali.cpu.video.decoder import decode
from raydali.cpu.video.library import pyav
from raydali.errors import BadRowsError
from raydali.fusion.video import BadVideoError, VideoIndex
from raydali.graph.node import DataNode
from raydali.operators.readers.detect import Detected
from raydali.operators.readers.file import File
from raydali.operators.video.readers import Video
from raydali.sources.files.list_text import Text
from raydali.sources.files.media import Media, is_video
from raydali.sources.source import Source
from raydali.sources.storage.locations import locate_one
from raydali.sources.video.files import VideoFile
from raydali.sources.video.source import VideoSource

FOLDER = "video folder"
BATCH_SIZE = 8
_FRAMES, _STRIDE = 16, 4
_SHOWN_FRAMES, _FRAMES_A_READ = 4, 1000
_SIGNATURE = re.compile(rb"....ftyp(?!avi[fs]|hei[cx]|mif1)|\x1a\x45\xdf\xa3|RIFF....AVI |FLV\x01", re.DOTALL)
_LISTED = re.compile(rf"\.({'|'.join(pattern[2:] for pattern in Media.VIDEOS.value)})(?![\w./])", re.I)


class Footage(NamedTuple):
    """What `scan` notes of a good video."""

    codec: str
    size: int
    seconds: float
    frames_per_second: float
    frames_per_key_frame: float
    width: int
    height: int


def with_video_reader(dataset: Detected, device: str, **arguments: Any) -> Detected:
    """Where its files are videos, the dataset under the reader that takes only what a clip needs."""
    if not isinstance(files := dataset.reader, File):
        return dataset
    where: dict[str, Any]
    if files.listed is not None:
        names = [files.listed[number] for number in range(len(files.listed))]
        form, where, are_videos = "video file", {"files": names}, is_video(os.fsencode(names[0]))
    elif files.file_list is not None:
        _, text = next(Text(locate_one(os.fspath(files.file_list), "file list"), None).pieces(), (1, ""))
        lines = [line for line in text.splitlines() if line.strip() and not line.startswith("#")]
        form, where = "video list", {"file_list": files.file_list}
        are_videos = 2 * sum(bool(_LISTED.search(line)) for line in lines) >= max(len(lines), 1)
    else:
        form, where, are_videos = FOLDER, {"file_root": files.file_root}, files.media is Media.VIDEOS
    if not are_videos:
        return dataset
    reader = Video.create(
        sequence_length=_FRAMES, stride=_STRIDE, random_start=True, device=device, **where, **arguments
    )
    return Detected(form, reader, DataNode(reader, 0), None if dataset.label is None else DataNode(reader, 1))


def holds_video(dataset: Detected) -> bool:
    """A container goes by its first samples."""
    if isinstance(reader := dataset.reader, File):
        return isinstance(reader, Video)
    return dataset.mostly_starts(_starts_video)


def clips_of(dataset: Detected, device: Any) -> DataNode:
    """The usual clips for training: 16 frames, every 4th, from a random place."""
    if isinstance(dataset.reader, Video):
        return dataset.image
    return fn.decoders.video_random_clip(dataset.image, _FRAMES, _STRIDE, device=device)


def footage_in(source: Source, index: int, file: HostArray | None = None) -> Footage | None:
    """Decodes a sample of a video reader, or a file if its bytes or its name say that it is a video."""
    try:
        if isinstance(source, VideoSource):
            return _examined(*source.video_of(index))
        if file is None or not (_is_video(file) or is_video(os.fsencode(source.describe(index)))):
            return None
        video = (held := VideoFile.holding(file)).index()
        return _examined(held, video, range(len(video)))
    except BadVideoError as error:
        raise BadRowsError({0: str(error)}) from None


def _is_video(file: HostArray) -> bool:
    return file.ndim == 1 and file.dtype == np.uint8 and _starts_video(file[:16].tobytes())


def _starts_video(head: bytes) -> bool:
    return bool(_SIGNATURE.match(head)) and not is_sound(head)


def _examined(file: VideoFile, video: VideoIndex, part: range) -> Footage:
    for first in part[::_FRAMES_A_READ]:
        numbers = np.arange(first, min(first + _FRAMES_A_READ, part.stop))
        deque(decode(file.clip(video, numbers), numbers), maxlen=0)
    height, width, _ = video.picture.upright_shape
    return Footage(
        pyav().Codec(video.codec.name).canonical_name,
        file.size,
        float(video.times[part.stop] - video.times[part.start]),
        len(video) / float(video.times[-1]),
        len(video) / max(int(video.packets["is_key"].sum()), 1),
        width,
        height,
    )


def report_on(videos: Sequence[Footage]) -> dict[str, Any] | None:
    if not videos:
        return None
    codecs, sizes, *columns = zip(*videos, strict=True)
    spreads = {
        name: {"min": min(column), "median": float(np.median(column)), "max": max(column)}
        for name, column in zip(Footage._fields[2:], columns, strict=True)
    }
    return {"codecs": dict(Counter(codecs).most_common()), "bytes": sum(sizes), **spreads}


def rows_of(report: dict[str, Any] | None) -> Iterator[tuple[str, str]]:
    if report is None:
        return
    codecs = ", ".join(f"{count:,} {codec}" for codec, count in report["codecs"].items())
    yield "Videos", f"{codecs} ({byte_size(report['bytes'])})"
    titles = "Seconds", "Frames a second", "Key frame every", "Width", "Height"
    for title, name in zip(titles, Footage._fields[2:], strict=True):
        low, middle, high = (f"{round(value, 2):g}" for value in report[name].values())
        yield title, low if low == high else f"{low} to {high}, median {middle}"


def as_stills(batch: Batch) -> list[Batch]:
    """A batch for each of a few frames, from the clips' first to their last. Other outputs are kept."""
    if batch.layout not in ("FHWC", "FCHW", "CFHW"):
        return [batch]
    clips = [np.moveaxis(clip, batch.layout.index("F"), 0) for clip in batch.samples()]
    places = np.linspace(0, 1, min(_SHOWN_FRAMES, max(map(len, clips))))
    layout = batch.layout.replace("F", "")
    return [
        Batch.from_samples([clip[round(at * (len(clip) - 1))] for clip in clips], layout) for at in places
    ]


def try_a_clip() -> str:
    """The check of `doctor`: a video's frames must come out with their own greys."""
    av, file, greys = pyav(), io.BytesIO(), [40, 120, 200]
    with av.open(file, "w", "mp4") as container:
        stream = container.add_stream("mpeg4", width=32, height=32)
        frames = (av.VideoFrame.from_ndarray(np.full((32, 32, 3), grey, np.uint8), "rgb24") for grey in greys)
        for frame in itertools.chain(frames, [None]):
            container.mux(stream.encode(frame))

    @raydali.pipeline_def(batch_size=1)
    def pipeline() -> DataNode:
        return fn.decoders.video(types.Constant(np.frombuffer(file.getvalue(), np.uint8)), device="mixed")

    if np.abs(pipeline().run()[0].as_cpu().at(0).mean(axis=(1, 2, 3)) - greys).max() > 4:
        raise RuntimeError("a test video came out with the wrong colours")
    return f"decodes video on the CPU; av {importlib.metadata.version('av')}, FFmpeg {av.ffmpeg_version_info}"
