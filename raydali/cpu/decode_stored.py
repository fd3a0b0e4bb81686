"""Decodes, with no Python between one image and the next, the files that store the very pixels wanted.

Every image that a Python thread decodes makes the GIL change hands. With many threads that takes longer than
a small image does, and starves the thread that feeds the GPU.
"""

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.cpu.atomic import fetch_and_add
from raydali.cpu.formats.png import decode_stored as decode_png
from raydali.cpu.formats.png_chunks import link_libdeflate
from raydali.cpu.formats.webp import decode_stored as decode_webp
from raydali.cpu.formats.webp import link_libwebp
from raydali.fusion.plan import EncodedImages
from raydali.graph.enums import DALIImageType
from raydali.jit import compiled

_FIRST_BYTES = 0x89, ord("R")
_UNCONVERTED = (DALIImageType.RGB, DALIImageType.GRAY, DALIImageType.ANY_DATA)


class StoredQueue:
    """PNG and WebP files that any number of threads `drain` into `out`.

    Attributes:
        rows: Those of the given rows that are worth trying, in the given order.
        is_done: For each of them, whether it has been decoded. The rest are for the usual route.
    """

    def __init__(self, images: EncodedImages, rows: Ints, out: Batch) -> None:
        wanted, headers = images.wanted, images.headers[rows]
        holds_bytes = np.can_cast(np.uint8, wanted.dtype) and wanted.dtype != np.float16
        is_plain = (
            holds_bytes if wanted.is_mask else wanted.dtype == np.uint8 and wanted.colour in _UNCONVERTED
        )
        is_png_or_webp = np.isin(images.files.data[images.files.offsets[rows]], _FIRST_BYTES)
        self.rows = rows[is_png_or_webp & (headers["orientation"] == 1) & is_plain]
        self.is_done = np.zeros(len(self.rows), np.bool_)
        self._images, self._out, self._next = images, out, np.zeros(1, np.int64)
        if len(self.rows):
            self._windows = np.ascontiguousarray(images.needed_windows)
            link_libdeflate()
            link_libwebp()

    def drain(self) -> None:
        files, out = self._images.files, self._out
        arguments = files.data, files.offsets, out.data, out.offsets, np.ascontiguousarray(out.shapes)
        _drain(*arguments, self._windows, self._images.wanted.is_mask, self.rows, self._next, self.is_done)


@compiled
def _drain(
    files: HostArray,
    file_offsets: Ints,
    out: HostArray,
    out_offsets: Ints,
    shapes: Ints,
    windows: Ints,
    is_mask: bool,
    rows: Ints,
    counter: Ints,
    is_done: HostArray,
) -> None:
    while True:
        turn = fetch_and_add(np.int64(counter.ctypes.data), 1)
        if turn >= len(rows):
            return
        row = rows[turn]
        file, target = (
            files[file_offsets[row] : file_offsets[row + 1]],
            out[out_offsets[row] : out_offsets[row + 1]],
        )
        room = target.view(np.uint8) if target.itemsize == 1 else np.empty(len(target), np.uint8)
        height, width, channels = shapes[row]
        is_done[turn] = decode_png(file, channels, is_mask, room) or decode_webp(
            file, height, width, windows[row], room
        )
        if is_done[turn] and target.itemsize > 1:  # A mask's ids, in a wider type.
            for at in range(len(target)):
                target[at] = room[at]
