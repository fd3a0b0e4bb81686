"""Finds nvJPEG and makes its handles."""

import ctypes
import functools
import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cupy
import llvmlite.binding

from raydali.cuda.device import cuda_extra, make_context_current
from raydali.errors import DeviceError
from raydali.printable import log

SUCCESS, ALLOCATOR_FAILURE = 0, 5
_GPU_HUFFMAN, _HARDWARE = 2, 3
_BACK_ENDS: tuple[int, ...] = (_HARDWARE, _GPU_HUFFMAN)
_CALLED_FROM_NUMBA = (
    "nvjpegDecodeParamsSetROI",
    "nvjpegJpegStreamParseHeader",
    "nvjpegDecodeBatchedSupported",
)


class Handle(NamedTuple):
    pointer: ctypes.c_void_p
    is_hardware: bool

    @property
    def takes_regions(self) -> bool:
        """Batches that are decoded on the multiprocessors must be decoded whole."""
        return self.is_hardware


def wanted_major() -> int:
    return int(cupy.cuda.runtime.runtimeGetVersion()) // 1000


@functools.cache
def library() -> ctypes.CDLL:
    for path in _candidates(wanted_major()):
        try:
            found = ctypes.CDLL(path)
        except OSError:
            continue
        for name in _CALLED_FROM_NUMBA:
            llvmlite.binding.add_symbol(name, ctypes.cast(getattr(found, name), ctypes.c_void_p).value)
        return found
    raise DeviceError(f"nvJPEG is not installed. In raydali's checkout, run: pip install '.[{cuda_extra()}]'")


def version() -> str:
    """nvJPEG's version, and whether it can use a hardware decoder on the current GPU."""
    parts = [ctypes.c_int() for _ in range(3)]
    for number, part in enumerate(parts):
        call("nvjpegGetProperty", number, ctypes.byref(part))
    engine = (
        "hardware decoder" if handle(cupy.cuda.runtime.getDevice()).is_hardware else "no hardware decoder"
    )
    return f"{'.'.join(str(part.value) for part in parts)}, {engine}"


@functools.cache
def handle(device: int) -> Handle:
    """The handle of the current GPU, which is `device`. All threads share it."""
    make_context_current()
    pointer = ctypes.c_void_p()
    for back_end in _BACK_ENDS:
        if (status := library().nvjpegCreateEx(back_end, None, None, 0, ctypes.byref(pointer))) == SUCCESS:
            break
    _check("nvjpegCreateEx", status)
    if back_end != _HARDWARE:
        log.warning("nvJPEG finds no hardware decoder on GPU %d, so it uses the multiprocessors.", device)
    return Handle(pointer, back_end == _HARDWARE)


def call(function: str, *arguments: object) -> None:
    _check(function, getattr(library(), function)(*arguments))


def _check(function: str, status: int) -> None:
    if status != SUCCESS:
        raise DeviceError(f'{function} failed with nvJPEG status {status}. Use decoder="auto" instead.')


def _candidates(major: int) -> Iterator[str]:
    """NVIDIA's wheels first, then the system's toolkit."""
    name, wheels = f"libnvjpeg.so.{major}", importlib.util.find_spec("nvidia")
    for folder in (wheels and wheels.submodule_search_locations) or ():
        yield from map(str, Path(folder).glob(f"*/lib/{name}"))
    yield name
