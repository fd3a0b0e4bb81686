"""Reads local files in compiled loops that hold no GIL: Python threads stop near 60,000 files a second."""

import errno
import os
import time
from collections.abc import Callable

import numpy as np
from numba import types

from raydali.batch import Batch, HostArray, Ints
from raydali.errors import BadRowsError, DatasetError
from raydali.jit import compiled
from raydali.sources.names import Names
from raydali.sources.source import Allocate

# Numba can cache calls declared like this, and cannot cache ctypes calls.
_openat = types.ExternalFunction("openat", types.int32(types.int32, types.intp, types.int32))
_lseek = types.ExternalFunction("lseek", types.int64(types.int32, types.int64, types.int32))
_pread = types.ExternalFunction("pread", types.int64(types.int32, types.intp, types.int64, types.int64))
_close = types.ExternalFunction("close", types.int32(types.int32))
_errno_location = types.ExternalFunction("__errno_location", types.CPointer(types.int32)())

MAX_RECORD_BYTES = 2**31 - 1

_OPEN_FLAGS = os.O_RDONLY | os.O_CLOEXEC | os.O_NONBLOCK  # Without O_NONBLOCK, a named pipe would hang.
_SEEK_END = os.SEEK_END
_TOO_LARGE, _SHRANK = errno.EFBIG, errno.EAGAIN
_SAMPLE_FAULTS = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ESPIPE, errno.EFBIG)
_RETRY_DELAYS = (0.1, 0.5, 2.0)


class FileReader:
    """Reads whole files into one buffer, whose size it guesses from the batches before."""

    def __init__(self) -> None:
        self._mean_bytes = 1 << 12

    def read(self, root: str, names: Names, indices: Ints, allocate: Allocate) -> Batch:
        """The files at `indices` of `names`, which are absolute or relative to the folder `root`."""
        paths = names.text.ctypes.data + names.starts[indices]
        return _retrying(
            lambda: self._read_once(root, paths, allocate),
            lambda row: os.path.join(root, names[indices[row]]),
        )

    def _read_once(self, root: str, paths: Ints, allocate: Allocate) -> tuple[Batch, Ints]:
        sizes, errors = np.zeros(len(paths), np.int64), np.zeros(len(paths), np.int64)
        buffer = allocate(len(paths) * self._mean_bytes * 5 // 4)
        try:
            folder = os.open(root, os.O_PATH | os.O_DIRECTORY)
        except OSError as error:
            raise DatasetError(
                f"Cannot open the folder {root}: {error.strerror}. Every node needs the data at this path."
            ) from None
        try:
            row = used = 0
            while True:
                row, used = _read_files(folder, paths, row, buffer, used, sizes, errors)
                if row == len(paths):
                    break
                larger = allocate(max(2 * len(buffer), used + int(sizes[row])))
                larger[:used], buffer = buffer[:used], larger
        finally:
            os.close(folder)
        self._mean_bytes = max(used // len(paths), self._mean_bytes * 15 // 16)
        return Batch(buffer[:used], sizes[:, None]), errors


def read_ranges(path: str, starts: Ints, sizes: Ints, allocate: Allocate) -> Batch:
    """Byte ranges of one local file, as a batch."""

    def read_once() -> tuple[Batch, Ints]:
        buffer, errors = allocate(int(sizes.sum())), np.zeros(len(sizes), np.int64)
        try:
            with open(path, "rb", buffering=0) as file:
                _read_ranges(file.fileno(), starts, sizes, buffer, errors)
        except OSError as error:
            raise DatasetError(
                f"Cannot open {path}: {error.strerror}. Every node needs the data at this path."
            ) from None
        return Batch(buffer, sizes[:, None]), errors

    return _retrying(read_once, lambda row: path)


def _retrying(read: Callable[[], tuple[Batch, Ints]], path_of: Callable[[int], str]) -> Batch:
    """Sorts failures into the samples' own faults and I/O errors, which may pass."""
    for delay in (*_RETRY_DELAYS, None):
        batch, errors = read()
        if not errors.any():
            return batch
        failed = {int(row): int(errors[row]) for row in np.flatnonzero(errors)}
        passing = [row for row, code in failed.items() if code not in _SAMPLE_FAULTS]
        if not passing:
            raise BadRowsError({row: os.strerror(code).lower() for row, code in failed.items()})
        if delay is not None:
            time.sleep(delay)
    code = failed[passing[0]]
    reason = "it is shorter than when it was opened" if code == _SHRANK else os.strerror(code)
    raise DatasetError(f"Cannot read {path_of(passing[0])}: {reason}. Tried {len(_RETRY_DELAYS) + 1} times.")


@compiled
def _read_exactly(descriptor: int, address: int, size: int, offset: int) -> int:
    """Returns 0, or the error's number."""
    done = 0
    while done < size:
        got = _pread(descriptor, address + done, size - done, offset + done)
        if got <= 0:
            return _errno_location()[0] if got else _SHRANK
        done += got
    return 0


@compiled
def _read_files(
    folder: int, paths: Ints, first: int, buffer: HostArray, used: int, sizes: Ints, errors: Ints
) -> tuple[int, int]:
    """Reads from row `first` until a file does not fit. Returns that row, and the bytes in use."""
    for row in range(first, len(paths)):
        descriptor = _openat(folder, paths[row], _OPEN_FLAGS)
        size = _lseek(descriptor, 0, _SEEK_END) if descriptor >= 0 else -1
        if size < 0 or size > MAX_RECORD_BYTES:
            sizes[row], errors[row] = 0, _errno_location()[0] if size < 0 else _TOO_LARGE
        elif used + size > len(buffer):
            sizes[row] = size
            _close(descriptor)
            return row, used
        else:
            sizes[row] = size
            errors[row] = _read_exactly(descriptor, np.int64(buffer.ctypes.data) + used, size, 0)  # type: ignore[arg-type]
            used += size
        if descriptor >= 0:
            _close(descriptor)
    return len(paths), used


@compiled
def _read_ranges(descriptor: int, starts: Ints, sizes: Ints, buffer: HostArray, errors: Ints) -> None:
    address = int(buffer.ctypes.data)
    for row in range(len(sizes)):
        errors[row] = _read_exactly(descriptor, address, sizes[row], starts[row])
        address += sizes[row]
