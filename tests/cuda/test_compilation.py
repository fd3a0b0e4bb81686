"""Every kernel file compiles with NVRTC, for every GPU from Turing to Blackwell. This needs no GPU."""

import ctypes
import importlib.util
from pathlib import Path

import pytest

import raydali.cuda

FOLDER = Path(raydali.cuda.__file__).parent
ARCHITECTURES = [75, 80, 86, 89, 90, 100, 120]


@pytest.fixture(scope="module")
def nvrtc():
    """The library, and the folder of CUDA's headers."""
    wheels = importlib.util.find_spec("nvidia")
    roots = [Path(folder, "cu13") for folder in (wheels.submodule_search_locations if wheels else ())]
    for root in roots:
        if (root / "lib/libnvrtc.so.13").exists():
            ctypes.CDLL(next(root.glob("lib/libnvrtc-builtins.so.*")))
            return ctypes.CDLL(root / "lib/libnvrtc.so.13"), root / "include"
    pytest.skip("the nvidia-cuda-nvrtc wheel is not installed")


@pytest.mark.parametrize("file", sorted(str(path.relative_to(FOLDER)) for path in FOLDER.rglob("*.cu")))
def test_compiles_without_a_warning(nvrtc, file):
    library, headers = nvrtc
    for architecture in ARCHITECTURES:
        program, size = ctypes.c_void_p(), ctypes.c_size_t()
        library.nvrtcCreateProgram(
            ctypes.byref(program), (FOLDER / file).read_bytes(), file.encode(), 0, None, None
        )
        options = [
            b"--std=c++17",
            f"-arch=sm_{architecture}".encode(),
            f"-I{FOLDER}".encode(),
            f"-I{headers}".encode(),
        ]
        status = library.nvrtcCompileProgram(
            program, len(options), (ctypes.c_char_p * len(options))(*options)
        )
        library.nvrtcGetProgramLogSize(program, ctypes.byref(size))
        log = ctypes.create_string_buffer(size.value)
        library.nvrtcGetProgramLog(program, log)
        library.nvrtcDestroyProgram(ctypes.byref(program))
        assert (status, log.value.decode()) == (0, ""), f"sm_{architecture}"
