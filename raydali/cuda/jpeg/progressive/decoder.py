"""Launches the progressive decoder's kernels."""

import functools
from typing import Any

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.cuda.compiler import kernel
from raydali.cuda.drawing import Canvas
from raydali.cuda.jpeg.decoder import assemble_pixels, records_of, refused_among
from raydali.cuda.jpeg.layout import IMAGE, SHAPE, SPAN_THREADS, VERDICT, surfaces
from raydali.cuda.jpeg.progressive import layout
from raydali.cuda.lane import Lane, current_lane, pinned_bytes
from raydali.cuda.verdicts import report
from raydali.cuda.workspace import Arena
from raydali.fusion.plan import EncodedImages

_TABLE_THREADS, _WARP = 256, 32


def draw_progressive(canvas: Canvas, images: EncodedImages, rows: Ints) -> Ints:
    """Like `draw_jpegs`, for ascending rows that `layout.takes_progressive` allows."""
    if not len(rows):
        return rows
    lane, records, verdicts = current_lane(), records_of(canvas, images, rows), []
    scripts, scans, totals = layout.describe(images.headers, images.files.data, rows, records)
    done = 0
    while done < len(rows):
        with lane.arena() as arena:
            part = _Part(lane, arena, images.files.data, records[done:], scripts[done:], scans, totals[done:])
            strokes = [
                canvas.prepare(rows[done + first : done + stop], surfaces(part.records[first:stop]))
                for first, stop, _, _ in part.rounds
            ]
            part.locate_blocks()
            for round_, stroke in zip(part.rounds, strokes, strict=True):
                part.make_pixels(*round_)
                stroke.launch()
            verdicts.append(part.verdicts())
        done += part.count
    return report(images, "images.gpu_progressive", len(rows), lambda: refused_among(rows, records, verdicts))


class _Part:
    """As many of some images as fit an arena, uploaded to it.

    Attributes:
        rounds: The arguments of each call of `make_pixels`, which overwrites the pixels of the last.
    """

    def __init__(
        self,
        lane: Lane,
        arena: Arena,
        files: HostArray,
        records: HostArray,
        scripts: HostArray,
        all_scans: HostArray,
        totals: HostArray,
    ) -> None:
        count, places = layout.place(records, totals, arena.budget)
        before, after = totals[0], totals[count]
        records, scripts, scans = (
            records[:count],
            scripts[:count],
            all_scans[before["scans"] : after["scans"]],
        )
        self._lane, self.count, self.records = lane, count, records
        self._scan_count, self._chunks = len(scans), int(after["chunks"] - before["chunks"])
        self._images = base = arena.reserve(places.end)
        self._at = layout.Places(*(base + place for place in places))
        self.rounds: list[list[int]] = layout.bind(records, scripts, scans, totals, places, base).tolist()

        lane.copy_to(self._at.files, _packed(files, records, int(after["files"] - before["files"])))
        staged = pinned_bytes(places.scans + scans.nbytes)
        staged.data[:] = b"".join(table.tobytes() for table in (records, scripts, scans))  # Keeps the GIL.
        lane.copy_to(base, staged)
        lane.clear(self._at.verdicts, places.files - places.verdicts)

    def locate_blocks(self) -> None:
        at, count, kernels = self._at, np.int32(self._scan_count), _kernels()
        kernels["build_scan_tables"]((self._scan_count, 3), (_TABLE_THREADS,), (at.scans,))
        kernels["survey_scans"]((self._chunks,), (SPAN_THREADS,), (at.scans, count, at.contents))
        kernels["unstuff_scans"](
            (self._chunks,), (SPAN_THREADS,), (at.scans, count, at.contents, at.unstuffed)
        )
        kernels["locate_scan_blocks"]((self._scan_count,), (_WARP,), (at.scans, at.unstuffed, at.next_scan))

    def make_pixels(self, first: int, stop: int, block_tiles: int, pixel_tiles: int) -> None:
        images, count = self._images + first * IMAGE.itemsize, np.int32(stop - first)
        scripts = self._at.scripts + first * layout.SCRIPT.itemsize
        verdicts = self._at.verdicts + first * VERDICT.itemsize
        _kernels()["gather_blocks"](
            (block_tiles,), (SHAPE["TILE_BLOCKS"],), (images, count, scripts, verdicts)
        )
        assemble_pixels(pixel_tiles, images, count, verdicts)

    def verdicts(self) -> HostArray:
        """Queues the copy of the verdicts to the host."""
        return self._lane.copy_from(self._at.verdicts, self.count * VERDICT.itemsize)


def _packed(files: HostArray, records: HostArray, size: int) -> HostArray:
    """The `size` bytes of these images' files, without the other files that lie between them."""
    start, last = int(records[0]["file"]), records[-1]
    if last["file"] + last["end"] == start + size:
        return files[start : start + size]
    packed = pinned_bytes(size)
    layout.pack_files(files, records, packed)
    return packed


@functools.cache
def _kernels() -> dict[str, Any]:
    files = {
        "prepare": ("build_scan_tables", "survey_scans", "unstuff_scans"),
        "entropy": ("locate_scan_blocks",),
        "blocks": ("gather_blocks",),
    }
    return {
        name: kernel(f"jpeg/progressive/{file}.cu", name, **SHAPE) for file in files for name in files[file]
    }
