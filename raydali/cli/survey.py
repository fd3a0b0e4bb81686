"""Reads and decodes a range of samples, and notes what it finds. It runs here or as a Ray task."""

from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.cli.outputs import is_planar, text_of
from raydali.cli.sound import Recording, recording_in
from raydali.cli.video import Footage, footage_in
from raydali.cpu.decode import decode, open_images
from raydali.cuda.routes import Route, routes_of
from raydali.errors import BadRowsError
from raydali.graph.enums import DALIImageType
from raydali.sources.source import Source
from raydali.sources.storage.ragged import host_bytes
from raydali.sources.video.source import VideoSource

_JPEG_KINDS = {Route.GPU: "baseline JPEG", Route.GPU_PROGRESSIVE: "progressive JPEG"}
_SIGNATURES = {
    b"\xff\xd8": "other JPEG",
    b"\x89PNG": "PNG",
    b"RIFF": "WebP",
    b"BM": "BMP",
    b"II": "TIFF",
    b"MM": "TIFF",
    b"GIF": "GIF",
    b"P": "PNM",
}


@dataclass
class Survey:
    """What some samples hold.

    Attributes:
        kinds: The good images, by their kind of file.
        routes: The same, by the decoder that takes them beside a GPU.
        labels: How often each label occurs in the samples that could be read.
        sizes: A table for each range, with the height, width and bytes of each good image.
        recordings: The good sound files.
        videos: The good videos.
        bad: Why each bad sample is bad, by its index.
    """

    kinds: Counter[str] = field(default_factory=Counter)
    routes: Counter[Route] = field(default_factory=Counter)
    labels: Counter[int | str] = field(default_factory=Counter)
    sizes: list[Ints] = field(default_factory=list)
    recordings: list[Recording] = field(default_factory=list)
    videos: list[Footage] = field(default_factory=list)
    bad: dict[int, str] = field(default_factory=dict)

    def add(self, other: "Survey") -> None:
        self.kinds.update(other.kinds)
        self.routes.update(other.routes)
        self.labels.update(other.labels)
        self.sizes += other.sizes
        self.recordings += other.recordings
        self.videos += other.videos
        self.bad.update(other.bad)


class Outputs(NamedTuple):
    """Which of a reader's outputs are the images and the labels."""

    image: int
    label: int | None


def survey(source: Source, wanted: Outputs, samples: range) -> Survey:
    found, indices = Survey(), np.array(samples, np.int64)
    if isinstance(source, VideoSource):
        return _survey_videos(source, wanted, indices)
    while len(indices):
        try:
            outputs = source.read(indices, host_bytes)
            break
        except BadRowsError as error:
            found.bad.update((int(indices[row]), reason) for row, reason in error.reasons.items())
            indices = np.delete(indices, list(error.reasons))
    else:
        return found
    if wanted.label is not None:
        found.labels.update(_classes_in(outputs[wanted.label]))
    sizes, planar = [], is_planar(outputs[wanted.image])
    for row, index in enumerate(indices.tolist()):
        file = outputs[wanted.image].sample(row)
        try:
            if footage := footage_in(source, index, file):
                found.videos.append(footage)
                continue
            if recording := recording_in(source, index, file):
                found.recordings.append(recording)
                continue
            kind, route, (height, width) = _examine(file.transpose(1, 2, 0) if planar else file)
        except BadRowsError as error:
            found.bad[index] = error.reasons[0]
        else:
            found.kinds[kind] += 1
            found.routes[route] += 1
            sizes.append((height, width, file.nbytes))
    found.sizes.append(np.array(sizes, np.int64).reshape(-1, 3))
    return found


def _survey_videos(source: VideoSource, wanted: Outputs, indices: Ints) -> Survey:
    """Their files may be too long to be read whole."""
    found = Survey()
    if wanted.label is not None:
        found.labels.update(_classes_in(source.read(indices, host_bytes)[0]))
    for index in indices.tolist():
        try:
            found.videos += filter(None, [footage_in(source, index)])
        except BadRowsError as error:
            found.bad[index] = error.reasons[0]
    return found


def _classes_in(labels: Batch) -> list[int | str]:
    if labels.dtype == np.uint8 and labels.ndim == 1:
        texts = [text_of(labels.sample(row)) for row in range(len(labels))]
        return [int(text) if text.isdecimal() and len(text) < 19 else text for text in texts]
    is_whole = (
        labels.dtype.kind != "f" or (np.isfinite(labels.data) & (labels.data.round() == labels.data)).all()
    )
    return [*map(int, labels.data.tolist())] if is_whole else []


def _examine(file: HostArray) -> tuple[str, Route, tuple[int, ...]]:
    """An image's kind, route, height and width. One at a time, so that only one is ever in memory."""
    if file.ndim in (2, 3) and file.size:
        return "raw pixels", Route.CPU, file.shape[:2]
    if file.ndim != 1 or file.dtype != np.uint8:
        raise BadRowsError({0: f"it is not an image, but {file.dtype} of shape {file.shape}"})
    images = open_images(Batch.from_dense(file[None]), DALIImageType.RGB, upright=True, decoder="auto")
    size, start = decode(images, 0).shape[:2], file[:8].tobytes()
    route = Route(routes_of(images)[0])
    kinds = (kind for magic, kind in _SIGNATURES.items() if start.startswith(magic))
    return (
        _JPEG_KINDS.get(route) or ("AVIF" if start[4:] == b"ftyp" else next(kinds, "JPEG 2000")),
        route,
        size,
    )
