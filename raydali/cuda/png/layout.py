"""Works out, on the host, which PNGs the kernels take, what they do with each and where its data goes."""

from typing import Any

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.cpu.formats.image import starts_with
from raydali.cpu.formats.png import SIGNATURE, bytes_in_row
from raydali.cpu.formats.png_chunks import IDAT, PALETTE, chunks_of, find_palette, frame_of, link_libdeflate
from raydali.cuda.jpeg.layout import MAX_FILE_BYTES, aligned
from raydali.fusion.plan import EncodedImages
from raydali.jit import brief, compiled

SHAPE = {"SLICES": 512, "SLICE_WORDS": 17, "COPY_THREADS": 1024, "BAND_ROWS": 512, "TILE_PIXELS": 4096}
"""How the work is divided among threads. The kernels are compiled with these as macros."""
# One thread block works through an image, so these bound a launch's time. They keep offsets in 31 bits too.
MAX_SIDE, MAX_PIXELS, MAX_INFLATED_BYTES = 1 << 15, 1 << 25, 1 << 27

# `Image`, `Piece` and `Verdict` of image.cuh, which documents the fields.
_NUMBERS = """file stream lines marks rows pixels
    stream_bytes height width line_bytes depth colour_type samples orientation
    colour channels top left region_rows region_columns kept_rows kept_spans first_piece first_tile"""
IMAGE = np.dtype([*((name, np.int32) for name in _NUMBERS.split()), ("palette", np.uint8, 768)])
PIECE = np.dtype([(name, np.int32) for name in ("in_file", "in_stream", "size")])
VERDICT = np.dtype([("is_refused", np.int32), ("checksum", np.uint32)])

_SPAN_BYTES, _PIECE_BYTES, _TILE_PIXELS = 16, 16 << 10, SHAPE["TILE_PIXELS"]
_LINE_PADDING = 3 * _SPAN_BYTES  # `SpanReader` loads ahead.
_RECORD_BYTES, _PIECE_RECORD_BYTES = IMAGE.itemsize + VERDICT.itemsize, PIECE.itemsize


def takes_pngs(images: EncodedImages) -> HostArray:
    """Which rows are PNGs that `draw_pngs` takes. That depends on each file alone."""
    is_taken, others = np.zeros(len(images.headers), np.bool_), np.flatnonzero(images.headers["height"] == 0)
    if len(others) and (images.wanted.is_mask or images.dtype == np.uint8):
        link_libdeflate()
        _note_taken(images.files.data, images.files.offsets, others, is_taken)
    return is_taken


def highest_id(dtype: np.dtype[Any]) -> int:
    """The class id up to which this type holds every one that a PNG can."""
    if dtype.kind == "b":
        return 1
    return min(2 << np.finfo(dtype).nmant if dtype.kind == "f" else np.iinfo(dtype).max, 0xFFFF)


@compiled
def describe(data: HostArray, offsets: Ints, rows: Ints, headers: Any, images: Any) -> Any:
    """Fills in what the files say, in records that start as zeros. Returns all their `PIECE`s."""
    found = [(0, 0, 0)][:0]
    for at, row in enumerate(rows):
        file, image = data[offsets[row] : offsets[row + 1]], images[at]
        chunks = chunks_of(file)
        frame = frame_of(file, chunks)[1]
        image["height"], image["width"], image["depth"] = frame.height, frame.width, frame.depth
        image["colour_type"], image["samples"] = frame.colour, frame.samples
        image["line_bytes"] = 1 + bytes_in_row(frame, frame.width)
        image["orientation"], image["first_piece"] = headers[row]["orientation"], len(found)
        if frame.colour == PALETTE:
            _, start, stop = find_palette(file, chunks)
            for byte in range(min(stop - start, len(image["palette"]))):
                image["palette"][byte] = file[start + byte]
        joined = 0
        for name, start, stop in chunks:
            end = min(stop, len(file)) if name == IDAT else start
            for first in range(start, end, _PIECE_BYTES):
                found.append((first, joined, min(end - first, _PIECE_BYTES)))
                joined += found[-1][2]
        image["stream_bytes"] = joined
    pieces = np.empty(len(found), PIECE)
    for at, piece in enumerate(found):
        pieces[at]["in_file"], pieces[at]["in_stream"], pieces[at]["size"] = piece
    return pieces


