"""Works out, on the host, what the decoder's kernels do with each image and where its data goes."""

from typing import Any

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.graph.enums import DALIImageType
from raydali.jit import brief, compiled

SHAPE = {"SLICES_PER_CHUNK": 256, "SLICE_WORDS": 29, "TILE_BLOCKS": 128, "TILE_COLUMNS": 32, "TILE_ROWS": 64}
"""How the work is divided among threads. The kernels are compiled with these as macros."""
CHUNK_BYTES = 4 * SHAPE["SLICES_PER_CHUNK"] * SHAPE["SLICE_WORDS"]
SPAN_THREADS = CHUNK_BYTES // 32  # SPAN_BYTES of stuffing.cuh.
MAX_FILE_BYTES = 1 << 27  # Bit positions must fit 31 bits.

# `Image` and `Verdict` of image.cuh, which documents the fields.
_ADDRESSES = "file bits segment_ends blocks planes pixels"
_NUMBERS = """height width orientation luma_across luma_down mcu_blocks mcus_across mcus segments segment_mcus
    colour plane_count top left rows columns mcu_top mcu_left mcu_rows mcu_columns
    first_chunk first_block_tile first_pixel_tile"""
IMAGE = np.dtype(
    [
        *((name, np.int64) for name in _ADDRESSES.split()),
        ("scan", np.int32),
        ("end", np.int32),
        ("quantisation", np.int32, 3),
        ("huffman", np.int32, 4),
        *((name, np.int32) for name in _NUMBERS.split()),
    ],
    align=True,
)
VERDICT = np.dtype([(name, np.int32) for name in ("bit_count", "sound_segments", "is_refused", "unused")])

TABLE_BYTES = 4 * 2032 * 2  # TABLES_PER_IMAGE of huffman.cuh, each with TABLE_SLOTS of two bytes.
FILE_PADDING = 48  # The kernels load aligned spans, which may pass the last file's end.

_TILE_BLOCKS, _TILE_COLUMNS, _TILE_ROWS = SHAPE["TILE_BLOCKS"], SHAPE["TILE_COLUMNS"], SHAPE["TILE_ROWS"]
_GRAY = int(DALIImageType.GRAY)


@compiled
def aligned(size: int) -> int:
    return (size + 15) // 16 * 16


@brief
def describe(
    headers: Any, offsets: Ints, rows: Ints, regions: Ints, channels: Ints, colour: int, images: Any
) -> None:
    """Fills in what does not depend on where an image's data is placed."""
    for at, row in enumerate(rows):
        header, image = headers[row], images[at]
        image["file"], image["scan"], image["end"] = (
            offsets[row],
            header["scan"],
            offsets[row + 1] - offsets[row],
        )
        for component in range(3):
            image["quantisation"][component] = header["quantisation"][component]
        for table in range(4):
            image["huffman"][table] = header["huffman"][table % (2 * header["components"])]
        height, width, across, down = (
            header["height"],
            header["width"],
            header["luma_across"],
            header["luma_down"],
        )
        image["height"], image["width"], image["orientation"] = height, width, header["orientation"]
        image["luma_across"], image["luma_down"] = across, down
        image["mcu_blocks"] = across * down + header["components"] - 1
        image["mcus_across"] = blocks_for(width, 8 * across)
        image["mcus"] = image["mcus_across"] * blocks_for(height, 8 * down)
        image["segment_mcus"] = header["restart_interval"] if header["restart_interval"] else image["mcus"]
        image["segments"] = blocks_for(image["mcus"], image["segment_mcus"])
        image["colour"] = _GRAY if channels[row] == 1 else colour
        image["plane_count"] = 1 if channels[row] == 1 else header["components"]
        image["top"], image["left"], image["rows"], image["columns"] = regions[row]
        _find_mcus(image)


@brief
def place(images: Any, budget: int) -> tuple[int, int, int, int, int]:
    """Places as many images as fit `budget` bytes, and at least one, with addresses counted from 0.

    The planes come first. The pixels overlay all that follows them, which is spent once the planes are
    written: the files, then each image's bits and records.

    Returns:
        The number placed, the bytes of their planes, of their files, and in all, and their first file's
        offset in the batch.
    """
    first_file = images[0]["file"]
    count = planes = files = working = pixels = 0
    for image in images:
        blocks, area = region_blocks(image), pixel_bytes(image)
        bits, ends = unstuffed_bytes(image), aligned(4 * image["segments"])
        records = aligned(8 * image["mcus"] * image["mcu_blocks"])
        with_file = image["file"] + image["end"] - first_file
        spent = aligned(with_file + FILE_PADDING) + working + bits + ends + records
        if count and planes + 64 * blocks + max(spent, pixels + area) + (count + 1) * TABLE_BYTES > budget:
            break
        image["file"] -= first_file
        image["planes"], image["pixels"] = planes, pixels
        image["bits"], image["segment_ends"], image["blocks"] = working, working + bits, working + bits + ends
        count, planes, files = count + 1, planes + 64 * blocks, with_file
        working, pixels = working + bits + ends + records, pixels + area
    return count, planes, files, planes + max(aligned(files + FILE_PADDING) + working, pixels), first_file


