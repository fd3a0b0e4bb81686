"""nvJPEG's batched calls. Those that it needs for each image are made in compiled loops."""

import ctypes
import functools
import weakref

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.counters import timed
from raydali.cuda.device import make_context_current, release_with
from raydali.cuda.lane import current_lane
from raydali.cuda.nvjpeg.library import (
    ALLOCATOR_FAILURE,
    SUCCESS,
    call,
    handle,
    library,
)
from raydali.errors import DeviceError
from raydali.jit import c_function, compiled

PLANES, RGB = 1, 5  # NVJPEG_OUTPUT_YUV and NVJPEG_OUTPUT_RGBI
_FULL_CHROMA = 0  # NVJPEG_CSS_444

_set_region = c_function("nvjpegDecodeParamsSetROI", "int32(intp, int32, int32, int32, int32)")
_parse_header = c_function("nvjpegJpegStreamParseHeader", "int32(intp, intp, intp, intp)")
_ask_support = c_function("nvjpegDecodeBatchedSupported", "int32(intp, intp, intp)")


class Inspector:
    """Asks which files nvJPEG can decode. One thread at a time uses it."""

    def __init__(self, device: int) -> None:
        self._handle, self._parsed = handle(device).pointer, ctypes.c_void_p()
        call("nvjpegJpegStreamCreate", self._handle, ctypes.byref(self._parsed))
        weakref.finalize(self, library().nvjpegJpegStreamDestroy, self._parsed).atexit = False

    def supports(self, files: Batch, rows: Ints) -> HostArray:
        return _supported(self._handle.value or 0, self._parsed.value or 0, *_spans(files, rows))


class BatchDecoder:
    """Decodes batches to `PLANES` of luma and chroma, or to `RGB`. One thread at a time uses it."""

    def __init__(self, device: int, output: int) -> None:
        self._handle, self._state, self._output = handle(device), ctypes.c_void_p(), output
        self._parameters: list[int] = []
        self._set_up_for = self._pooled_for = 0
        call("nvjpegJpegStateCreate", self._handle.pointer, ctypes.byref(self._state))
        release_with(self, device, functools.partial(_destroy, self._state, self._parameters))

    def decode(self, files: Batch, rows: Ints, regions: Ints, targets: Ints) -> bool:
        """Queues the decoding of these regions to these targets, unless nvJPEG refuses one of them."""
        make_context_current()
        pointer, tables = self._handle.pointer, [*_spans(files, rows), targets]
        if self._handle.is_hardware and self._pooled_for < len(rows):
            # Whatever size it is told, this makes the hardware path keep its memory from image to image.
            hints = (1, 1, _FULL_CHROMA, self._output)
            call("nvjpegDecodeBatchedPreAllocate", pointer, self._state, len(rows), *hints)
            self._pooled_for = len(rows)
        if self._set_up_for != len(rows):
            call("nvjpegDecodeBatchedInitialize", pointer, self._state, len(rows), 1, self._output)
            self._set_up_for = len(rows)
        function = library().nvjpegDecodeBatched
        if self._handle.takes_regions:
            function = library().nvjpegDecodeBatchedEx
            tables.append(self._parameters_for(len(rows)))
            if _describe_regions(tables[-1], regions) != SUCCESS:
                return False
        current_lane().hold(files.data)
        addresses = [ctypes.c_void_p(table.ctypes.data) for table in tables]
        with timed("gpu"):
            status = function(pointer, self._state, *addresses, ctypes.c_void_p(current_lane().stream.ptr))
        if status == ALLOCATOR_FAILURE:
            raise DeviceError("nvJPEG ran out of memory. Lower prefetch or the batch size.")
        if status != SUCCESS:
            self._set_up_for = 0
        return bool(status == SUCCESS)

    def _parameters_for(self, images: int) -> Ints:
        while len(self._parameters) < images:
            pointer = ctypes.c_void_p()
            call("nvjpegDecodeParamsCreate", self._handle.pointer, ctypes.byref(pointer))
            self._parameters.append(pointer.value or 0)
            call("nvjpegDecodeParamsSetOutputFormat", pointer, self._output)
        return np.array(self._parameters[:images], np.int64)


def _spans(files: Batch, rows: Ints) -> tuple[Ints, Ints]:
    return files.data.ctypes.data + files.offsets[rows], files.shapes[rows, 0]


def _destroy(state: ctypes.c_void_p, parameters: list[int]) -> None:
    make_context_current()
    library().nvjpegJpegStateDestroy(state)
    for pointer in parameters:
        library().nvjpegDecodeParamsDestroy(ctypes.c_void_p(pointer))


@compiled
def _describe_regions(parameters: Ints, regions: Ints) -> int:
    status = 0
    for at, pointer in enumerate(parameters):
        status |= _set_region(pointer, regions[at, 1], regions[at, 0], regions[at, 3], regions[at, 2])
    return status


@compiled
def _supported(library_handle: int, parsed: int, addresses: Ints, sizes: Ints) -> HostArray:
    refusals = np.ones(len(sizes), np.int32)
    for at in range(len(sizes)):
        if _parse_header(library_handle, addresses[at], sizes[at], parsed) == SUCCESS:
            _ask_support(library_handle, parsed, refusals[at:].ctypes.data)
    return np.asarray(refusals == 0)
