"""Carries out an image plan. Each thread takes a chunk of images at a time: one large, or many small."""

from dataclasses import replace

import numpy as np
from numpy.typing import DTypeLike

from raydali.batch import Array, Batch, HostArray, Ints, offsets_of, saturate
from raydali.counters import count, timed
from raydali.cpu import regions
from raydali.cpu.decode import decode
from raydali.cpu.resample import nearest, resample
from raydali.cpu.threads import for_each_row
from raydali.cpu.video.frames import for_each_frame
from raydali.errors import BadRowsError
from raydali.fusion.plan import EncodedImages, Finish, ImagePlan, Resampling
from raydali.fusion.video import EncodedFrames
from raydali.graph.enums import DALIInterpType

_CHUNK = 1 << 17  # The numbers read and written that make a call from Python worth its cost.
_NEAREST = int(DALIInterpType.INTERP_NN)
_BYTE_VALUES = np.arange(256, dtype=np.float32)


def render(plan: ImagePlan, out: Array | None = None) -> Batch:
    """The plan's images, written to the flat buffer `out` if one is given."""
    shapes = plan.shapes
    data = np.empty(shapes.prod(axis=1).sum(), plan.dtype) if out is None else out
    if len(plan):
        with timed("video" if isinstance(plan.source, EncodedFrames) else "render"):
            rendering = _Rendering(plan, data)
            if isinstance(plan.source, EncodedFrames):
                for_each_frame(plan.source, plan.needed, rendering.render_frame)
            else:
                for_each_row(rendering.render_chunk, range(len(rendering.bounds) - 1))
        if isinstance(plan.source, EncodedImages):
            plan.source.fail(rendering.bad)
            count("images.cpu", len(plan) - len(rendering.bad))
    return Batch(data, shapes, plan.layout)


