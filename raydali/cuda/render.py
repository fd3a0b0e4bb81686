"""Carries out an image plan on the GPU, sending each image to the decoder that suits it."""

import cupy
import numpy as np

from raydali.batch import Array, Batch, Ints, offsets_of
from raydali.cuda.drawing import Canvas
from raydali.cuda.jpeg.decoder import draw_jpegs, irregular_among
from raydali.cuda.jpeg.progressive.decoder import draw_progressive
from raydali.cuda.lane import pinned_bytes, upload
from raydali.cuda.routes import host_pixels, with_host_pixels
from raydali.cuda.surfaces import surfaces_at
from raydali.fusion.plan import EncodedImages, ImagePlan


def render(plan: ImagePlan, out: Array | None = None) -> Batch:
    shapes = plan.shapes
    offsets = offsets_of(shapes)
    data = cupy.empty(int(offsets[-1]), plan.dtype) if out is None else out
    canvas = Canvas(plan, data, offsets[:-1])
    if isinstance(plan.source, EncodedImages):
        _draw_files(canvas, plan.source)
    else:
        _draw_pixels(canvas, plan.source, np.arange(len(plan)))
    return Batch(data, shapes, plan.layout)


def _draw_pixels(canvas: Canvas, images: Batch, rows: Ints) -> None:
    if not len(rows):
        return
    data = images.data if images.on_gpu else upload(images.data)
    columns, channels, regions = images.shapes[rows, 1], images.shapes[rows, 2], canvas.regions[rows]
    corners = images.offsets[rows] + (regions[:, 0] * columns + regions[:, 1]) * channels
    canvas.prepare(rows, surfaces_at(data.data.ptr + corners * data.itemsize, columns, channels)).launch()


def _draw_files(canvas: Canvas, images: EncodedImages) -> None:
    """Each decoder passes on the rows that it cannot take."""
    pixels = images.pixels if images.pixels is not None else with_host_pixels(images, pinned_bytes).pixels
    assert pixels is not None
    is_decoded = pixels.shapes[:, 0] > 0
    _draw_pixels(canvas, pixels, np.flatnonzero(is_decoded))
    is_progressive = images.headers["progressive_scans"] > 0
    refused = draw_progressive(canvas, images, np.flatnonzero(~is_decoded & is_progressive))
    rows = np.flatnonzero(~is_decoded & ~is_progressive)
    if images.decoder == "nvjpeg":
        from raydali.cuda.nvjpeg import draw_with_nvjpeg

        irregular = irregular_among(canvas, images, rows)  # nvJPEG makes up what a file lacks.
        rows = draw_with_nvjpeg(canvas, images, np.setdiff1d(rows, irregular))
        refused = np.concatenate([refused, irregular])
    if len(refused := np.concatenate([refused, draw_jpegs(canvas, images, rows)])):
        refused.sort()
        _draw_pixels(canvas, host_pixels(images, refused, pinned_bytes), refused)
