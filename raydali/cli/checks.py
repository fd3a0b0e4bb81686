"""Tries each thing that raydali needs from one machine, by using it."""

import ctypes
import importlib.metadata
import importlib.util
import mmap
import os
import platform
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np
from PIL import Image

import raydali
from raydali import fn
from raydali.batch import HostArray
from raydali.cli import cluster, sound, video
from raydali.cli.text import byte_size, counted
from raydali.cpu.threads import usable_cores
from raydali.cuda.device import EXCLUSIVE_ADVICE, cuda_extra, gpu_count, is_exclusive

Status = Literal["ok", "skipped", "warning", "failed"]

_SHARED_FOLDER = "/dev/shm"
_ENOUGH_SHARED_BYTES = 2 << 30
_CHILD_SECONDS = 120
_IPC_NUMBERS = 1024
_IPC_CHILD = f"""
import sys, cupy, numpy
from raydali.cuda.slots import Mappings
numbers = numpy.arange({_IPC_NUMBERS})
mappings = Mappings()
slot = mappings.array(bytes.fromhex(sys.argv[1]), numbers.size, numbers.dtype)
sys.exit(mappings.refusal) if slot is None else slot.set(numbers)
cupy.cuda.Device().synchronize()
"""


class Finding(NamedTuple):
    """The outcome of one check. Where it is bad, `fix` says what mends it."""

    name: str
    status: Status
    detail: str
    fix: str | None = None


class Check(NamedTuple):
    """Something to try, once the check that it `needs` has passed.

    `attempt` returns what it found, and raises where that will not do. A failure that leaves raydali
    working, if more slowly, is only a warning. In `fix`, {extra} stands for the CUDA extra that suits.
    """

    name: str
    attempt: Callable[[], str]
    fix: str
    needs: str | None = None
    severity: Status = "failed"

    def run(self, earlier: list[Finding]) -> Finding:
        if self.needs and (self.needs, "ok") not in [finding[:2] for finding in earlier]:
            return Finding(self.name, "skipped", f"needs the {self.needs} check to pass")
        try:
            return Finding(self.name, "ok", self.attempt())
        except _NotApplicableError as reason:
            return Finding(self.name, "skipped", str(reason))
        except Exception as error:
            fix = self.fix.format(extra=cuda_extra()) if "{extra}" in self.fix else self.fix
            return Finding(self.name, self.severity, " ".join(str(error).split()) or repr(error), fix)


class _NotApplicableError(Exception):
    """The machine has no such part, and needs none."""


def _load_a_photograph(
    device: Literal["cpu", "mixed"] = "cpu", actors: int = 0
) -> tuple[HostArray, dict[str, Any]]:
    """Reads, decodes and resizes a JPEG. Returns its pixels and the loader's statistics."""

    @raydali.pipeline_def(batch_size=1)
    def pipeline(file: Path) -> Any:
        encoded, _ = fn.readers.file(files=[file])
        return fn.resize(fn.decoders.image(encoded, device=device), size=(48, 64))

    with tempfile.TemporaryDirectory() as folder:
        Image.radial_gradient("L").convert("RGB").save(Path(folder, "rings.jpg"))
        ranks: dict[str, Any] = {"rank": 0, "world_size": 1, "actors": actors, "timeout": _CHILD_SECONDS}
        with raydali.DistributedIterator(pipeline(Path(folder, "rings.jpg")), ["image"], **ranks) as batches:
            image = next(iter(batches))["image"][0]
            return image if isinstance(image, np.ndarray) else image.get(), batches.stats()


def _require_rings(pixels: HostArray) -> None:
    expected = Image.radial_gradient("L").convert("RGB").resize((64, 48), Image.Resampling.BILINEAR)
    if np.abs(pixels.astype(int) - expected).mean() > 1:
        raise RuntimeError("a test image came out with the wrong pixels")


def _cpu() -> str:
    _require_rings(_load_a_photograph()[0])
    versions = ", ".join(f"{name} {importlib.metadata.version(name)}" for name in ("numpy", "numba"))
    cores = counted(usable_cores(), "core")
    return f"decodes and resizes on {cores}; Python {platform.python_version()}, {versions}"


def _audio() -> str:
    if importlib.util.find_spec("soundfile") is None:
        raise _NotApplicableError(f"only sound needs it; {_INSTALL_EXTRA.format(extra='audio')}")
    return sound.try_a_tone()


def _video() -> str:
    if importlib.util.find_spec("av") is None:
        raise _NotApplicableError(f"only video needs it; {_INSTALL_EXTRA.format(extra='video')}")
    return video.try_a_clip()


def _nvdec() -> str:
    from raydali.cuda.nvdec.library import CODECS, capabilities, library

    if importlib.util.find_spec("av") is None:
        raise _NotApplicableError("only video needs it")
    if library() is None:
        raise RuntimeError("libnvcuvid is missing, so only the cores decode video")
    found = {name: it for name, codec in CODECS.items() if (it := capabilities(0, codec, 0)).is_supported}
    if not found:
        raise _NotApplicableError("this GPU has none, so the cores decode video")
    return f"{counted(max(1, *(it.engines for it in found.values())), 'engine')}, for {' and '.join(found)}"


def _ask_nvidia_smi(field: str) -> list[str]:
    if shutil.which("nvidia-smi") is None:
        return []
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=_CHILD_SECONDS)
    return [] if done.returncode else sorted(set(done.stdout.splitlines()))


