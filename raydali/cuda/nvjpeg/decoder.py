"""Decodes batches with nvJPEG."""

import ctypes
import weakref

import cupy
import llvmlite.binding
import numpy as np
from numba import types

from raydali.batch import Batch, HostArray, Ints, offsets_of
from raydali.counters import count, timed
from raydali.cuda.drawing import Canvas
from raydali.cuda.lane import current_lane
from raydali.cuda.nvjpeg.library import ALLOCATOR_FAILURE, SUCCESS, call, handle, library
from raydali.cuda.surfaces import surfaces_at
from raydali.cuda.workspace import Arena
from raydali.errors import DeviceError
from raydali.graph.enums import DALIImageType
from raydali.jit import compiled
from raydali.plan import EncodedImages

_FORMATS = {DALIImageType.GRAY: 2, DALIImageType.RGB: 5, DALIImageType.BGR: 6, DALIImageType.ANY_DATA: 5}
# Chroma is blended across a region's edge, so regions grow to keep pixels independent of the crop.
_MARGIN = 16
_FULL_CHROMA = 0  # NVJPEG_CSS_444
_HARDWARE_MAX_SIDE = 16384

_set_region = types.ExternalFunction("nvjpegDecodeParamsSetROI", types.int32(types.intp, *[types.int32] * 4))
_set_format = types.ExternalFunction(
    "nvjpegDecodeParamsSetOutputFormat", types.int32(types.intp, types.int32)
)
_parse_header = types.ExternalFunction("nvjpegJpegStreamParseHeader", types.int32(*[types.intp] * 4))
_ask_support = types.ExternalFunction("nvjpegDecodeBatchedSupported", types.int32(*[types.intp] * 3))
_states: weakref.WeakKeyDictionary[Arena, "_State"] = weakref.WeakKeyDictionary()


