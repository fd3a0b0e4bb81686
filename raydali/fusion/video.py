"""Video that is not yet decoded, as plain data: what a file holds, and which of its packets a clip needs."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.fusion.verdicts import Verdicts, report

BLANK = -1
"""The number of a frame that pads a clip with one colour."""
MAX_PIXELS = 8192 * 8192
"""Of a frame. A few bytes can claim any size, at any point of a stream."""

PACKET = np.dtype([("start", "<i8"), ("size", "<i4"), ("rank", "<i4"), ("setup", "<i4"), ("is_key", "?")])
"""Where a packet lies in its file, its picture's place in the order of showing or -1 if it gives none, which
of the codec's `setups` it needs, and whether decoding can start at it."""


class BadVideoError(Exception):
    """What is wrong with one video's own bytes."""


class Codec(NamedTuple):
    """What a decoder is set up with, under FFmpeg's names.

    Attributes:
        colorspace: With `color_range`, what holds where the stream itself is silent. A container may say.
        setups: The extradata, which files that were joined have several of.
        can_skip: Whether the frames that are marked as unreferenced can be left undecoded.
    """

    name: str
    tag: str
    pixel_format: str
    colorspace: int
    color_range: int
    coded_bits: int
    reorder_depth: int
    can_skip: bool
    setups: tuple[bytes, ...]


