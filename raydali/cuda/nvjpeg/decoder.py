"""Has nvJPEG decode to RGB where that needs no upsampling, and else to planes that our kernels finish.

nvJPEG's own upsampling either repeats chroma, up to 54 levels from libjpeg-turbo's pixels, or takes four
times as long. Its planes in turn come more slowly than its RGB.
"""

import weakref

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.counters import count
from raydali.cuda.drawing import Canvas
from raydali.cuda.jpeg import layout
from raydali.cuda.jpeg.decoder import assemble_planes, records_of
from raydali.cuda.lane import Lane, current_lane
from raydali.cuda.nvjpeg.batches import PLANES, RGB, BatchDecoder, Inspector
from raydali.cuda.nvjpeg.library import handle
from raydali.cuda.surfaces import surfaces_at
from raydali.cuda.workspace import Arena
from raydali.fusion.plan import EncodedImages
from raydali.graph.enums import DALIImageType

_HARDWARE_MAX_SIDE = 16384
_ALIGNMENT = 256

_inspectors: weakref.WeakKeyDictionary[Lane, Inspector] = weakref.WeakKeyDictionary()
# A decoder has large buffers of its own, so lanes share them as they share arenas.
_decoders: weakref.WeakKeyDictionary[Arena, dict[int, BatchDecoder]] = weakref.WeakKeyDictionary()


def draw_with_nvjpeg(canvas: Canvas, images: EncodedImages, rows: Ints) -> Ints:
    """Draws those of these plain JPEGs that nvJPEG takes, and returns the rows of the others."""
    lane, suits = current_lane(), _suits(images, rows)
    if lane not in _inspectors:
        _inspectors[lane] = Inspector(lane.device)
    suits[suits] = _inspectors[lane].supports(images.files, rows[suits])
    as_rgb = _can_come_as_rgb(images, rows)
    left_over, waiting = [rows[~suits]], [(PLANES, rows[suits & ~as_rgb]), (RGB, rows[suits & as_rgb])]
    while waiting:
        output, part = waiting.pop()
        if not len(part):
            continue
        records = records_of(canvas, images, part)
        if not handle(lane.device).takes_regions:
            records["mcu_top"] = records["mcu_left"] = 0
            records["mcu_columns"] = records["mcus_across"]
            records["mcu_rows"] = records["mcus"] // records["mcus_across"]
        with lane.arena() as arena:
            if output not in (decoders := _decoders.setdefault(arena, {})):
                decoders[output] = BatchDecoder(lane.device, output)
            fitting, size = _place(records, output, arena.budget)
            waiting.append((output, part[fitting:]))
            part, records, base = part[:fitting], records[:fitting], arena.reserve(size)
            records["planes"] += base
            records["pixels"] += base
            regions, targets = _regions(records), _targets(records, output)
            lane.wait()  # The hardware decoder ignores the stream's order, and this memory may still be read.
            if decoders[output].decode(images.files, part, regions, targets):
                canvas.prepare(part, _finish(records, output)).launch()
                count("images.nvjpeg", len(part))
            elif len(part) > 1:  # One image fails its whole batch, so halve the batch to find it.
                waiting.extend((output, half) for half in np.array_split(part, 2))
            else:
                left_over.append(part)
    return np.sort(np.concatenate(left_over))  # The next decoder uploads their files as one span.


def _suits(images: EncodedImages, rows: Ints) -> HostArray:
    headers, data, ends = images.headers[rows], images.files.data, images.files.offsets[rows + 1]
    suits = images.shapes[rows, :2].max(axis=1, initial=0) <= _HARDWARE_MAX_SIDE
    suits &= (headers["luma_across"] <= 2) & (headers["luma_down"] <= 2)
    suits &= (data[ends - 2] == 0xFF) & (data[ends - 1] == 0xD9)  # nvJPEG is given no trailer.
    return np.asarray(suits)


def _can_come_as_rgb(images: EncodedImages, rows: Ints) -> HostArray:
    """Which images are wanted as RGB, and are stored upright and with all their chroma."""
    headers = images.headers[rows]
    is_whole = (headers["components"] == 3) & (headers["luma_across"] * headers["luma_down"] == 1)
    return np.asarray(is_whole & (headers["orientation"] == 1) & (images.wanted.colour is DALIImageType.RGB))


def _finish(records: HostArray, output: int) -> Ints:
    """Queues what is left to do, and returns the pixels' surfaces."""
    if output == PLANES:
        assemble_planes(records)
        return layout.surfaces(records)
    columns = 8 * records["mcu_columns"].astype(np.int64)
    corners = (records["top"] - 8 * records["mcu_top"]) * columns + records["left"] - 8 * records["mcu_left"]
    return surfaces_at(records["planes"] + 3 * corners, columns, np.full_like(columns, 3))


def _place(records: HostArray, output: int, budget: int) -> tuple[int, int]:
    """Gives each image's planes and pixels an offset. Returns how many fit, at least one, and their bytes."""
    planes = (records["luma_across"] * records["luma_down"] + 2) * _chroma_bytes(records)
    pixels = (4 if output == PLANES else 0) * records["rows"].astype(np.int64) * records["columns"]
    sizes = -(-np.column_stack([planes, pixels]) // _ALIGNMENT) * _ALIGNMENT
    ends = sizes.cumsum().reshape(-1, 2)
    records["planes"], records["pixels"] = (ends - sizes).T
    fitting = max(int(ends[:, 1].searchsorted(budget, side="right")), 1)
    return fitting, int(ends[fitting - 1, 1])


def _chroma_bytes(records: HostArray) -> Ints:
    return np.asarray(64 * records["mcu_rows"].astype(np.int64) * records["mcu_columns"])


def _regions(records: HostArray) -> Ints:
    """The stored pixels (y, x, height, width) of each image's MCUs."""
    down, across = 8 * records["luma_down"], 8 * records["luma_across"]
    top, left = records["mcu_top"] * down, records["mcu_left"] * across
    height = np.minimum(records["mcu_rows"] * down, records["height"] - top)
    width = np.minimum(records["mcu_columns"] * across, records["width"] - left)
    return np.column_stack([top, left, height, width]).astype(np.int64)


def _targets(records: HostArray, output: int) -> Ints:
    """Each image's `nvjpegImage_t`: four planes' addresses, then pitches. See `Plane` in transform.cuh."""
    planes, chroma = np.zeros((len(records), 8), np.int64), _chroma_bytes(records)
    planes[:, 0] = records["planes"]
    if output == RGB:  # It fills the room of the three planes.
        planes[:, 4] = 3 * 8 * records["mcu_columns"]
        return planes
    planes[:, 1] = planes[:, 0] + records["luma_across"] * records["luma_down"] * chroma
    planes[:, 2] = planes[:, 1] + chroma
    planes[:, 5] = planes[:, 6] = 8 * records["mcu_columns"]
    planes[:, 4] = planes[:, 5] * records["luma_across"]
    return planes