@brief
def choose_regions(rows: Ints, regions: Ints, shapes: Ints, colour: int, most_id: int, images: Any) -> None:
    """Fills in what is wanted. `most_id` is `highest_id` for masks, and 0 for images."""
    for at, row in enumerate(rows):
        image, (height, width, channels) = images[at], shapes[row]
        top, left, down, across = regions[row]
        # A colour, or an id that is too high, makes a mask bad wherever it is.
        if most_id and (image["samples"] >= 3 or (1 << image["depth"]) - 1 > most_id):
            top, left, down, across = 0, 0, height, width
        image["top"], image["left"], image["region_rows"], image["region_columns"] = top, left, down, across
        image["colour"], image["channels"], turn = colour, channels, image["orientation"]
        bottom = height - top if turn in (3, 4, 7, 8) else top + down
        right = width - left if turn in (2, 3, 6, 7) else left + across
        image["kept_rows"], columns = (right, bottom) if turn > 4 else (bottom, right)
        image["kept_spans"] = -(-columns * image["samples"] * image["depth"] // (8 * _SPAN_BYTES))


@brief
def place(
    images: Any, rows: Ints, offsets: Ints, all_pieces: int, item_bytes: int, budget: int
) -> tuple[int, int, int, int, int]:
    """Places as many images as fit `budget` bytes, which may be none.

    Each kernel's input is spent once it has run, so two areas serve in turn. The first holds the files, then
    the lines and marks, then the pixels. The second holds the streams, then the rows.

    Returns:
        The number placed, the bytes of both areas, their first piece and the one after their last, and their
        number of tiles.
    """
    count = first_area = second_area = lines = pixels = streams = kept = tiles = 0
    first_piece = last_piece = images[0]["first_piece"]
    for at, image in enumerate(images):
        inflated, area = image["height"] * image["line_bytes"], image["region_rows"] * image["region_columns"]
        image["lines"], image["marks"] = lines, lines + aligned(inflated + _LINE_PADDING)
        image["pixels"], image["stream"], image["rows"] = pixels, streams, kept
        lines = image["marks"] + aligned(inflated // 8 + 4)
        pixels += aligned(area * item_bytes * _pixel_stride(image))
        streams += aligned(image["stream_bytes"])
        kept += image["kept_rows"] * image["kept_spans"] * _SPAN_BYTES
        files = aligned(offsets[rows[at] + 1] - offsets[rows[0]])
        next_piece = images[at + 1]["first_piece"] if at + 1 < len(images) else all_pieces
        records = (at + 1) * _RECORD_BYTES + (next_piece - first_piece) * _PIECE_RECORD_BYTES
        if max(files, lines, pixels) + max(streams, kept) + records > budget:
            break
        image["file"], image["first_tile"] = offsets[rows[at]] - offsets[rows[0]], tiles
        image["first_piece"] -= first_piece
        count, last_piece, tiles = count + 1, next_piece, tiles - area // -_TILE_PIXELS
        first_area, second_area = max(files, lines, pixels), max(streams, kept)
    for image in images[:count]:
        image["stream"] += first_area
        image["rows"] += first_area
    return count, first_area + second_area, first_piece, last_piece, tiles


@brief
def surfaces(images: Any, rows: Ints, regions: Ints, base: int, item_bytes: int) -> Ints:
    """Where the placed images' regions will be, as `surfaces.surfaces_at` describes them."""
    table = np.empty((len(images), 3), np.int64)
    for at, image in enumerate(images):
        top, left = regions[rows[at], 0] - image["top"], regions[rows[at], 1] - image["left"]
        stride, columns = _pixel_stride(image), image["region_columns"]
        corner = base + image["pixels"] + (top * columns + left) * stride * item_bytes
        table[at] = corner, columns * stride, stride
    return table


@compiled
def _pixel_stride(image: Any) -> int:
    return 1 if image["channels"] == 1 else 4


@compiled
def _note_taken(data: HostArray, offsets: Ints, rows: Ints, is_taken: HostArray) -> None:
    for row in rows:
        file = data[offsets[row] : offsets[row + 1]]
        if starts_with(file, SIGNATURE) and len(file) <= MAX_FILE_BYTES:
            chunks = chunks_of(file)
            fault, frame = frame_of(file, chunks)
            is_taken[row] = (
                not (fault or frame.is_interlaced)
                and max(frame.height, frame.width) <= MAX_SIDE
                and 0 < frame.height * frame.width <= MAX_PIXELS
                and frame.height * (1 + bytes_in_row(frame, frame.width)) <= MAX_INFLATED_BYTES
                and not (frame.colour == PALETTE and find_palette(file, chunks)[0])
            )
