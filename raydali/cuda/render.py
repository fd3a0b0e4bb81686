"""Carries out an image plan on the GPU, sending each image to the decoder that suits it."""

from collections.abc import Sequence

import cupy
import numpy as np

from raydali.batch import Array, Batch, HostArray, Ints, offsets_of
from raydali.counters import count, timed
from raydali.cpu.decode import decode
from raydali.cpu.threads import for_each_row
from raydali.cuda.drawing import Canvas
from raydali.cuda.jpeg import layout
from raydali.cuda.jpeg.decoder import draw_jpegs, irregular_among
from raydali.cuda.lane import pinned_bytes, upload
from raydali.cuda.surfaces import surfaces_at
from raydali.fusion.plan import EncodedImages, ImagePlan


def render(plan: ImagePlan, out: Array | None = None) -> Batch:
    shapes = plan.shapes
    offsets = offsets_of(shapes)
    data = cupy.empty(int(offsets[-1]), plan.dtype) if out is None else out
    _draw(plan, data, offsets[:-1])
    return Batch(data, shapes, plan.layout)


def render_apart(plan: ImagePlan, shares: Sequence[range], outs: Sequence[Array]) -> list[Batch]:
    """Like `render`, with a buffer for each run of rows. The kernels reach all of them from the first."""
    shapes = plan.shapes
    starts, batches = offsets_of(shapes)[:-1], []
    for rows, out in zip(shares, outs, strict=True):
        distance = (out.data.ptr - outs[0].data.ptr) // out.itemsize
        starts[rows.start : rows.stop] += distance - starts[rows.start]
        batches.append(Batch(out, shapes[rows.start : rows.stop], plan.layout))
    _draw(plan, outs[0], starts)
    return batches


def _draw(plan: ImagePlan, out: Array, starts: Ints) -> None:
    canvas = Canvas(plan, out, starts)
    if isinstance(plan.source, EncodedImages):
        _draw_files(canvas, plan.source)
    else:
        _draw_pixels(canvas, plan.source)


def _draw_pixels(canvas: Canvas, images: Batch) -> None:
    data = images.data if images.on_gpu else upload(images.data)
    columns, channels = images.shapes[:, 1], images.shapes[:, 2]
    corners = images.offsets[:-1] + (canvas.regions[:, 0] * columns + canvas.regions[:, 1]) * channels
    surfaces = surfaces_at(data.data.ptr + corners * data.itemsize, columns, channels)
    canvas.prepare(np.arange(len(images)), surfaces).launch()


def _draw_files(canvas: Canvas, images: EncodedImages) -> None:
    """Each decoder passes on the rows that it cannot take. Which those are depends on each image alone."""
    suits_gpu = images.headers["is_plain"] != 0
    if images.decoder == "cpu" or images.dtype != np.uint8:
        suits_gpu[:] = False
    elif images.files.data.size > layout.MAX_FILE_BYTES:
        suits_gpu &= images.files.shapes[:, 0] <= layout.MAX_FILE_BYTES
    (rows,) = suits_gpu.nonzero()
    if images.decoder == "nvjpeg":
        from raydali.cuda.nvjpeg import draw_with_nvjpeg

        suits_gpu[irregular_among(canvas, images, rows)] = False  # nvJPEG makes up what a file lacks.
        rows = draw_with_nvjpeg(canvas, images, np.flatnonzero(suits_gpu))
    refused = draw_jpegs(canvas, images, rows)
    count("images.gpu", len(rows) - len(refused))
    if len(rows) - len(refused) < len(suits_gpu):
        suits_gpu[refused] = False
        _draw_with_cpu_decoder(canvas, images, np.flatnonzero(~suits_gpu))


def _draw_with_cpu_decoder(canvas: Canvas, images: EncodedImages, rows: Ints) -> None:
    if not len(rows):
        return
    shapes = np.column_stack([canvas.regions[rows, 2:], images.shapes[rows, 2]])
    staged = pinned_bytes(int(offsets_of(shapes)[-1]) * images.dtype.itemsize)
    regions = Batch(staged.view(images.dtype), shapes)
    targets: dict[int, HostArray] = {row: regions.sample(at) for at, row in enumerate(rows.tolist())}

    def decode_region(row: int) -> None:
        top, left, height, width = canvas.regions[row]
        targets[row][:] = decode(images, row)[top : top + height, left : left + width]

    with timed("cpu_decode"):
        for_each_row(decode_region, list(targets))
    count("images.cpu", len(rows))
    pixels = upload(staged)
    corners = pixels.data.ptr + regions.offsets[:-1] * images.dtype.itemsize
    canvas.prepare(rows, surfaces_at(corners, shapes[:, 1], shapes[:, 2])).launch()