def draw_with_nvjpeg(canvas: Canvas, images: EncodedImages, rows: Ints) -> Ints:
    """Draws those of these plain JPEGs that nvJPEG takes, and returns the rows of the others."""
    lane, suits = current_lane(), _suits(images, rows)
    with lane.arena() as arena:
        if arena not in _states:
            _states[arena] = _State(lane.device)
        state = _states[arena]
        suits[suits] = state.supports(images.files, rows[suits])
        left_over, waiting = [rows[~suits]], [rows[suits]]
        while waiting:
            part = waiting.pop()
            if not len(part):
                continue
            regions, channels = _regions(canvas, images, part, state.takes_regions), images.shapes[part, 2]
            offsets = offsets_of((regions[:, 2:].prod(axis=1) * channels + 255)[:, None] // 256) * 256
            fitting = max(int(offsets.searchsorted(arena.budget, side="right")) - 1, 1)
            waiting.append(part[fitting:])
            part, regions, channels = part[:fitting], regions[:fitting], channels[:fitting]
            lane.wait()  # The hardware decoder ignores the stream's order, and this memory may still be read.
            addresses = arena.reserve(int(offsets[fitting])) + offsets[:fitting]
            surfaces = surfaces_at(addresses, regions[:, 3], channels)
            if state.decode(images, part, regions, surfaces):
                surfaces[:, 0] += ((canvas.regions[part, :2] - regions[:, :2]) * surfaces[:, 1:]).sum(axis=1)
                canvas.prepare(part, surfaces).launch()
                count("images.nvjpeg", len(part))
            elif len(part) > 1:  # One image fails its whole batch, so halve the batch to find it.
                waiting.extend(np.array_split(part, 2))
            else:
                left_over.append(part)
    return np.sort(np.concatenate(left_over))  # The next decoder uploads their files as one span.


def _suits(images: EncodedImages, rows: Ints) -> HostArray:
    headers, data, ends = images.headers[rows], images.files.data, images.files.offsets[rows + 1]
    suits = (headers["orientation"] == 1) & (
        images.shapes[rows, :2].max(axis=1, initial=0) <= _HARDWARE_MAX_SIDE
    )
    suits &= (headers["luma_across"] <= 2) & (headers["luma_down"] <= 2)
    suits &= (data[ends - 2] == 0xFF) & (data[ends - 1] == 0xD9)  # nvJPEG does not report truncation.
    suits &= images.shapes[rows, 2] == (1 if images.colour is DALIImageType.GRAY else 3)
    return np.asarray(suits & (images.colour in _FORMATS))


def _regions(canvas: Canvas, images: EncodedImages, rows: Ints, partial: bool) -> Ints:
    wanted, sizes = canvas.regions[rows], images.shapes[rows, :2]
    if not partial:
        return np.hstack([np.zeros_like(sizes), sizes])
    corners = np.maximum(wanted[:, :2] - 2, 0) // _MARGIN * _MARGIN
    ends = np.minimum((wanted[:, :2] + wanted[:, 2:] + 1 + _MARGIN) // _MARGIN * _MARGIN, sizes)
    return np.hstack([corners, ends - corners])


class _State:
    """The decoder that writes to one arena. It has large buffers of its own, so lanes share it too."""

    def __init__(self, device: int) -> None:
        self._handle, self.takes_regions = handle(device)
        self._state, self._parsed = ctypes.c_void_p(), ctypes.c_void_p()
        self._parameters: list[int] = []
        self._pooled_for = 0
        self._set_up_for: tuple[int, int] | None = None
        call("nvjpegJpegStateCreate", self._handle, ctypes.byref(self._state))
        call("nvjpegJpegStreamCreate", self._handle, ctypes.byref(self._parsed))
        weakref.finalize(self, _destroy, self._state, self._parsed, self._parameters).atexit = False
        for function in (_set_region, _set_format, _parse_header, _ask_support):
            address = ctypes.cast(getattr(library(), function.symbol), ctypes.c_void_p).value
            llvmlite.binding.add_symbol(function.symbol, address)

    def supports(self, files: Batch, rows: Ints) -> HostArray:
        addresses = files.data.ctypes.data + files.offsets[rows]
        return _supported(self._handle.value or 0, self._parsed.value or 0, addresses, files.shapes[rows, 0])

    def decode(self, images: EncodedImages, rows: Ints, regions: Ints, surfaces: Ints) -> bool:
        """Queues the decoding of these regions to these surfaces, unless nvJPEG refuses one of them."""
        cupy.cuda.runtime.free(0)  # Makes the context current in this thread, which nvJPEG does not.
        output_format = _FORMATS[images.colour]
        if self.takes_regions and self._pooled_for < len(rows):
            # This alone makes the hardware path pool its memory. Otherwise it allocates for every image.
            hints = (1, 1, _FULL_CHROMA, output_format)
            call("nvjpegDecodeBatchedPreAllocate", self._handle, self._state, len(rows), *hints)
            self._pooled_for = len(rows)
        if self._set_up_for != (len(rows), output_format):
            call("nvjpegDecodeBatchedInitialize", self._handle, self._state, len(rows), 1, output_format)
            self._set_up_for = (len(rows), output_format)
        destinations = np.zeros((len(rows), 8), np.int64)  # Four planes' addresses, then their pitches.
        destinations[:, 0], destinations[:, 4] = surfaces[:, 0], surfaces[:, 1]
        tables = [
            images.files.data.ctypes.data + images.files.offsets[rows],
            images.files.shapes[rows, 0],
            destinations,
        ]
        function = library().nvjpegDecodeBatched
        if self.takes_regions:
            function = library().nvjpegDecodeBatchedEx
            tables.append(self._parameters_for(len(rows)))
            if _describe_regions(tables[-1], regions, output_format) != SUCCESS:
                return False
        pointers = [ctypes.c_void_p(table.ctypes.data) for table in tables]
        with timed("gpu"):
            status = function(
                self._handle, self._state, *pointers, ctypes.c_void_p(current_lane().stream.ptr)
            )
        if status == ALLOCATOR_FAILURE:
            raise DeviceError("nvJPEG ran out of memory. Lower prefetch or the batch size.")
        if status != SUCCESS:
            self._set_up_for = None
        return bool(status == SUCCESS)

    def _parameters_for(self, images: int) -> Ints:
        while len(self._parameters) < images:
            pointer = ctypes.c_void_p()
            call("nvjpegDecodeParamsCreate", self._handle, ctypes.byref(pointer))
            self._parameters.append(pointer.value or 0)
        return np.array(self._parameters[:images], np.int64)


def _destroy(state: ctypes.c_void_p, parsed: ctypes.c_void_p, parameters: list[int]) -> None:
    library().nvjpegJpegStreamDestroy(parsed)
    library().nvjpegJpegStateDestroy(state)
    for pointer in parameters:
        library().nvjpegDecodeParamsDestroy(ctypes.c_void_p(pointer))


@compiled
def _describe_regions(parameters: Ints, regions: Ints, output_format: int) -> int:
    status = 0
    for at, pointer in enumerate(parameters):
        status |= _set_format(pointer, output_format)
        status |= _set_region(pointer, regions[at, 1], regions[at, 0], regions[at, 3], regions[at, 2])
    return status


@compiled
def _supported(library_handle: int, parsed: int, addresses: Ints, sizes: Ints) -> HostArray:
    refusals = np.ones(len(sizes), np.int32)
    for at in range(len(sizes)):
        if _parse_header(library_handle, addresses[at], sizes[at], parsed) == SUCCESS:
            _ask_support(library_handle, parsed, refusals[at:].ctypes.data)
    return np.asarray(refusals == 0)