@brief
def bind(images: Any, base: int, plane_bytes: int, file_bytes: int) -> tuple[int, int, int]:
    """Turns the placed images' offsets into addresses from `base`, and returns the three grids' sizes."""
    overlay = base + plane_bytes
    working = overlay + aligned(file_bytes + FILE_PADDING)
    chunks = 0
    for image in images:
        image["planes"] += base
        image["file"] += overlay
        image["pixels"] += overlay
        image["bits"] += working
        image["segment_ends"] += working
        image["blocks"] += working
        image["first_chunk"] = chunks
        chunks += chunks_of(image)
    return chunks, block_tiles(images), pixel_tiles(images)


@brief
def block_tiles(images: Any) -> int:
    """Gives each image its first tile of blocks, and returns how many there are."""
    tiles = 0
    for image in images:
        image["first_block_tile"] = tiles
        tiles += blocks_for(region_blocks(image), _TILE_BLOCKS)
    return tiles


@brief
def pixel_tiles(images: Any) -> int:
    """Gives each image its first tile of pixels, and returns how many there are."""
    tiles = 0
    for image in images:
        image["first_pixel_tile"] = tiles
        tiles += blocks_for(image["rows"], _TILE_ROWS) * blocks_for(image["columns"], _TILE_COLUMNS)
    return tiles


@brief
def surfaces(images: Any) -> Ints:
    """Where the bound images' pixels will be, as `surfaces.surfaces_at` describes them."""
    table = np.empty((len(images), 3), np.int64)
    for at, image in enumerate(images):
        stride = _pixel_stride(image)
        table[at, 0], table[at, 1], table[at, 2] = image["pixels"], image["columns"] * stride, stride
    return table


@brief
def refused(images: Any, verdicts: Any) -> HostArray:
    """Which images the kernels did not vouch for."""
    mask = np.empty(len(images), np.bool_)
    for at in range(len(images)):
        mask[at] = verdicts[at]["is_refused"] or verdicts[at]["sound_segments"] != images[at]["segments"]
    return mask


@compiled
def blocks_for(items: int, per_block: int) -> int:
    return (items + per_block - 1) // per_block


@compiled
def region_blocks(image: Any) -> int:
    per_mcu = image["luma_across"] * image["luma_down"] + image["plane_count"] - 1
    return int(image["mcu_rows"] * image["mcu_columns"] * per_mcu)


@compiled
def pixel_bytes(image: Any) -> int:
    return aligned(image["rows"] * image["columns"] * _pixel_stride(image))


@compiled
def unstuffed_bytes(stream: Any) -> int:
    """Room for the `bits` of an image or a progressive scan, and for what is read ahead of them."""
    return aligned(stream["end"] - stream["scan"] + 32)


@compiled
def chunks_of(stream: Any) -> int:
    return blocks_for(stream["end"] - stream["scan"] + 16, CHUNK_BYTES)  # Chunks start aligned.


@compiled
def _pixel_stride(image: Any) -> int:
    return 1 if image["colour"] == _GRAY else 4


@compiled
def _find_mcus(image: Any) -> None:
    """The stored MCUs under the upright region, with the neighbours that chroma is blended from."""
    turn = image["orientation"]
    top, left, rows, columns = image["top"], image["left"], image["rows"], image["columns"]
    height, width = (image["width"], image["height"]) if turn > 4 else (image["height"], image["width"])
    if turn in (2, 3, 6, 7):
        left = width - left - columns
    if turn in (3, 4, 7, 8):
        top = height - top - rows
    if turn > 4:
        top, left, rows, columns = left, top, columns, rows
    image["mcu_top"], image["mcu_rows"] = _covering(top, rows, image["height"], image["luma_down"])
    image["mcu_left"], image["mcu_columns"] = _covering(left, columns, image["width"], image["luma_across"])


@compiled
def _covering(start: int, count: int, length: int, luma_blocks: int) -> tuple[int, int]:
    margin = 1 if luma_blocks == 2 else 0
    first = max(start - margin, 0) // (8 * luma_blocks)
    return first, min(start + count - 1 + margin, length - 1) // (8 * luma_blocks) - first + 1
