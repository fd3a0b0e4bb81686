"""Which decoder takes each image that is bound for the GPU, and the cores' share. This needs no GPU."""

import enum
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.counters import count, timed
from raydali.cpu.decode import decode_into
from raydali.cpu.threads import allowed_threads
from raydali.cuda.jpeg.layout import MAX_FILE_BYTES
from raydali.cuda.jpeg.progressive.layout import takes_progressive
from raydali.cuda.png.layout import takes_pngs
from raydali.fusion.plan import EncodedImages

_MOST_SERIAL_PIXELS = 1 << 22  # A larger image would hold up its launch, and a trainer, for over 50 ms.
_TURN_BYTES = 1 << 20  # The pixels that a core decodes before it looks whether the GPU is free.


class Route(enum.IntEnum):
    """A decoder. Those after `GPU` are serial: they take about as long over one file as a core does."""

    CPU = 0
    GPU = 1
    GPU_PROGRESSIVE = 2
    GPU_PNG = 3


def routes_of(images: EncodedImages) -> HostArray:
    """The `Route` of each image, unless a core gets to it first. That depends on the image alone."""
    routes = np.zeros(len(images.headers), np.uint8)
    if images.decoder == "cpu":
        return routes
    is_plain = (images.headers["is_plain"] != 0) & (images.dtype == np.uint8)
    if not is_plain.all():
        routes[takes_progressive(images) & (images.dtype == np.uint8)] = Route.GPU_PROGRESSIVE
        routes[takes_pngs(images)] = Route.GPU_PNG
        routes[images.shapes[:, 0] * images.shapes[:, 1] > _MOST_SERIAL_PIXELS] = Route.CPU
    routes[is_plain & (images.files.shapes[:, 0] <= MAX_FILE_BYTES)] = Route.GPU
    return routes


def routed(images: EncodedImages, allocate: Callable[[int], HostArray]) -> EncodedImages:
    """The images with their routes, and with the pixels of those that the GPU does not take."""
    routes = routes_of(images)
    if images.verdicts is not None and images.verdicts.suspects:
        routes[np.isin(images.positions, list(images.verdicts.suspects))] = Route.CPU
    rows = np.flatnonzero(routes == Route.CPU)
    return replace(images, routes=routes, pixels=(host_pixels(images, rows, allocate),) if len(rows) else ())


def decoded_ahead(
    images: EncodedImages, allocate: Callable[[int], HostArray], may_go_on: Callable[[int], bool]
) -> EncodedImages:
    """Routed images, of which the cores have taken from the serial decoders for as long as they may.

    A launch takes as long as its largest file, so those go first. `may_go_on` is told the bytes taken so far.
    """
    assert images.routes is not None
    routes, pixels = images.routes.copy(), list(images.pixels)
    queue = np.flatnonzero(routes > Route.GPU)
    queue = queue[np.argsort(-images.files.shapes[queue, 0], kind="stable")]
    ends = np.cumsum(images.shapes[queue].prod(axis=1) * images.dtype.itemsize)
    threads, taken, size = allowed_threads(), 0, 0
    while taken < len(queue) and may_go_on(size):
        rows = queue[taken : max(taken + threads, ends.searchsorted(size + threads * _TURN_BYTES))]
        pixels.append(host_pixels(images, rows, allocate))
        routes[rows], taken, size = Route.CPU, taken + len(rows), size + pixels[-1].data.nbytes
    return replace(images, routes=routes, pixels=tuple(pixels))


def host_pixels(images: EncodedImages, rows: Ints, allocate: Callable[[int], HostArray]) -> Batch:
    """A batch in which these rows are decoded, and the others are empty."""
    shapes = np.zeros_like(images.shapes)
    shapes[rows] = images.shapes[rows]
    pixels = Batch(
        allocate(int(shapes.prod(axis=1).sum()) * images.dtype.itemsize).view(images.dtype), shapes
    )
    with timed("cpu_decode"):
        reasons = decode_into(images, rows, pixels)
    images.fail(reasons)
    count("images.cpu", len(rows) - len(reasons))
    return pixels