class Picture(NamedTuple):
    """The three planes in which a video's frames are handed over, and what their values mean.

    Attributes:
        pixel_format: FFmpeg's name for the planes.
        depth: The bits of a value. Above 8 it takes two bytes.
        chroma_shift_y: The power of two by which the second and third planes are less high.
        matrix: The colour matrix, by its number in ITU-T H.273. Under 0 the planes are green, blue and red.
        is_transposed: Whether rows become columns as a frame is turned upright. The flips follow that.
    """

    height: int
    width: int
    pixel_format: str
    depth: int
    chroma_shift_y: int
    chroma_shift_x: int
    matrix: int
    is_full_range: bool
    is_transposed: bool
    flips_y: bool
    flips_x: bool

    @property
    def upright_shape(self) -> tuple[int, int, int]:
        return (self.width, self.height, 3) if self.is_transposed else (self.height, self.width, 3)

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint8 if self.depth <= 8 else np.uint16)

    @property
    def plane_shapes(self) -> list[tuple[int, int]]:
        chroma = -(-self.height >> self.chroma_shift_y), -(-self.width >> self.chroma_shift_x)
        return [(self.height, self.width), chroma, chroma]

    @property
    def nbytes(self) -> int:
        """The size of a frame's planes, laid end to end and padded so that the next frame's are aligned."""
        return -(-sum(height * width for height, width in self.plane_shapes) * self.dtype.itemsize // 2) * 2

    def planes_in(self, room: HostArray) -> tuple[HostArray, HostArray, HostArray]:
        """Views of a frame's bytes."""
        values, (luma, chroma, _) = room.view(self.dtype), self.plane_shapes
        blue, red = values[luma[0] * luma[1] :][: 2 * chroma[0] * chroma[1]].reshape(2, *chroma)
        return values[: luma[0] * luma[1]].reshape(luma), blue, red


@dataclass(frozen=True, eq=False)
class VideoIndex:
    """The packets and frames of a file's video stream. Frames are numbered as a plain decode gives them.

    Attributes:
        packets: One `PACKET` each, in the order of decoding.
        frames: The packet of each frame.
        times: When each frame is shown, in seconds after the first, followed by when the last one ends.
        stamps: Empty where each packet is a range of the file. Otherwise the timestamp to seek it by.
    """

    codec: Codec
    picture: Picture
    packets: HostArray
    frames: Ints
    times: HostArray
    stamps: Ints

    def __len__(self) -> int:
        return len(self.frames)

    def spans(self, numbers: Ints) -> list[range]:
        """The runs of packets that these frames need. Each starts at a key frame, and decodes by itself."""
        ranks, setups, wanted = self.packets["rank"], self.packets["setup"], np.unique(self.frames[numbers])
        keys = self._keys()
        at = keys.searchsorted(wanted, "right") - 1
        # In an open group, the frames that are shown before its key frame refer to the group before.
        while (is_leading := (ranks[keys[at]] > ranks[wanted]) & (at > 0)).any():
            at -= is_leading
        spans: list[range] = []
        for start, stop in sorted(zip(keys[at].tolist(), (wanted + 1).tolist(), strict=True)):
            while stop < len(ranks) and ranks[stop] < 0:  # It may hold the frame's second field.
                stop += 1
            if spans and start <= spans[-1].stop and setups[start] == setups[spans[-1].start]:
                last = spans.pop()
                start, stop = last.start, max(last.stop, stop)
            spans.append(range(start, stop))
        return spans

    def widened(self, span: range, count: int) -> range:
        """The span from so many key frames earlier."""
        keys = self._keys()
        return range(int(keys[max(int(keys.searchsorted(span.start)) - count, 0)]), span.stop)

    def _keys(self) -> Ints:
        return np.concatenate([[0], np.flatnonzero(self.packets["is_key"][1:]) + 1])


class Run(NamedTuple):
    """Consecutive packets, of which each lies in `data` at its entry of `starts`."""

    span: range
    data: bytes
    starts: Ints


class Clip(NamedTuple):
    """All that a decoder needs for some frames of one video.

    Attributes:
        numbers: The frames, in any order and with repeats, or `BLANK`.
        runs: The packets of `index.spans(numbers)`.
        read: Fetches other packets, for a file whose key frames turn out not to be enough.
    """

    video: VideoIndex
    numbers: Ints
    runs: list[Run]
    read: Callable[[range], Run]


class DecodedFrames(NamedTuple):
    """Planes that wait on the host for the GPU.

    Attributes:
        starts: Where each row's planes start in the bytes `data`.
        is_interleaved: Whether the row is as NVDEC leaves it: the second and third planes are interleaved,
            and a value above 8 bits has the high bits of its two bytes.
    """

    data: HostArray
    starts: Ints
    is_interleaved: HostArray

    def part(self, rows: slice) -> DecodedFrames:
        return DecodedFrames(self.data, self.starts[rows], self.is_interleaved[rows])


@dataclass(frozen=True, eq=False)
class EncodedFrames:
    """The frames of clips, one a row, as the source of an image plan.

    Attributes:
        owners: Each row's place in `clips`, which never falls.
        numbers: Each row's frame in its video, or `BLANK`.
        shapes: Height, width and channels of each frame, once it is upright.
        as_ycbcr: Whether the pixels are to be YCbCr, and not RGB.
        fill: The colour of a blank frame.
        positions: What `verdicts` knows each row by.
        verdicts: Where the rows that fail are reported. Without it, they raise.
        decoded: Their planes, once those have been decoded for the GPU.
    """

    clips: tuple[Clip, ...]
    owners: Ints
    numbers: Ints
    shapes: Ints
    as_ycbcr: bool
    fill: tuple[int, ...]
    positions: Ints
    verdicts: Verdicts | None
    decoded: DecodedFrames | None = None

    @property
    def dtype(self) -> np.dtype[Any]:
        return np.dtype(np.uint8)

    def part(self, rows: range) -> EncodedFrames:
        some = slice(rows.start, rows.stop)
        return replace(
            self,
            owners=self.owners[some],
            numbers=self.numbers[some],
            shapes=self.shapes[some],
            positions=self.positions[some],
            decoded=self.decoded and self.decoded.part(some),
        )

    def by_clip(self) -> list[tuple[Clip, range]]:
        """Each clip that has rows, with those."""
        owners, firsts, counts = (it.tolist() for it in np.unique(self.owners, True, False, True))
        return [
            (self.clips[owner], range(first, first + count))
            for owner, first, count in zip(owners, firsts, counts, strict=True)
        ]

    def held(self) -> list[Batch]:
        """The memory that it keeps."""
        buffers = [np.frombuffer(run.data, np.uint8) for clip, _ in self.by_clip() for run in clip.runs]
        buffers += [self.decoded.data] if self.decoded else []
        return [Batch.from_dense(it[None]) for it in buffers]

    def fail(self, reasons: dict[int, str]) -> None:
        """Reports the rows that could not be decoded."""
        report(self.verdicts, self.positions, reasons)
