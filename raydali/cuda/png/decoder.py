"""Launches the decoder's kernels."""

import functools
from typing import Any

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.cuda.compiler import kernel
from raydali.cuda.drawing import Canvas
from raydali.cuda.lane import current_lane, pinned_bytes
from raydali.cuda.png import layout
from raydali.cuda.verdicts import report
from raydali.cuda.workspace import Arena
from raydali.fusion.plan import EncodedImages

_THREADS = 256


def draw_pngs(canvas: Canvas, images: EncodedImages, rows: Ints) -> Ints:
    """Decodes and draws these ascending rows, which `takes_pngs`, and returns those that the CPU must decode.

    Where the images have `verdicts`, it does not wait to learn which are irregular, but reports them there.
    """
    if not len(rows):
        return rows
    lane, pngs = current_lane(), _Pngs(canvas, images, rows)
    parts: list[tuple[Ints, HostArray]] = []
    done, too_large = 0, []
    while done < len(rows):
        with lane.arena() as arena:
            verdicts = pngs.draw_from(done, arena)
        if len(verdicts):
            parts.append((rows[done : done + len(verdicts)], verdicts))
        else:
            too_large.append(done)
        done += max(len(verdicts), 1)

    def find_refused() -> Ints:
        return np.concatenate([rows[:0], *(own[verdicts["is_refused"] != 0] for own, verdicts in parts)])

    refused = report(images, "images.gpu_png", len(rows) - len(too_large), find_refused)
    return np.concatenate([refused, rows[too_large]])


class _Pngs:
    """Some rows of a batch of files, which are drawn a part at a time."""

    def __init__(self, canvas: Canvas, images: EncodedImages, rows: Ints) -> None:
        self._canvas, self._files, self._rows, wanted = canvas, images.files, rows, images.wanted
        self._item_bytes, self._kernels = wanted.dtype.itemsize, _kernels(wanted.dtype, wanted.is_mask)
        self._records = records = np.zeros(len(rows), layout.IMAGE)
        self._pieces = layout.describe(images.files.data, images.files.offsets, rows, images.headers, records)
        most_id = layout.highest_id(wanted.dtype) if wanted.is_mask else 0
        shapes = np.ascontiguousarray(images.shapes)
        layout.choose_regions(rows, canvas.regions, shapes, int(wanted.colour), most_id, records)

    def draw_from(self, first: int, arena: Arena) -> HostArray:
        """Queues as many as fit the arena, from the `first`. Returns where their verdicts will arrive."""
        lane, offsets = current_lane(), self._files.offsets
        records, rows = self._records[first:], self._rows[first:]
        count, areas, first_piece, last_piece, tiles = layout.place(
            records, rows, offsets, len(self._pieces), self._item_bytes, arena.wide_budget
        )
        if not count:
            return np.empty(0, layout.VERDICT)
        records, rows, pieces = records[:count], rows[:count], self._pieces[first_piece:last_piece]
        staged, verdict_bytes = pinned_bytes(records.nbytes + pieces.nbytes), count * layout.VERDICT.itemsize
        staged[: records.nbytes], staged[records.nbytes :] = records.view(np.uint8), pieces.view(np.uint8)
        memory = arena.reserve(areas + verdict_bytes + staged.nbytes)
        verdicts, images = memory + areas, memory + areas + verdict_bytes

        # As for JPEG, everything is uploaded before the first launch, so that the kernels come as one burst.
        lane.copy_to(memory, self._files.data[offsets[rows[0]] : offsets[rows[-1] + 1]])
        lane.copy_to(images, staged)
        surfaces = layout.surfaces(records, rows, self._canvas.regions, memory, self._item_bytes)
        stroke = self._canvas.prepare(rows, surfaces)

        kernels, shape = self._kernels, layout.SHAPE
        if len(pieces):
            arguments = memory, images, np.int32(count), images + records.nbytes
            kernels["join"]((len(pieces),), (_THREADS,), arguments)
        kernels["inflate"]((count,), (shape["SLICES"],), (memory, images, verdicts))
        kernels["resolve"]((count,), (shape["COPY_THREADS"],), (memory, images, verdicts))
        kernels["unfilter"]((count,), (shape["BAND_ROWS"],), (memory, images, verdicts))
        kernels["convert"]((tiles,), (_THREADS,), (memory, images, np.int32(count), verdicts))
        stroke.launch()
        return lane.copy_from(verdicts, verdict_bytes).view(layout.VERDICT)


@functools.cache
def _kernels(dtype: np.dtype[Any], is_mask: bool) -> dict[str, Any]:
    files = {"join": "inflate", "inflate": "inflate", "resolve": "copies", "unfilter": "filters"}
    kernels = {name: kernel(f"png/{file}.cu", name, **layout.SHAPE) for name, file in files.items()}
    wanted: dict[str, Any] = {"OUT": dtype, "IS_MASK": is_mask, "HIGHEST_ID": layout.highest_id(dtype)}
    return kernels | {"convert": kernel("png/pixels.cu", "convert", **layout.SHAPE, **wanted)}
