"""Carries out an image plan on the GPU, sending each image to the decoder that suits it."""

import cupy
import numpy as np

from raydali.batch import Array, Batch, Ints, offsets_of
from raydali.cuda.drawing import Canvas
from raydali.cuda.jpeg.decoder import draw_jpegs, irregular_among
from raydali.cuda.jpeg.progressive.decoder import draw_progressive
from raydali.cuda.lane import pinned_bytes, upload
from raydali.cuda.png.decoder import draw_pngs
from raydali.cuda.routes import Route, host_pixels, routed
from raydali.cuda.surfaces import packed_surfaces
from raydali.cuda.video.colour import draw_frames
from raydali.fusion.plan import EncodedImages, ImagePlan
from raydali.fusion.video import EncodedFrames


def render(plan: ImagePlan, out: Array | None = None) -> Batch:
    shapes = plan.shapes
    offsets = offsets_of(shapes)
    data = cupy.empty(int(offsets[-1]), plan.dtype) if out is None else out
    canvas = Canvas(plan, data, offsets[:-1])
    if isinstance(plan.source, EncodedImages):
        _draw_files(canvas, plan.source)
    elif isinstance(plan.source, EncodedFrames):
        draw_frames(canvas, plan.source)
    else:
        _draw_pixels(canvas, plan.source, np.arange(len(plan)))
    return Batch(data, shapes, plan.layout)


def _draw_pixels(canvas: Canvas, images: Batch, rows: Ints) -> None:
    if not len(rows):
        return
    data = images.data if images.on_gpu else upload(images.data)
    shapes = np.ascontiguousarray(images.shapes)
    canvas.prepare(rows, packed_surfaces(data.data.ptr, data.itemsize, shapes, canvas.regions, rows)).launch()


def _draw_files(canvas: Canvas, images: EncodedImages) -> None:
    """Each decoder passes on the rows that it cannot take."""
    if images.routes is None:
        images = routed(images, pinned_bytes)
    for pixels in images.pixels:
        _draw_pixels(canvas, pixels, np.flatnonzero(pixels.shapes[:, 0]))
    decoders = {
        Route.GPU_PROGRESSIVE: draw_progressive,
        Route.GPU_PNG: draw_pngs,
        Route.GPU: _draw_with_nvjpeg if images.decoder == "nvjpeg" else draw_jpegs,
    }
    refused = np.concatenate(
        [draw(canvas, images, np.flatnonzero(images.routes == route)) for route, draw in decoders.items()]
    )
    if len(refused):
        refused.sort()
        _draw_pixels(canvas, host_pixels(images, refused, pinned_bytes), refused)


def _draw_with_nvjpeg(canvas: Canvas, images: EncodedImages, rows: Ints) -> Ints:
    from raydali.cuda.nvjpeg import draw_with_nvjpeg

    irregular = irregular_among(canvas, images, rows)  # nvJPEG makes up what a file lacks.
    unsupported = draw_with_nvjpeg(canvas, images, np.setdiff1d(rows, irregular))
    return np.concatenate([irregular, draw_jpegs(canvas, images, unsupported)])
