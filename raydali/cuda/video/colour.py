"""Draws frames from their planes, as many at a time as fit an arena with their full-size pixels."""

import numpy as np

from raydali.batch import Ints
from raydali.cpu import regions
from raydali.cpu.video.colour import FRACTION_BITS, conversions
from raydali.cuda.compiler import blocks_for, kernel
from raydali.cuda.drawing import Canvas
from raydali.cuda.jobs import PIXELS_PER_BLOCK, THREADS, Tables
from raydali.cuda.lane import current_lane, pinned_bytes
from raydali.cuda.surfaces import surfaces_at
from raydali.cuda.video.planes import with_planes
from raydali.cuda.workspace import Arena
from raydali.fusion.video import BLANK, DecodedFrames, EncodedFrames


def draw_frames(canvas: Canvas, frames: EncodedFrames) -> None:
    decoded = frames.decoded or with_planes(frames, pinned_bytes).decoded
    assert decoded is not None
    needed, is_blank = canvas.regions, frames.numbers == BLANK
    targets = regions.packed(np.column_stack([needed[:, 2:], frames.shapes[:, 2]]))
    table, areas = conversions(frames, needed, targets), needed[:, 2] * needed[:, 3]
    sizes = np.array([clip.video.picture.nbytes for clip in frames.clips])[frames.owners] * ~is_blank
    layouts = _plane_layouts(frames, decoded)
    layouts[is_blank, 1] = 0
    ends, done, lane = np.cumsum(sizes + 3 * areas), 0, current_lane()
    convert = kernel("video/colour.cu", "convert", FRACTION_BITS=FRACTION_BITS)

    def draw(rows: Ints, arena: Arena) -> None:
        jobs, planes, places = table[rows], layouts[rows], targets[rows, 0] - targets[rows[0], 0]
        first, stop = int(planes[:, 0].min()), int((planes[:, 0] + sizes[rows]).max())
        planes[:, 0] -= first
        jobs["target"] -= targets[rows[0], 0]
        stored = arena.reserve(stop - first + 3 * int(areas[rows].sum()))
        pixels = stored + stop - first
        lane.copy_to(stored, decoded.data[first:stop])
        tables, share = Tables(jobs, planes), blocks_for(areas[rows].sum(), len(rows) * PIXELS_PER_BLOCK)
        stroke = canvas.prepare(rows, surfaces_at(pixels + places, needed[rows, 3], frames.shapes[rows, 2]))
        convert((share * len(rows),), (THREADS,), (np.int32(share), stored, pixels, *tables.addresses))
        stroke.launch()

    while done < len(ends):
        with lane.arena() as arena:
            fitting = int(ends.searchsorted(arena.budget + (ends[done - 1] if done else 0), "right"))
            draw(rows := np.arange(done, max(fitting, done + 1)), arena)
        done += len(rows)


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
