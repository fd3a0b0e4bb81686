"""Finds the machine's GPUs, which works whether or not CuPy is installed, and makes one current."""

import contextlib
import ctypes
import functools
import importlib.util
import os
import threading
import uuid
import weakref
from collections.abc import Callable

from raydali.errors import DeviceError
from raydali.printable import warn_once

_SUCCESS, _STUB_LIBRARY, _NO_DEVICE = 0, 34, 100
_COMPUTE_MODE, _MPS_ENABLED, _EXCLUSIVE_PROCESS = 20, 133, 3
EXCLUSIVE_ADVICE = "start NVIDIA's MPS, or have an administrator run: nvidia-smi --compute-mode=DEFAULT"
_thread = threading.local()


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
    driver.cuDeviceGetName(model := ctypes.create_string_buffer(256), len(model), handle)
    # A MIG instance, such as "NVIDIA A100-SXM4-40GB MIG 1g.5gb", has a UUID of its own, and another prefix.
    return f"{'MIG' if b' MIG ' in model.value else 'GPU'}-{uuid.UUID(bytes=name.raw)}"


def is_exclusive(device: int) -> bool:
    """Whether only one process at a time can use this GPU. Under MPS, its server is that one for all."""
    driver, handle, mode, has_mps = _driver(), ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    if driver is None or driver.cuDeviceGet(ctypes.byref(handle), device):
        return False
    driver.cuDeviceGetAttribute(ctypes.byref(mode), _COMPUTE_MODE, handle)
    if mode.value != _EXCLUSIVE_PROCESS:
        return False
    driver.cuDeviceGetAttribute(ctypes.byref(has_mps), _MPS_ENABLED, handle)
    return not has_mps.value


def gpu_memory(device: int) -> int:
    """All of a GPU's memory, in bytes."""
    import cupy

    return int(cupy.cuda.runtime.getDeviceProperties(device)["totalGlobalMem"])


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
        warn_once("This machine has no GPU, so the pipeline's GPU operators run on the CPU.")
        return None
    if importlib.util.find_spec("cupy") is None:
        raise DeviceError(
            "This machine has a GPU, but raydali's CUDA extra is missing. In raydali's checkout, run: "
            f"pip install '.[{cuda_extra()}]'"
        )
    if device_id >= count:
        warn_once(f"There is no GPU {device_id}, so that pipeline runs on GPU {device_id % count}.")
    return device_id % count


def on_gpu(device: int) -> contextlib.AbstractContextManager[object]:
    """Makes a GPU current for a block. A background thread that has not used CUDA then stays on it.

    CuPy goes back to the thread's former GPU, which on a new thread is GPU 0, and since CUDA 12 that makes a
    context there. Every rank of a node would then take some of GPU 0's memory.
    """
    import cupy

    gpu: contextlib.AbstractContextManager[object] = cupy.cuda.Device(device)
    if not hasattr(_thread, "is_settled"):  # Asked once, since a call to the driver lets go of the GIL.
        _thread.is_settled = True
        if threading.get_ident() != threading.main_thread().ident and not _thread_has_context():
            cupy.cuda.runtime.setDevice(device)
    return gpu


def make_context_current() -> None:
    """Gives the calling thread its GPU's context, which NVIDIA's decoders need and do not see to."""
    import cupy

    cupy.cuda.runtime.free(0)


def release_with(owner: object, device: int, release: Callable[[], object]) -> None:
    """Calls `release` with the GPU current, on whichever thread drops `owner`."""
    import cupy

    process = os.getpid()

    def finalize() -> None:
        if os.getpid() == process:  # A forked child cannot use CUDA.
            with contextlib.suppress(cupy.cuda.runtime.CUDARuntimeError), on_gpu(device):
                release()

    weakref.finalize(owner, finalize).atexit = False


def _thread_has_context() -> bool:
    driver, context = _driver(), ctypes.c_void_p()
    if driver is not None:
        driver.cuCtxGetCurrent(ctypes.byref(context))
    return bool(context)
