"""Fusion: decode, crop, resize, flip and normalise, gathered into one plan and carried out in one pass.

The operators only add to a plan. Each method here returns None where the addition would change a
result, and the caller then renders the plan and starts another.
"""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from raydali.batch import Batch, HostArray, Ints
from raydali.fusion.verdicts import Verdicts, report
from raydali.fusion.video import EncodedFrames
from raydali.graph.enums import DALIImageType
from raydali.jit import brief


class PixelFormat(NamedTuple):
    """What files are decoded to.

    Attributes:
        colour: The colour space.
        dtype: The type, to whose range the values are scaled.
        is_mask: Whether the values are class ids, which are neither scaled nor looked up in a palette.
    """

    colour: DALIImageType
    dtype: np.dtype[Any]
    is_mask: bool


@dataclass(frozen=True, eq=False)
class EncodedImages:
    """Image files whose sizes are known, and which are not yet decoded.

    Attributes:
        files: The encoded bytes, on the host.
        headers: One `cpu.formats.jpeg_header.HEADER` record a file. Its orientation is the one to apply, and
            is all that is set for another format.
        shapes: Height, width and channels of each decoded image, once it is upright.
        wanted: What to decode them to.
        decoder: The user's choice of "auto", "cpu" or "nvjpeg".
        positions: What `verdicts` knows each row by.
        verdicts: Where the rows that fail are reported. Without it, they raise.
        windows: The rectangle of each image outside which no pixel will be read, once that is known.
        routes: Each row's `cuda.routes.Route`, once they are bound for the GPU.
        pixels: What the host has decoded for the GPU. Each batch has every row, and is empty in the others.
    """

    files: Batch
    headers: HostArray
    shapes: Ints
    wanted: PixelFormat
    decoder: str
    positions: Ints = field(default_factory=lambda: np.empty(0, np.int64))
    verdicts: Verdicts | None = None
    windows: Ints | None = None
    routes: HostArray | None = None
    pixels: tuple[Batch, ...] = ()

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.wanted.dtype

    @property
    def needed_windows(self) -> Ints:
        return _at_origin(self.shapes[:, :2]) if self.windows is None else self.windows

    def part(self, rows: range) -> EncodedImages:
        some = slice(rows.start, rows.stop)
        return replace(
            self,
            files=self.files.part(rows),
            headers=self.headers[some],
            shapes=self.shapes[some],
            positions=self.positions[some],
            windows=None if self.windows is None else self.windows[some],
            routes=None if self.routes is None else self.routes[some],
            pixels=tuple(batch.part(rows) for batch in self.pixels),
        )

    def fail(self, reasons: dict[int, str]) -> None:
        """Reports the rows that the CPU could not decode."""
        report(self.verdicts, self.positions, reasons)


@dataclass(frozen=True, eq=False)
class Resampling:
    """A separable resize. Each array has one row a sample and the columns (y, x).

    Output pixel i is centred at `origin + (i + 0.5) * step` in the plan's window, whose edges repeat.

    Attributes:
        origin: Where the output's first edge falls in the window.
        step: Source pixels for each output pixel; negative to mirror.
        filter: A `DALIInterpType`.
        radius: How far the filter reaches from the centre, in source pixels.
        dtype: The type that the result is rounded to.
    """

    origin: NDArray[np.float64]
    step: NDArray[np.float64]
    filter: Ints
    radius: NDArray[np.float64]
    dtype: np.dtype[Any]

    def taken(self, index: Any) -> Resampling:
        """With each array indexed alike."""
        arrays = self.origin[index], self.step[index], self.filter[index], self.radius[index]
        return Resampling(*arrays, self.dtype)


@dataclass(frozen=True, eq=False)
class Finish:
    """The last step: `value * multiplier + offset` in float32, converted to `dtype`.

    Attributes:
        multiplier: One row a sample, or one for all; one column a channel, or one for all.
        offset: Shaped like `multiplier`.
        dtype: The output's type.
        fill: What pixels outside the image and added channels hold: one value a channel, or one for all.
        channels: The output's channels, where it has more than the input.
    """

    multiplier: NDArray[np.float32]
    offset: NDArray[np.float32]
    dtype: np.dtype[Any]
    fill: tuple[float, ...] = (0.0,)
    channels: int | None = None

    @classmethod
    def conversion(cls, dtype: np.dtype[Any], fill: tuple[float, ...] = (0.0,)) -> Finish:
        return cls(np.ones((1, 1), np.float32), np.zeros((1, 1), np.float32), dtype, fill)


