"""Works out, on the host, what the progressive decoder's kernels do with each scan and where its data goes.

Locating blocks takes as long as the longest scan, however many images there are. So a part has as many as
fit without their planes and pixels, which are then made a few images at a time. An arena holds:

    records | kept: bits, tables, blocks | verdicts | scratch: histories and files, then planes and pixels
"""

from typing import Any, NamedTuple

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.cpu.formats import jpeg_script
from raydali.cpu.formats.jpeg_script import MAX_SCANS, read_script
from raydali.cuda.jpeg import layout
from raydali.cuda.jpeg.layout import (
    aligned,
    blocks_for,
    chunks_of,
    pixel_bytes,
    region_blocks,
    unstuffed_bytes,
)
from raydali.fusion.plan import EncodedImages
from raydali.jit import brief, c_function, compiled

# One warp reads a whole scan, so these bound a launch's time as well as its memory.
MAX_FILE_BYTES, MAX_PIXELS = 1 << 23, 1 << 24

# `Scan` and `Script` of scan.cuh, which documents the fields.
SCAN = np.dtype(
    [
        *((name, np.int64) for name in ("file", "bits", "segment_ends", "blocks", "histories")),
        ("tables", np.int64, 3),
        *((name, np.int64) for name in ("verdict", "refined")),
        *((name, np.int32) for name in ("scan", "end")),
        ("huffman", np.int32, 3),
        *((name, np.int32) for name in ("first", "last", "shift", "refines", "component")),
        ("blocks_before", np.int32, 4),
        *((name, np.int32) for name in ("block_count", "segments", "segment_blocks", "first_chunk")),
    ],
    align=True,
)
SCRIPT = np.dtype([("scans", np.int64), ("quantisation", np.uint8, (3, 136))])
TOTALS = np.dtype([(name, np.int64) for name in ("scans", "chunks", "kept", "histories", "files")])
"""What the images before one have, and how many bytes they need."""

_IMAGE_BYTES, _SCRIPT_BYTES, _SCAN_BYTES = layout.IMAGE.itemsize, SCRIPT.itemsize, SCAN.itemsize
_VERDICT_BYTES, _TABLE_BYTES, _FILE_PADDING = (
    layout.VERDICT.itemsize,
    layout.TABLE_BYTES // 4,
    layout.FILE_PADDING,
)
_PARSED_SCAN = jpeg_script.SCAN
_copy_bytes = c_function("memcpy", "intp(intp, intp, int64)")


class Places(NamedTuple):
    """Where in an arena a part's data starts. The images' records come first.

    Attributes:
        contents: What `survey_scans` finds in each chunk.
        verdicts: The images'. From here up to `files`, all starts as zeros.
        unstuffed: The verdicts of `unstuff_scans`, one a scan.
        next_scan: The counter that hands out the scans.
    """

    scripts: int
    scans: int
    contents: int
    kept: int
    verdicts: int
    unstuffed: int
    next_scan: int
    scratch: int
    files: int
    end: int


def takes_progressive(images: EncodedImages) -> HostArray:
    """Which of the files `draw_progressive` takes."""
    return _takes(images.headers, images.files.offsets)


@brief
def _takes(headers: Any, offsets: Ints) -> HostArray:
    mask = np.empty(len(headers), np.bool_)
    for row, header in enumerate(headers):
        is_small = offsets[row + 1] - offsets[row] <= MAX_FILE_BYTES
        mask[row] = (
            header["progressive_scans"] and is_small and header["height"] * header["width"] <= MAX_PIXELS
        )
    return mask