class _Rendering:
    """Works out, for the whole batch at once, where each image is read and written."""

    def __init__(self, plan: ImagePlan, target: HostArray) -> None:
        self.plan, self.target, self.target_bits = plan, target, regions.bits(target)
        self.bad: dict[int, str] = {}
        self.source = plan.source
        if isinstance(self.source, EncodedImages):
            self.source = replace(self.source, windows=plan.window)
        corners, sizes = plan.view[:, :2], plan.sizes
        self.visible = plan.view
        places = regions.packed(np.column_stack([sizes, plan.channels]), plan.layout == "CHW")
        self.whole = self.places = regions.flipped(places, plan.flips) if plan.flips.any() else places
        self.fill: HostArray | None = None
        if plan.finish is not None and (plan.finish.channels is not None or plan.overhangs):
            inside = corners.clip(0, plan.extent)
            self.visible = np.hstack([inside, (corners + sizes).clip(0, plan.extent) - inside])
            self.places = regions.cut(self.whole, inside - corners, self.visible[:, 2:])
            self.fill = regions.bits(saturate(np.resize(plan.finish.fill, places[:, 6].max()), plan.dtype))

        self.source_offsets = offsets_of(plan.source.shapes)
        work = (self.source_offsets[:-1] + places[:, 0]) // _CHUNK
        if plan.resampling is not None:  # A chunk's images are all copied or all blended.
            self.are_copied = (plan.resampling.filter == _NEAREST).all(axis=1)
            work[1:] += (self.are_copied[1:] != self.are_copied[:-1]).cumsum()
        if isinstance(plan.source, EncodedFrames):  # Each is rendered as it leaves its decoder.
            work = np.arange(len(plan))
        self.bounds: list[int] = [0, *(np.flatnonzero(work[1:] != work[:-1]) + 1).tolist(), len(plan)]

        def in_chunks(shapes: Ints) -> Ints:
            """Packed regions, each counted from the start of its chunk."""
            images = regions.packed(shapes)
            if len(self.bounds) > 2:
                images[:, 0] -= images[work.searchsorted(work), 0]
            return images

        images = in_chunks(plan.source.shapes)
        if plan.resampling is None:
            self.windows = regions.cut(images, plan.window[:, :2] + self.visible[:, :2], self.visible[:, 2:])
        else:
            self.windows = regions.cut(images, plan.window[:, :2], plan.window[:, 2:])
        is_bytes = (plan.resampling or plan.source).dtype == np.uint8
        if plan.resampling is not None or not is_bytes:  # Only these pass through a buffer of their own.
            shapes = np.column_stack([self.visible[:, 2:], images[:, 6]])
            self.results, self.result_offsets = in_chunks(shapes), offsets_of(shapes)
        self.levels: HostArray | None = None
        if plan.finish is not None and is_bytes and plan.dtype != np.float32:
            levels = _BYTE_VALUES * plan.finish.multiplier[..., None] + plan.finish.offset[..., None]
            self.levels = regions.bits(saturate(levels, plan.dtype))

    def render_chunk(self, number: int) -> None:
        rows = slice(self.bounds[number], self.bounds[number + 1])
        self._render(self._source(rows), rows)

    def render_frame(self, row: int, pixels: HostArray) -> None:
        self._render(pixels, slice(row, row + 1))

    def _render(self, pixels: HostArray, rows: slice) -> None:
        where = self.windows[rows]
        if self.plan.resampling is not None:
            pixels, where = self._resampled(pixels, self.plan.resampling, rows), self.results[rows]
        if self.fill is not None:
            one_pixel = self.whole[rows] * (0, 0, 0, 0, 1, 1, 1) + (0, 0, 0, 1, 0, 0, 0)
            regions.copy(self.fill, one_pixel, self.target_bits, self.whole[rows])
        if self.plan.finish is None:
            regions.copy(regions.bits(pixels), where, self.target_bits, self.places[rows])
        else:
            self._finish(pixels, where, self.plan.finish, rows)

    def _finish(self, pixels: HostArray, where: Ints, finish: Finish, rows: slice) -> None:
        places = self.places[rows]
        factors = _rows_of(finish.multiplier, rows), _rows_of(finish.offset, rows)
        if self.levels is not None:
            regions.look_up(pixels, where, _rows_of(self.levels, rows), self.target_bits, places)
        elif finish.dtype == np.float32:
            pixels = pixels if pixels.dtype == np.uint8 else pixels.astype(np.float32, copy=False)
            regions.normalise(pixels, where, *factors, self.target, places)
        elif (finish.multiplier == 1).all() and not finish.offset.any():
            # Padding or converting alone must not round large integers or float64 to float32.
            regions.copy(regions.bits(saturate(pixels, finish.dtype)), where, self.target_bits, places)
        else:
            values, results = self._room_for_results(rows, np.float32), self.results[rows]
            regions.normalise(pixels.astype(np.float32, copy=False), where, *factors, values, results)
            regions.copy(regions.bits(saturate(values, finish.dtype)), results, self.target_bits, places)

    def _source(self, rows: slice) -> HostArray:
        source = self.source
        if isinstance(source, Batch):
            pixels: HostArray = source.data[self.source_offsets[rows.start] : self.source_offsets[rows.stop]]
            return pixels
        assert isinstance(source, EncodedImages)
        images = []
        for row in range(rows.start, rows.stop):
            try:
                images.append(decode(source, row).ravel())
            except BadRowsError as error:
                self.bad.update(error.reasons)
                images.append(np.zeros(source.shapes[row].prod(), source.dtype))
        return images[0] if len(images) == 1 else np.concatenate(images)

    def _resampled(self, pixels: HostArray, how: Resampling, rows: slice) -> HostArray:
        filters = how.origin[rows], how.step[rows], how.filter[rows], how.radius[rows]
        if self.are_copied[rows.start]:  # float32 would round large class ids.
            out = self._room_for_results(rows, pixels.dtype)
            nearest(regions.bits(pixels), self.windows[rows], self.visible[rows], filters, regions.bits(out))
            return saturate(out, how.dtype)
        working = np.uint8 if pixels.dtype == how.dtype == np.uint8 else np.float32
        out = self._room_for_results(rows, working)
        resample(pixels.astype(working, copy=False), self.windows[rows], self.visible[rows], filters, out)
        return out if out.dtype == how.dtype else saturate(out, how.dtype)

    def _room_for_results(self, rows: slice, dtype: DTypeLike) -> HostArray:
        return np.empty(self.result_offsets[rows.stop] - self.result_offsets[rows.start], dtype)


def _rows_of(table: HostArray, rows: slice) -> HostArray:
    return table if len(table) == 1 else table[rows]
