"""Launches the decoder's kernels."""

import functools
from typing import Any

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.cuda.compiler import kernel
from raydali.cuda.drawing import Canvas
from raydali.cuda.jobs import Tables
from raydali.cuda.jpeg import layout
from raydali.cuda.lane import Lane, current_lane, pinned_bytes
from raydali.cuda.verdicts import report
from raydali.cuda.workspace import Arena
from raydali.fusion.plan import EncodedImages

_SUM_THREADS = 512


def draw_jpegs(canvas: Canvas, images: EncodedImages, rows: Ints) -> Ints:
    """Decodes and draws these ascending rows of plain JPEGs, and returns those that the CPU must decode.

    Where the images have `verdicts`, it does not wait to learn which those are, but reports them there.
    """
    if not len(rows):
        return rows
    lane, records, verdicts = current_lane(), records_of(canvas, images, rows), []
    done = 0
    while done < len(rows):
        with lane.arena() as arena:
            # Everything is uploaded before the first launch, so that the kernels reach the GPU as one
            # burst: a trainer on the same GPU loses its turn once, not once a gap.
            part = _Part(lane, arena, images.files.data, records[done:])
            stroke = canvas.prepare(rows[done : done + part.count], layout.surfaces(part.records))
            part.launch()
            stroke.launch()
            verdicts.append(part.verdicts())
        done += part.count
    return report(images, "images.gpu", len(rows), lambda: refused_among(rows, records, verdicts))


def irregular_among(canvas: Canvas, images: EncodedImages, rows: Ints) -> Ints:
    """Those of these ascending rows of plain JPEGs that `draw_jpegs` would refuse. It makes no pixels."""
    if not len(rows):
        return rows
    lane, records, verdicts = current_lane(), records_of(canvas, images, rows), []
    done = 0
    while done < len(rows):
        with lane.arena() as arena:
            part = _Part(lane, arena, images.files.data, records[done:])
            part.locate_blocks()
            verdicts.append(part.verdicts())
        done += part.count
    lane.wait()
    return refused_among(rows, records, verdicts)


def refused_among(rows: Ints, records: HostArray, verdicts: list[HostArray]) -> Ints:
    """Reads the verdicts of these rows' parts, which must have arrived."""
    return rows[layout.refused(records, np.concatenate(verdicts).view(layout.VERDICT))]


def records_of(canvas: Canvas, images: EncodedImages, rows: Ints) -> HostArray:
    """The `layout.IMAGE` records of these rows, not yet placed."""
    records, channels = np.empty(len(rows), layout.IMAGE), np.ascontiguousarray(images.shapes[:, 2])
    colour = int(images.wanted.colour)
    layout.describe(images.headers, images.files.offsets, rows, canvas.regions, channels, colour, records)
    return records


def assemble_planes(records: HostArray) -> None:
    """Turns planes that another decoder has written into pixels."""
    tiles = layout.pixel_tiles(records)
    records["segments"] = 0  # So blank verdicts vouch for every one.
    tables = Tables(records, np.zeros(len(records), layout.VERDICT))
    assemble_pixels(tiles, tables.addresses[0], np.int32(len(records)), tables.addresses[1])


class _Part:
    """As many of some images as fit an arena, uploaded to it."""

    def __init__(self, lane: Lane, arena: Arena, files: HostArray, records: HostArray) -> None:
        count, plane_bytes, file_bytes, image_bytes, first_file = layout.place(records, arena.budget)
        self._lane, self.count, self.records = lane, count, records[:count]
        most_chunks = file_bytes // layout.CHUNK_BYTES + 2 * count
        self._tables = image_bytes
        self._contents = self._tables + count * layout.TABLE_BYTES
        self._verdicts = self._contents + 16 * most_chunks
        self._links = self._verdicts + count * layout.VERDICT.itemsize
        self._images = self._links + 16 * (most_chunks + 1)
        self._base = base = arena.reserve(self._images + self.records.nbytes)
        self._grids = layout.bind(self.records, base, plane_bytes, file_bytes)

        lane.copy_to(base + plane_bytes, files[first_file : first_file + file_bytes])
        # The verdicts and links start as zeros, which travel in one copy with the records after them.
        zeros = self._images - self._verdicts
        staged = pinned_bytes(zeros + self.records.nbytes)
        staged[:zeros], staged[zeros:] = 0, self.records.view(np.uint8)
        lane.copy_to(base + self._verdicts, staged)

    def locate_blocks(self) -> None:
        """Queues the kernels that give the verdicts."""
        offsets = (self._images, self._tables, self._contents, self._links, self._verdicts)
        images, tables, contents, links, verdicts = (self._base + offset for offset in offsets)
        count, chunks = np.int32(self.count), self._grids[0]
        shape, kernels = layout.SHAPE, _kernels()
        kernels["build_tables"]((4 * self.count,), (256,), (images, tables))
        kernels["survey"]((chunks,), (layout.SPAN_THREADS,), (images, count, contents))
        kernels["unstuff"]((chunks,), (layout.SPAN_THREADS,), (images, count, contents, verdicts))
        kernels["locate_blocks"](
            (chunks,), (shape["SLICES_PER_CHUNK"],), (images, count, tables, links, verdicts)
        )

    def launch(self) -> None:
        self.locate_blocks()
        images, tables, verdicts = (self._base + at for at in (self._images, self._tables, self._verdicts))
        count, (_, block_tiles, pixel_tiles) = np.int32(self.count), self._grids
        shape, kernels = layout.SHAPE, _kernels()
        kernels["sum_dc"]((self.count, 3), (_SUM_THREADS,), (images, verdicts))
        kernels["decode_blocks"]((block_tiles,), (shape["TILE_BLOCKS"],), (images, count, tables, verdicts))
        assemble_pixels(pixel_tiles, images, count, verdicts)

    def verdicts(self) -> HostArray:
        """Queues the copy of the verdicts to the host."""
        return self._lane.copy_from(self._base + self._verdicts, self.count * layout.VERDICT.itemsize)


def assemble_pixels(tiles: int, images: int | np.int64, count: np.int32, verdicts: int | np.int64) -> None:
    """Queues the kernel that turns planes into pixels, given the addresses of its records."""
    _kernels()["assemble_pixels"]((tiles,), (layout.SHAPE["TILE_COLUMNS"], 8), (images, count, verdicts))


@functools.cache
def _kernels() -> dict[str, Any]:
    files = {
        "prepare": ("build_tables", "survey", "unstuff"),
        "entropy": ("locate_blocks", "sum_dc"),
        "pixels": ("decode_blocks", "assemble_pixels"),
    }
    return {name: kernel(f"jpeg/{file}.cu", name, **layout.SHAPE) for file in files for name in files[file]}
