"""Finds the machine's GPUs through the driver, which works whether or not CuPy is installed."""

import ctypes
import functools
import importlib.util
import uuid

from raydali.errors import DeviceError
from raydali.printable import log

_SUCCESS, _STUB_LIBRARY, _NO_DEVICE = 0, 34, 100


@functools.cache
def _driver() -> ctypes.CDLL | None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    status = driver.cuInit(0)
    if status not in (_SUCCESS, _STUB_LIBRARY, _NO_DEVICE):
        raise DeviceError(
            f"The NVIDIA driver failed to start (CUDA error {status}). Check `nvidia-smi`, do not fork after "
            'using CUDA, or set CUDA_VISIBLE_DEVICES="" to run on the CPU.'
        )
    return driver if status == _SUCCESS else None


def gpu_count() -> int:
    """The GPUs that this process can see."""
    driver, count = _driver(), ctypes.c_int()
    if driver is not None:
        driver.cuDeviceGetCount(ctypes.byref(count))
    return count.value


def gpu_uuid(device: int) -> str:
    """The name under which CUDA_VISIBLE_DEVICES selects this GPU in any process."""
    driver, handle, name = _driver(), ctypes.c_int(), ctypes.create_string_buffer(16)
    if (
        driver is None
        or driver.cuDeviceGet(ctypes.byref(handle), device)
        or driver.cuDeviceGetUuid_v2(name, handle)
    ):
        raise DeviceError(f"There is no GPU {device}: this process sees {gpu_count()}.")
    return f"GPU-{uuid.UUID(bytes=name.raw)}"


def cuda_extra() -> str | None:
    """The extra that suits this machine's driver, or None where it has no GPU."""
    driver, version = _driver(), ctypes.c_int()
    if driver is None:
        return None
    driver.cuDriverGetVersion(ctypes.byref(version))
    return "cuda13" if version.value >= 13000 else "cuda12"


def choose_gpu(device_id: int) -> int | None:
    """The GPU on which a pipeline's GPU operators run, or None where they must run on the CPU."""
    count = gpu_count()
    if not count:
        _notice("This machine has no GPU, so the pipeline's GPU operators run on the CPU.")
        return None
    if importlib.util.find_spec("cupy") is None:
        raise DeviceError(
            "This machine has a GPU, but raydali's CUDA extra is missing. In raydali's checkout, run: "
            f"pip install '.[{cuda_extra()}]'"
        )
    if device_id >= count:
        _notice(f"There is no GPU {device_id}, so that pipeline runs on GPU {device_id % count}.")
    return device_id % count


@functools.cache
def _notice(message: str) -> None:
    log.warning(message)
