"""Reads local files in compiled loops that hold no GIL: Python threads stop near 60,000 files a second."""

import errno
import os
import time
from collections.abc import Callable

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.errors import BadRowsError, DatasetError
from raydali.jit import c_function, compiled
from raydali.sources import crc32c
from raydali.sources.crc32c import extended
from raydali.sources.names import Names
from raydali.sources.source import Allocate

_openat = c_function("openat", "int32(int32, intp, int32)")
_lseek = c_function("lseek", "int64(int32, int64, int32)")
_pread = c_function("pread", "int64(int32, intp, int64, int64)")
_close = c_function("close", "int32(int32)")
_errno_location = c_function("__errno_location", "CPointer(int32)()")

MAX_RECORD_BYTES = 2**31 - 1
RETRY_DELAYS = (0.1, 0.5, 2.0)

_OPEN_FLAGS = os.O_RDONLY | os.O_CLOEXEC | os.O_NONBLOCK  # Without O_NONBLOCK, a named pipe would hang.
_SEEK_END = os.SEEK_END
_WORKING_FOLDER = -100  # AT_FDCWD
_TOO_LARGE, _SHRANK = errno.EFBIG, errno.EAGAIN
SAMPLE_FAULTS = (errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ESPIPE, errno.EFBIG)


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


def read_ranges(paths: Names, files: Ints, starts: Ints, sizes: Ints, addresses: Ints) -> Ints:
    """Copies ranges of the files `paths[files]` to `addresses`. Returns each range's error number, or 0."""
    errors = np.zeros(len(files), np.int64)
    order = files.argsort(kind="stable")  # Each file is then opened once.
    _read_ranges(paths.text.ctypes.data + paths.starts[files], order, starts, sizes, addresses, errors)
    return errors


def read_summing(paths: Names, files: Ints, starts: Ints, sizes: Ints, addresses: Ints, sums: Ints) -> bool:
    """Like `read_ranges`, but takes each range into its CRC-32C. Returns whether all could be read."""
    order, named = files.argsort(kind="stable"), paths.text.ctypes.data + paths.starts[files]
    return _read_summing(named, order, starts, sizes, addresses, sums, crc32c.skip_table())


def reason_for(code: int) -> str:
    return "it is shorter than when it was opened" if code == _SHRANK else os.strerror(code).lower()


def _retrying(read: Callable[[], tuple[Batch, Ints]], path_of: Callable[[int], str]) -> Batch:
    """Sorts failures into the samples' own faults and I/O errors, which may pass."""
    for delay in (*RETRY_DELAYS, None):
        batch, errors = read()
        if not errors.any():
            return batch
        failed = {int(row): int(errors[row]) for row in np.flatnonzero(errors)}
        passing = [row for row, code in failed.items() if code not in SAMPLE_FAULTS]
        if not passing:
            raise BadRowsError({row: os.strerror(code).lower() for row, code in failed.items()})
        if delay is not None:
            time.sleep(delay)
    reason = reason_for(failed[passing[0]])
    raise DatasetError(f"Cannot read {path_of(passing[0])}: {reason}. Tried {len(RETRY_DELAYS) + 1} times.")


@compiled
def read_exactly(descriptor: int, address: int, size: int, offset: int) -> int:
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
            errors[row] = read_exactly(descriptor, np.int64(buffer.ctypes.data) + used, size, 0)  # type: ignore[arg-type]
            used += size
        if descriptor >= 0:
            _close(descriptor)
    return len(paths), used


@compiled
def _read_ranges(paths: Ints, order: Ints, starts: Ints, sizes: Ints, addresses: Ints, errors: Ints) -> None:
    path, descriptor = 0, -1
    for row in order:
        if sizes[row] <= 0:
            continue
        if paths[row] != path or descriptor < 0:
            if descriptor >= 0:
                _close(descriptor)
            path = paths[row]
            descriptor = _openat(_WORKING_FOLDER, path, _OPEN_FLAGS)
        if descriptor < 0:
            errors[row] = _errno_location()[0]
        else:
            errors[row] = read_exactly(descriptor, addresses[row], sizes[row], starts[row])
    if descriptor >= 0:
        _close(descriptor)


@compiled
def _read_summing(
    paths: Ints, order: Ints, starts: Ints, sizes: Ints, addresses: Ints, sums: Ints, skips: Ints
) -> bool:
    """Sums each range while it is still in the processor's cache."""
    path, descriptor, is_sound = 0, -1, True
    for row in order:
        if is_sound and sizes[row] > 0:
            if paths[row] != path:
                if descriptor >= 0:
                    _close(descriptor)
                path = paths[row]
                descriptor = _openat(_WORKING_FOLDER, path, _OPEN_FLAGS)
            is_sound = read_exactly(descriptor, addresses[row], sizes[row], starts[row]) == 0
            sums[row] = extended(sums[row], addresses[row], sizes[row], skips)
    if descriptor >= 0:
        _close(descriptor)
    return is_sound