@compiled
def describe(headers: Any, data: HostArray, rows: Ints, images: Any) -> tuple[Any, Any, Any]:
    """The scripts, scans and `TOTALS` of the rows whose `layout.IMAGE` records these are.

    The scans' addresses are counted as the totals are.
    """
    scan_count = 0
    for at, row in enumerate(rows):
        images[at]["segments"] = headers[row]["progressive_scans"]
        scan_count += images[at]["segments"]
    scripts, scans = np.zeros(len(rows), SCRIPT), np.zeros(scan_count, SCAN)
    totals, parsed = np.zeros(len(rows) + 1, TOTALS), np.empty(MAX_SCANS, _PARSED_SCAN)
    for at, row in enumerate(rows):
        header, image = headers[row], images[at]
        file = data[image["file"] : image["file"] + image["end"]]
        for component in range(header["components"]):
            table = header["quantisation"][component]
            for byte in range(129 if file[table] // 16 else 65):
                scripts[at]["quantisation"][component, byte] = file[table + byte]
        totals[at + 1] = totals[at]
        total = totals[at + 1]
        for number in range(read_script(file, header, parsed)):
            scan = scans[total["scans"]]
            scan["scan"], scan["end"] = parsed[number]["start"], header["scan_ends"][number] + 2
            scan["refined"] = _refined_by(parsed, number)
            _describe_scan(parsed[number], image, scan)
            _set_aside(scan, total)
        total["files"] += len(file)
    return scripts, scans, totals


@brief
def place(images: Any, totals: Any, budget: int) -> tuple[int, Places]:
    """How many of the images fit `budget` bytes, which is at least one, and where their data goes."""
    count = largest = drawn = 0
    for image in images:
        size = _drawn_bytes(image)
        if count and _places(count + 1, totals, max(largest, size)).end > budget:
            break
        count, largest, drawn = count + 1, max(largest, size), drawn + size
    spare = budget - _places(count, totals, 0).scratch
    return count, _places(count, totals, max(largest, min(drawn, spare)))


@brief
def bind(images: Any, scripts: Any, scans: Any, totals: Any, places: Places, base: int) -> Ints:
    """Gives a part's records their addresses in the arena at `base`, and divides it into rounds of drawing.

    Returns:
        For each round: its first image, the image after its last, and its tiles of blocks and of pixels.
    """
    before = totals[0]
    kept = base + places.kept - before["kept"]
    for at in range(len(images)):
        first, stop = totals[at]["scans"] - before["scans"], totals[at + 1]["scans"] - before["scans"]
        scripts[at]["scans"] = base + places.scans + first * _SCAN_BYTES
        for scan in scans[first:stop]:
            scan["file"] += base + places.files - before["files"]
            scan["bits"] += kept
            scan["segment_ends"] += kept
            scan["blocks"] += kept
            for component in range(3):
                scan["tables"][component] += kept
            scan["histories"] += base + places.scratch - before["histories"]
            scan["verdict"] = base + places.verdicts + at * _VERDICT_BYTES
            scan["first_chunk"] -= before["chunks"]

    rounds, count, stop = np.empty((len(images), 4), np.int64), 0, 0
    while stop < len(images):
        first, free = stop, places.scratch
        while stop < len(images) and free + _drawn_bytes(images[stop]) <= places.end:
            image = images[stop]
            image["pixels"], image["planes"] = base + free, base + free + pixel_bytes(image)
            free, stop = free + _drawn_bytes(image), stop + 1
        rounds[count] = (
            first,
            stop,
            layout.block_tiles(images[first:stop]),
            layout.pixel_tiles(images[first:stop]),
        )
        count += 1
    return rounds[:count]


@compiled
def pack_files(data: HostArray, images: Any, packed: HostArray) -> None:
    """Copies the images' files, one after another."""
    to = np.int64(packed.ctypes.data)
    for image in images:
        _copy_bytes(to, np.int64(data.ctypes.data) + image["file"], image["end"])
        to += image["end"]


@compiled
def _describe_scan(parsed: Any, image: Any, scan: Any) -> None:
    scan["first"], scan["last"] = parsed["first"], parsed["last"]
    scan["shift"], scan["refines"] = parsed["shift"], parsed["refines"]
    components = parsed["components"]
    scan["component"] = 0 if components & 1 else 1 if components & 2 else 2
    # Luma alone comes a block at a time, and without those that pad the last MCUs.
    luma_blocks = 1 if components == 1 else image["luma_across"] * image["luma_down"]
    mcus = (
        blocks_for(image["height"], 8) * blocks_for(image["width"], 8) if components == 1 else image["mcus"]
    )
    mcu_blocks = 0
    for component in range(3):
        mcu_blocks += (components >> component & 1) * (1 if component else luma_blocks)
        scan["blocks_before"][component + 1] = mcu_blocks
        scan["huffman"][component] = parsed["huffman"][component]
    segment_mcus = min(parsed["restart_interval"], mcus) if parsed["restart_interval"] else mcus
    scan["block_count"], scan["segment_blocks"] = mcus * mcu_blocks, segment_mcus * mcu_blocks
    scan["segments"] = blocks_for(mcus, segment_mcus)


@compiled
def _refined_by(parsed: Any, number: int) -> int:
    """The `refined` of an image's scan."""
    scan, refined = parsed[number], 0
    for distance in range(number if scan["refines"] else 0):
        earlier = parsed[number - 1 - distance]
        overlaps = earlier["first"] <= scan["last"] and scan["first"] <= earlier["last"]
        if overlaps and earlier["components"] == scan["components"] and earlier["shift"] == scan["shift"] + 1:
            refined |= 1 << distance
    return refined


@compiled
def _set_aside(scan: Any, total: Any) -> None:
    """Gives a scan its room, and adds that to the running total."""
    scan["file"], scan["first_chunk"], scan["histories"] = total["files"], total["chunks"], total["histories"]
    scan["bits"] = total["kept"]
    scan["segment_ends"] = scan["bits"] + unstuffed_bytes(scan)
    scan["blocks"] = scan["segment_ends"] + aligned(4 * scan["segments"])
    has_records = scan["first"] or not scan["refines"]
    total["kept"] = scan["blocks"] + (aligned(4 * scan["block_count"]) if has_records else 0)
    for component in range(3):
        scan["tables"][component] = total["kept"]
        total["kept"] += _TABLE_BYTES if scan["huffman"][component] else 0
    total["histories"] += aligned(8 * scan["block_count"]) if scan["first"] and scan["shift"] else 0
    total["scans"] += 1
    total["chunks"] += chunks_of(scan)


@compiled
def _places(count: int, totals: Any, least_scratch: int) -> Places:
    before, after = totals[0], totals[count]
    scan_count = after["scans"] - before["scans"]
    scripts = count * _IMAGE_BYTES
    scans = scripts + count * _SCRIPT_BYTES
    contents = aligned(scans + scan_count * _SCAN_BYTES)
    kept = contents + 16 * (after["chunks"] - before["chunks"])
    verdicts = kept + after["kept"] - before["kept"]
    unstuffed = verdicts + count * _VERDICT_BYTES
    next_scan = unstuffed + scan_count * _VERDICT_BYTES
    scratch = next_scan + 16
    files = scratch + after["histories"] - before["histories"]
    end = max(files + after["files"] - before["files"] + _FILE_PADDING, scratch + least_scratch)
    return Places(scripts, scans, contents, kept, verdicts, unstuffed, next_scan, scratch, files, end)


@compiled
def _drawn_bytes(image: Any) -> int:
    return pixel_bytes(image) + 64 * region_blocks(image)