def _has_nvidia_card() -> bool:
    return any(Path("/dev").glob("nvidia[0-9]*"))


def _gpu() -> str:
    if count := gpu_count():
        return ", ".join([f"{count} visible", *_ask_nvidia_smi("name")])
    if (visible := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        raise _NotApplicableError(f"hidden by CUDA_VISIBLE_DEVICES={visible}, so pipelines run on the CPU")
    if _has_nvidia_card():
        raise RuntimeError(f"the machine has one, but CUDA finds none (CUDA_VISIBLE_DEVICES={visible})")
    raise _NotApplicableError("none, so pipelines run on the CPU (in Docker, pass --gpus all to use one)")


def _driver() -> str:
    version = ctypes.c_int()
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
    major, minor = version.value // 1000, version.value % 1000 // 10
    if major < 12:
        raise RuntimeError(f"it supports CUDA {major}.{minor}, and raydali needs 12 or later")
    return ", ".join([*_ask_nvidia_smi("driver_version"), f"supports CUDA {major}.{minor}"])


def _cupy() -> str:
    import cupy

    pixels, stats = _load_a_photograph("mixed")
    _require_rings(pixels)
    if not stats["images"]["gpu"]:
        raise RuntimeError("the GPU's decoder left a plain JPEG to the CPU")
    return f"{cupy.__version__}; compiles kernels, and decodes and resizes on the GPU"


def _nvjpeg() -> str:
    from raydali.cuda import nvjpeg

    return nvjpeg.version()


def _compute_mode() -> str:
    if exclusive := [str(gpu) for gpu in range(gpu_count()) if is_exclusive(gpu)]:
        raise RuntimeError(f"exclusive-process on GPU {', '.join(exclusive)}, so no actor can join a trainer")
    return "an actor can share a GPU with its trainer"


def _ipc() -> str:
    from raydali.cuda.slots import SharedSlots

    numbers = np.arange(_IPC_NUMBERS)
    lease = SharedSlots(0).lease(numbers.nbytes)
    command = [sys.executable, "-c", _IPC_CHILD, lease.slot.handle.hex()]
    done = subprocess.run(command, capture_output=True, text=True, timeout=_CHILD_SECONDS)
    if done.returncode or not np.array_equal(lease.array(numbers.size, numbers.dtype).get(), numbers):
        reason = done.stderr.strip().rpartition("\n")[2] or "another process's writes did not arrive"
        raise RuntimeError(f"{reason}; batches will take the slower way through the object store")
    return "another process wrote to this one's GPU memory"


def _shared_memory() -> str:
    if not os.path.isdir(_SHARED_FOLDER):
        raise _NotApplicableError(f"this system has no {_SHARED_FOLDER}")
    with tempfile.TemporaryFile(dir=_SHARED_FOLDER, buffering=0) as file:
        file.write(bytes(mmap.PAGESIZE))
        mmap.mmap(file.fileno(), 0).close()
    free = shutil.disk_usage(_SHARED_FOLDER).free
    if free < _ENOUGH_SHARED_BYTES:
        raise RuntimeError(f"only {byte_size(free)} free in {_SHARED_FOLDER}, which slows Ray's object store")
    return f"{byte_size(free)} free in {_SHARED_FOLDER}"


def _ray() -> str:
    kind = "the cluster that is running" if cluster.is_available(None) else "an embedded cluster"
    with cluster.joined(None):
        _require_rings(_load_a_photograph(actors=1)[0])
    return f"{importlib.metadata.version('ray')}; an actor on {kind} delivered a batch"


_INSTALL_EXTRA = "in raydali's checkout, run: pip install '.[{extra}]'"
MACHINE_CHECKS = (
    Check("CPU", _cpu, "run: pip install --upgrade deflate numba numpy pillow simplejpeg"),
    Check(
        "GPU", _gpu, "run: nvidia-smi; if that fails, reinstall the driver, else unset CUDA_VISIBLE_DEVICES"
    ),
    Check(
        "Driver", _driver, "install driver 525 or later; on Ubuntu, run: sudo ubuntu-drivers install", "GPU"
    ),
    Check("CuPy", _cupy, _INSTALL_EXTRA, "Driver"),
    Check("nvJPEG", _nvjpeg, f'only decoder="nvjpeg" needs it; {_INSTALL_EXTRA}', "CuPy", "warning"),
    Check("Compute mode", _compute_mode, f"load with actors=0, {EXCLUSIVE_ADVICE}", "CuPy", "warning"),
    Check(
        "CUDA IPC", _ipc, "in a container, use: docker run --ipc=host --pid=host", "Compute mode", "warning"
    ),
    Check(
        "Shared memory",
        _shared_memory,
        f"use: docker run --shm-size=8g; or run: sudo mount -o remount,size=8G {_SHARED_FOLDER}",
        severity="warning",
    ),
    Check("Audio", _audio, _INSTALL_EXTRA.format(extra="audio"), "CPU", "warning"),
    Check("Video", _video, _INSTALL_EXTRA.format(extra="video"), "CPU", "warning"),
    Check(
        "NVDEC",
        _nvdec,
        "in a container, add `video` to NVIDIA_DRIVER_CAPABILITIES; else install libnvidia-decode",
        "CuPy",
        "warning",
    ),
)
RAY_CHECK = Check("Ray", _ray, "check RAY_ADDRESS, or in raydali's checkout, run: pip install .", "CPU")
