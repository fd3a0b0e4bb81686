"""Launches the kernels that carry out a plan over pixels which are on the GPU."""

import functools
import math
from typing import Any, NamedTuple

import cupy
import numpy as np

from raydali.batch import Array, HostArray, Ints
from raydali.cuda.compiler import kernel
from raydali.cuda.lane import current_lane, pinned_bytes
from raydali.fusion.plan import ImagePlan
from raydali.graph.enums import DALIInterpType
from raydali.jit import brief

_TILE_COLUMNS, _TILE_ROWS, _RUN = 32, 16, 4
_NEAREST = int(DALIInterpType.INTERP_NN)

# `Axis` and `Drawing` of draw.cu, which documents the fields.
_AXIS = np.dtype(
    [
        *((name, np.float64) for name in ("origin", "step", "radius")),
        ("taps_at", np.int64),
        *((name, np.int32) for name in "filter taps start length first size extent is_flipped".split()),  # noqa: SIM905
    ]
)
_DRAWING = np.dtype(
    [
        ("y", _AXIS),
        ("x", _AXIS),
        ("surface", np.int64),
        ("out_at", np.int64),
        *((name, np.int32) for name in ("row_stride", "pixel_stride", "channels", "out_channels")),
        *((name, np.int32) for name in ("factors_at", "first_tile")),
    ]
)


class Canvas:
    """A plan's output on the GPU, which is drawn some rows at a time.

    Args:
        plan: What to draw.
        out: A flat buffer.
        starts: Where each sample goes, in elements from the start of `out`.

    Attributes:
        regions: The rectangle (y, x, height, width) of each source image that the output depends on.
    """

    def __init__(self, plan: ImagePlan, out: Array, starts: Ints) -> None:
        self._plan, self._out = plan, out
        self._records = records = np.zeros(len(plan), _DRAWING)
        self.regions = np.empty((len(plan), 4), np.int64)
        packed = np.ascontiguousarray  # One memory order means one compiled version of each loop.
        if (how := plan.resampling) is not None:
            _note_resampling(
                records, packed(how.origin), packed(how.step), packed(how.radius), packed(how.filter)
            )
        window, view, extent = packed(plan.window), packed(plan.view), packed(plan.extent)
        _note_geometry(records, window, view, extent, packed(plan.flips), self.regions)
        records["out_at"], records["channels"] = starts, plan.source.shapes[:, 2]
        records["out_channels"] = channels = plan.channels
        self._factors = self._tabulate_factors(int(channels.max()))

    def prepare(self, rows: Ints, surfaces: Ints) -> "Stroke":
        """Uploads what it takes to draw these rows from their regions' pixels."""
        record_bytes = len(rows) * _DRAWING.itemsize
        staged = pinned_bytes(record_bytes + self._factors.nbytes)
        staged[record_bytes:].view(np.float32)[:] = self._factors.ravel()
        tiles, taps = _select(self._records, rows, surfaces, staged[:record_bytes].view(_DRAWING))
        memory = cupy.empty(staged.nbytes + 4 * taps, np.uint8)
        current_lane().copy_to(memory.data.ptr, staged)
        return Stroke(self._plan, memory, staged.nbytes, len(rows), tiles, self._out)

    def _tabulate_factors(self, channels: int) -> HostArray:
        finish = self._plan.finish
        if finish is None:
            return np.empty(0, np.float32)
        rows, given = finish.offset.shape
        factors = np.zeros((rows, channels, 3), np.float32)
        used = channels if given == 1 else given
        factors[:, :used, 0], factors[:, :used, 1], factors[..., 2] = (
            finish.multiplier,
            finish.offset,
            finish.fill,
        )
        if rows > 1:
            self._records["factors_at"] = np.arange(rows) * channels
        return factors


