"""Draws frames from their planes, a few at a time."""

import cupy
import numpy as np

from raydali.batch import Ints
from raydali.cpu import regions
from raydali.cpu.video.colour import FRACTION_BITS, conversions
from raydali.cuda.compiler import blocks_for, kernel
from raydali.cuda.drawing import Canvas
from raydali.cuda.jobs import PIXELS_PER_BLOCK, THREADS, Tables
from raydali.cuda.lane import pinned_bytes, upload
from raydali.cuda.surfaces import surfaces_at
from raydali.cuda.video.planes import with_planes
from raydali.fusion.video import BLANK, DecodedFrames, EncodedFrames

_CHUNK_BYTES = 64 << 20  # The planes and full-size pixels that are on the GPU at once.


def draw_frames(canvas: Canvas, frames: EncodedFrames) -> None:
    decoded = frames.decoded or with_planes(frames, pinned_bytes).decoded
    assert decoded is not None
    needed, is_blank = canvas.regions, frames.numbers == BLANK
    targets = regions.packed(np.column_stack([needed[:, 2:], frames.shapes[:, 2]]))
    table, areas = conversions(frames, needed, targets), needed[:, 2] * needed[:, 3]
    sizes = np.array([clip.video.picture.nbytes for clip in frames.clips])[frames.owners] * ~is_blank
    layouts = _plane_layouts(frames, decoded)
    layouts[is_blank, 1] = 0
    chunks = np.cumsum(sizes + 3 * areas) // _CHUNK_BYTES
    convert = kernel("video/colour.cu", "convert", FRACTION_BITS=FRACTION_BITS)
    for rows in np.split(np.arange(len(table)), np.flatnonzero(np.diff(chunks)) + 1):
        jobs, planes, places = table[rows], layouts[rows], targets[rows, 0] - targets[rows[0], 0]
        first, stop = planes[:, 0].min(), (planes[:, 0] + sizes[rows]).max()
        planes[:, 0] -= first
        jobs["target"] -= targets[rows[0], 0]
        stored, pixels = upload(decoded.data[first:stop]), cupy.empty(3 * int(areas[rows].sum()), np.uint8)
        tables, share = Tables(jobs, planes), blocks_for(areas[rows].sum(), len(rows) * PIXELS_PER_BLOCK)
        convert((share * len(rows),), (THREADS,), (np.int32(share), stored, pixels, *tables.addresses))
        surfaces = surfaces_at(pixels.data.ptr + places, needed[rows, 3], frames.shapes[rows, 2])
        canvas.prepare(rows, surfaces).launch()
        del stored, pixels  # The next chunk takes their memory, after this one in the stream.


def _plane_layouts(frames: EncodedFrames, decoded: DecodedFrames) -> Ints:
    """`Planes` of colour.cu for each row."""
    layouts = []
    for clip in frames.clips:
        picture = clip.video.picture
        (height, width), (chroma_height, chroma_width), _ = picture.plane_shapes
        common = picture.dtype.itemsize, width, height * width, chroma_width
        layouts.append([(*common, 1, chroma_height * chroma_width, 0), (*common, 2, 1, -picture.depth % 8)])
    chosen = np.array(layouts, np.int64)[frames.owners, decoded.is_interleaved.view(np.uint8)]
    return np.column_stack([decoded.starts, chosen])
