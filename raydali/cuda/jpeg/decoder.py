"""Launches the decoder's kernels."""

from collections.abc import Iterator

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.cuda.compiler import kernel
from raydali.cuda.jpeg import layout
from raydali.cuda.lane import current_lane
from raydali.cuda.surfaces import surfaces_at
from raydali.plan import EncodedImages

_SPAN_THREADS = layout.CHUNK_BYTES // 32
_SUM_THREADS = 512


def decode_in_parts(images: EncodedImages, rows: Ints, regions: Ints) -> Iterator["Part"]:
    """Divides these rows, all plain JPEGs, into parts that fit the lane's working memory.

    The parts share that memory, so each must be finished before the next is taken.
    """
    records = np.empty(len(rows), layout.IMAGE)
    channels = np.ascontiguousarray(images.shapes[:, 2])
    layout.describe(
        images.headers, images.files.offsets, rows, regions, channels, int(images.colour), records
    )
    while len(rows):
        part = Part(images, rows, records, regions)
        yield part
        rows, records = rows[len(part.rows) :], records[len(part.rows) :]


class Part:
    """The first of some images, uploaded and ready to decode.

    Attributes:
        rows: Their rows in the batch.
        surfaces: Where their pixels will be.
    """

    def __init__(self, images: EncodedImages, rows: Ints, records: HostArray, regions: Ints) -> None:
        lane = current_lane()
        count, plane_bytes, file_bytes, image_bytes, first_file = layout.place(records, lane.scratch_budget)
        self.rows, self._records = rows[:count], records[:count]
        most_chunks = file_bytes // layout.CHUNK_BYTES + 2 * count
        self._tables = image_bytes
        self._contents = self._tables + count * layout.TABLE_BYTES
        self._verdicts = self._contents + 16 * most_chunks
        self._links = self._verdicts + count * layout.VERDICT.itemsize
        self._images = self._links + 16 * (most_chunks + 1)
        self._base = base = lane.scratch(self._images + self._records.nbytes)
        self._grids = layout.bind(self._records, base, plane_bytes, file_bytes)

        lane.copy_to(base + plane_bytes, images.files.data[first_file : first_file + file_bytes])
        # The verdicts and links start as zeros, which travel in one copy with the records after them.
        zeros = np.zeros(self._images - self._verdicts, np.uint8)
        lane.copy_to(base + self._verdicts, np.concatenate([zeros, self._records.view(np.uint8)]))
        pixel_bytes = np.where(images.shapes[self.rows, 2] == 1, 1, 4)
        self.surfaces = surfaces_at(self._records["pixels"], regions[self.rows, 3], pixel_bytes)

    def launch(self) -> None:
        offsets = (self._images, self._tables, self._contents, self._links, self._verdicts)
        images, tables, contents, links, verdicts = (np.int64(self._base + offset) for offset in offsets)
        count = np.int32(len(self.rows))
        chunks, block_tiles, pixel_tiles = self._grids
        slices, blocks, columns = (
            layout.SHAPE[name] for name in ("SLICES_PER_CHUNK", "TILE_BLOCKS", "TILE_COLUMNS")
        )
        for file, name, grid, threads, arguments in (
            ("prepare", "build_tables", (4 * len(self.rows),), (256,), (images, tables)),
            ("prepare", "survey", (chunks,), (_SPAN_THREADS,), (images, count, contents)),
            ("prepare", "unstuff", (chunks,), (_SPAN_THREADS,), (images, count, contents, verdicts)),
            ("entropy", "locate_blocks", (chunks,), (slices,), (images, count, tables, links, verdicts)),
            ("entropy", "sum_dc", (len(self.rows), 3), (_SUM_THREADS,), (images, verdicts)),
            ("pixels", "decode_blocks", (block_tiles,), (blocks,), (images, count, tables, verdicts)),
            ("pixels", "assemble_pixels", (pixel_tiles,), (columns, 8), (images, count, verdicts)),
        ):
            kernel(f"jpeg/{file}.cu", name, **layout.SHAPE)(grid, threads, arguments)

    def refused(self) -> Ints:
        """Waits for the lane, and returns the rows that the CPU must decode instead."""
        size = len(self.rows) * layout.VERDICT.itemsize
        verdicts = current_lane().copy_from(self._base + self._verdicts, size).view(layout.VERDICT)
        return self.rows[layout.refused(self._records, verdicts)]