class Stroke(NamedTuple):
    """Some rows of a canvas, ready to be drawn. Launching copies nothing, so it leaves no gap.

    Attributes:
        memory: The rows' records, then the factors, and from `taps_at` room for the taps.
    """

    plan: ImagePlan
    memory: Array
    taps_at: int
    rows: int
    tiles: int
    out: Array

    def launch(self) -> None:
        if not self.tiles:
            return
        plan, records = self.plan, self.memory.data.ptr
        resized = None if plan.resampling is None else plan.resampling.dtype.char
        compute_taps, draw = _kernels(plan.source.dtype, resized, plan.dtype, plan.finish is not None)
        taps, factors = records + self.taps_at, records + self.rows * _DRAWING.itemsize
        if plan.resampling is not None:
            compute_taps((self.rows, 2), (256,), (records, taps))
        arguments = (records, np.int32(self.rows), taps, factors, np.int32(plan.layout == "CHW"), self.out)
        draw((self.tiles,), (_TILE_COLUMNS, _TILE_ROWS // _RUN), arguments)


@functools.cache
def _kernels(source: np.dtype[Any], resized: str | None, out: np.dtype[Any], finishes: bool) -> list[Any]:
    macros: dict[str, Any] = {
        "IN": source,
        "RESIZED": source if resized is None else np.dtype(resized),
        "OUT": out,
        "RESIZES": resized is not None,
        "FINISHES": finishes,
        "TILE_COLUMNS": _TILE_COLUMNS,
        "TILE_ROWS": _TILE_ROWS,
        "RUN": _RUN,
    }
    return [kernel("draw.cu", name, **macros) for name in ("compute_taps", "draw")]


@brief
def _note_resampling(records: Any, origin: HostArray, step: HostArray, radius: HostArray, kind: Ints) -> None:
    for row in range(len(records)):
        for side, axis in enumerate((records[row]["y"], records[row]["x"])):
            axis["origin"], axis["step"], axis["radius"] = (
                origin[row, side],
                step[row, side],
                radius[row, side],
            )
            axis["filter"] = kind[row, side]
            axis["taps"] = 1 if kind[row, side] == _NEAREST else math.ceil(2 * radius[row, side])


@brief
def _note_geometry(
    records: Any, window: Ints, view: Ints, extent: Ints, flips: HostArray, regions: Ints
) -> None:
    for row in range(len(records)):
        for side, axis in enumerate((records[row]["y"], records[row]["x"])):
            first, size, length = view[row, side], view[row, 2 + side], window[row, 2 + side]
            low, high = first, first + size - 1
            if axis["taps"]:
                one, other = (
                    axis["origin"] + (low + 0.5) * axis["step"],
                    axis["origin"] + (high + 0.5) * axis["step"],
                )
                low = math.floor(min(one, other) - axis["radius"]) - 1
                high = math.ceil(max(one, other) + axis["radius"]) + 1
            low = max(min(low, length - 1), 0)
            count = max(min(high, length - 1), low) - low + 1  # Decoders want at least one pixel.
            axis["start"], axis["length"], axis["taps"] = low, count, min(axis["taps"], count)
            axis["first"], axis["size"], axis["extent"] = first, size, extent[row, side]
            axis["is_flipped"] = flips[row, side]
            regions[row, side], regions[row, 2 + side] = (window[row, side] + low if length else 0), count


@brief
def _select(records: Any, rows: Ints, surfaces: Ints, chosen: Any) -> tuple[int, int]:
    """Copies these rows' records and completes them. Returns how many tiles and taps they need."""
    tiles = taps = 0
    for at, row in enumerate(rows):
        chosen[at] = records[row]
        record = chosen[at]
        record["surface"], record["row_stride"], record["pixel_stride"] = surfaces[at]
        record["first_tile"] = tiles
        tiles += -(-record["y"]["size"] // _TILE_ROWS) * -(-record["x"]["size"] // _TILE_COLUMNS)
        for axis in (record["y"], record["x"]):
            axis["taps_at"] = taps
            taps += (axis["taps"] + 1) * axis["size"] if axis["taps"] else 0
    return tiles, taps