@dataclass(frozen=True, eq=False)
class ImagePlan:
    """Images that are described but not yet computed. The steps apply in the order of the attributes.

    Rectangles have one row a sample and the columns (y, x, height, width).

    Attributes:
        source: Encoded files, frames of video, or pixels in HWC order.
        on_gpu: Where the plan is carried out.
        window: The rectangle of the source that is kept.
        resampling: The resize of that window, if any.
        extent: Height and width after the resize.
        view: The rectangle of that extent which is kept. It overhangs only where `finish` fills the rest.
        flips: Whether to reverse the rows, and whether the columns.
        finish: Normalisation and conversion, if any.
        layout: "HWC", "CHW" or "HW".
    """

    source: Batch | EncodedImages | EncodedFrames
    on_gpu: bool
    window: Ints
    resampling: Resampling | None
    extent: Ints
    view: Ints
    flips: NDArray[np.bool_]
    finish: Finish | None
    layout: str

    @classmethod
    def of(
        cls, source: Batch | EncodedImages | EncodedFrames, on_gpu: bool, layout: str = "HWC"
    ) -> ImagePlan:
        """The plan that leaves `source` as it is."""
        sizes = source.shapes[:, :2]
        whole = _at_origin(sizes)
        return cls(source, on_gpu, whole, None, sizes, whole, np.zeros(sizes.shape, np.bool_), None, layout)

    def __len__(self) -> int:
        return len(self.view)

    @property
    def sizes(self) -> Ints:
        """The output's height and width."""
        return self.view[:, 2:]

    @property
    def channels(self) -> Ints:
        if self.finish is not None and self.finish.channels is not None:
            return np.full(len(self), self.finish.channels, np.int64)
        return self.source.shapes[:, 2]

    @cached_property
    def shapes(self) -> Ints:
        """The output's shapes, in its layout."""
        columns = {"H": self.view[:, 2], "W": self.view[:, 3], "C": self.channels}
        shapes = np.empty((len(self), len(self.layout)), np.int64)
        for axis, letter in enumerate(self.layout):
            shapes[:, axis] = columns[letter]
        return shapes

    @property
    def dtype(self) -> np.dtype[Any]:
        return (self.finish or self.resampling or self.source).dtype

    @property
    def needed(self) -> Ints:
        """A rectangle of each source image outside which no pixel counts."""
        ends = np.stack([self.view[:, :2], self.view[:, :2] + self.sizes - 1])
        if (how := self.resampling) is not None:
            centres, reach = how.origin + (ends + 0.5) * how.step, how.radius + 2
            ends = np.stack([centres.min(axis=0) - reach, centres.max(axis=0) + reach]).astype(np.int64)
        first, last = ends.clip(0, np.maximum(self.window[:, 2:] - 1, 0))
        return np.hstack([self.window[:, :2] + first, (last - first + 1).clip(0, self.window[:, 2:])])

    def part(self, rows: range) -> ImagePlan:
        """The plan of consecutive samples."""
        some, how, finish = slice(rows.start, rows.stop), self.resampling, self.finish
        if how is not None:
            how = how.taken(some)
        if finish is not None and len(finish.offset) > 1:
            finish = replace(finish, multiplier=finish.multiplier[some], offset=finish.offset[some])
        window, extent, view, flips = self.window[some], self.extent[some], self.view[some], self.flips[some]
        return ImagePlan(
            self.source.part(rows), self.on_gpu, window, how, extent, view, flips, finish, self.layout
        )

    def cropped(self, rectangles: Ints) -> ImagePlan | None:
        """Keeps these rectangles of the output. Where one overhangs, `finished` must follow."""
        view, window = np.array(rectangles, np.int64, order="C"), np.empty((len(self), 4), np.int64)
        overhangs = _compose(self.window, self.view, self.flips, view, window)
        if self.finish is not None or (overhangs and not self._views_all):
            return None
        if self.resampling is not None or overhangs:
            return replace(self, view=view)
        return replace(self, window=window, extent=window[:, 2:], view=_at_origin(window[:, 2:]))

    def resized(self, resampling: Resampling, sizes: Ints) -> ImagePlan | None:
        if self.resampling is not None or self.finish is not None or self.flips.any():
            return None
        return replace(self, resampling=resampling, extent=sizes, view=_at_origin(sizes))

    def flipped(self, flips: NDArray[np.bool_]) -> ImagePlan:
        return replace(self, flips=self.flips ^ flips)

    def finished(self, finish: Finish, layout: str) -> ImagePlan | None:
        return replace(self, finish=finish, layout=layout) if self.finish is None else None

    def without_finish(self) -> ImagePlan | None:
        """The plan up to its finish, in HWC order, where that makes uint8 pixels that need no filling."""
        bare = replace(self, finish=None, layout="HWC")
        return bare if self.finish is not None and bare.dtype == np.uint8 and not self.overhangs else None

    @property
    def overhangs(self) -> bool:
        corners = self.view[:, :2]
        return bool((corners < 0).any() or (corners + self.sizes > self.extent).any())

    @property
    def _views_all(self) -> bool:
        return bool((self.sizes == self.extent).all())


def _at_origin(sizes: Ints) -> Ints:
    rectangles = np.zeros((len(sizes), 4), np.int64)
    rectangles[:, 2:] = sizes
    return rectangles


@brief
def _compose(window: Ints, view: Ints, flips: HostArray, rectangles: Ints, in_source: Ints) -> bool:
    """Moves rectangles of a view into its extent, and into the source. Returns whether one overhangs."""
    overhangs = False
    for row in range(len(view)):
        for axis in range(2):
            corner, size = rectangles[row, axis], rectangles[row, 2 + axis]
            slack = view[row, 2 + axis] - size
            overhangs |= not 0 <= corner <= slack
            rectangles[row, axis] = view[row, axis] + (slack - corner if flips[row, axis] else corner)
            in_source[row, axis], in_source[row, 2 + axis] = window[row, axis] + rectangles[row, axis], size
    return overhangs
