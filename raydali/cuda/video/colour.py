"""Draws frames from the planes that the host has decoded, a few at a time."""

import cupy
import numpy as np

from raydali.batch import Ints
from raydali.cpu import regions
from raydali.cpu.video.colour import FRACTION_BITS, conversions
from raydali.cpu.video.frames import with_planes
from raydali.cuda.compiler import blocks_for, kernel
from raydali.cuda.drawing import Canvas
from raydali.cuda.jobs import THREADS, Tables
from raydali.cuda.lane import pinned_bytes, upload
from raydali.cuda.surfaces import surfaces_at
from raydali.fusion.video import BLANK, EncodedFrames

_CHUNK_BYTES = 64 << 20  # The planes and full-size pixels that are on the GPU at once.
_PIXELS_PER_BLOCK = 8 * THREADS


def draw_frames(canvas: Canvas, frames: EncodedFrames) -> None:
    if frames.planes is None:
        frames = with_planes(frames, pinned_bytes)
    assert frames.planes is not None and frames.plane_starts is not None
    needed, is_blank = canvas.regions, frames.numbers == BLANK
    targets = regions.packed(np.column_stack([needed[:, 2:], frames.shapes[:, 2]]))
    table, areas = conversions(frames, needed, targets), needed[:, 2] * needed[:, 3]
    sizes = np.array([clip.video.picture.nbytes for clip in frames.clips])[frames.owners] * ~is_blank
    layouts = np.column_stack([frames.plane_starts, _plane_layouts(frames)])
    layouts[is_blank, 1] = 0
    chunks = np.cumsum(sizes + 3 * areas) // _CHUNK_BYTES
    convert = kernel("video/colour.cu", "convert", FRACTION_BITS=FRACTION_BITS)
    for rows in np.split(np.arange(len(table)), np.flatnonzero(np.diff(chunks)) + 1):
        jobs, planes, places = table[rows], layouts[rows], targets[rows, 0] - targets[rows[0], 0]
        first, stop = planes[:, 0].min(), (planes[:, 0] + sizes[rows]).max()
        planes[:, 0] -= first
        jobs["target"] -= targets[rows[0], 0]
        stored, pixels = upload(frames.planes[first:stop]), cupy.empty(3 * int(areas[rows].sum()), np.uint8)
        tables, share = Tables(jobs, planes), blocks_for(areas[rows].sum(), len(rows) * _PIXELS_PER_BLOCK)
        convert((share * len(rows),), (THREADS,), (np.int32(share), stored, pixels, *tables.addresses))
        surfaces = surfaces_at(pixels.data.ptr + places, needed[rows, 3], frames.shapes[rows, 2])
        canvas.prepare(rows, surfaces).launch()
        del stored, pixels  # The next chunk takes their memory, after this one in the stream.


def _plane_layouts(frames: EncodedFrames) -> Ints:
    """`Planes` of colour.cu for each row, without its start."""
    layouts = []
    for clip in frames.clips:
        (height, width), (chroma_height, chroma_width), _ = clip.video.picture.plane_shapes
        value_bytes = clip.video.picture.dtype.itemsize
        layouts.append((value_bytes, width, height * width, chroma_width, chroma_height * chroma_width))
    return np.asarray(np.array(layouts, np.int64)[frames.owners])
