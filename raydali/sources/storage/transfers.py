"""Works through a table of file ranges on threads that never enter Python.

Python's own threads would each wait for the GIL before and after their share, which takes longer than the
share does.
"""

import errno
import os
import stat
from typing import Any

import numpy as np

from raydali.batch import Ints
from raydali.jit import c_function, callback_address, carray, compiled, intrinsic
from raydali.sources.storage.crc32c import extended
from raydali.sources.storage.seals import PAGE_BYTES, SPARE_BYTES, SUM_BYTES

MAX_RECORD_BYTES = 2**31 - 1
WORKING_FOLDER = -100  # AT_FDCWD
SHRANK, GREW, NOT_REGULAR, DAMAGED = 1000, 1001, 1002, 1003
"""Error numbers beyond the system's: a range ends past its file, a file goes on past its measured size,
a path names a pipe, a socket or a device, and a sealed file's checksums are wrong."""

PATH, START, SIZE, ADDRESS, SUM, ERROR = range(6)
"""A table's columns. `PATH` is the address of a C string, and `SUM` a running CRC-32C."""
_COLUMNS = ERROR + 1
MEASURE, COPY, COPY_AND_SUM, COPY_WHOLE, COPY_SEALED = range(5)
"""What is done to a row: its `SIZE` becomes its file's, or its range goes to its `ADDRESS`. A whole file
must also end where its range does, and a sealed one must match its checksums, whose seed is in `SUM`."""

# The first row of a table is what its threads share.
_ROWS, _NEXT_ROW, _TASK, _FOLDER = range(4)
_ROWS_A_TURN = 8
SCRATCH_WORDS = 8 + 2 * PAGE_BYTES // 8

_openat = c_function("openat", "int32(int32, intp, int32)")
statx = c_function("statx", "int32(int32, intp, int32, int32, intp)")
_pread = c_function("pread", "int64(int32, intp, int64, int64)")
_preadv = c_function("preadv", "int64(int32, intp, int32, int64)")
_lseek = c_function("lseek", "int64(int32, int64, int32)")
_close = c_function("close", "int32(int32)")
_errno_location = c_function("__errno_location", "CPointer(int32)()")
_pthread_create = c_function("pthread_create", "int32(intp, intp, intp, intp)")
_sched_yield = c_function("sched_yield", "int32()")
_pthread_join = c_function("pthread_join", "int32(intp, intp)")

_OPEN_FLAGS = os.O_RDONLY | os.O_CLOEXEC | os.O_NONBLOCK  # Without O_NONBLOCK, a named pipe would hang.
_TOO_LARGE, _IS_FOLDER, _FROM_END = errno.EFBIG, errno.EISDIR, os.SEEK_END
# `struct statx`, which unlike `struct stat` is the same on every processor.
STATUS = np.dtype(
    {
        "names": ["mode", "inode", "size", "ctime", "ctime_ns", "mtime", "mtime_ns"],
        "formats": ["u2", "i8", "i8", "i8", "u4", "i8", "u4"],
        "offsets": [28, 32, 40, 96, 104, 112, 120],
        "itemsize": 256,
    }
)
_TYPE_AND_SIZE, _TYPE_BITS, _REGULAR_TYPE, _FOLDER_TYPE = 0x201, 0o170000, stat.S_IFREG, stat.S_IFDIR


class Transfers:
    """A table of `count` ranges, whose paths are absolute or relative to the descriptor `folder`.

    Attributes:
        rows: The ranges, all zeros at first. Neighbours with one path share an opening of it.
    """

    def __init__(self, count: int, folder: int) -> None:
        self._table = np.zeros((1 + count, _COLUMNS), np.int64)
        self._folder, self.rows = folder, self._table[1:]

    def run(self, task: int, threads: int) -> None:
        """Does `task` to every row, on this thread and others. A row that fails gets its `ERROR`."""
        self._table[0, : _FOLDER + 1] = len(self._table), 1, task, self._folder
        entry = callback_address(_enter, "intp(CPointer(int64))") if threads > 1 else 0
        _run(self._table, entry, threads - 1)


@compiled
def read_exactly(descriptor: int, address: int, size: int, offset: int) -> int:
    """Returns 0, or the error's number."""
    done = 0
    while done < size:
        got = _pread(descriptor, address + done, size - done, offset + done)
        if got <= 0:
            return int(_errno_location()[0]) if got else SHRANK
        done += got
    return 0


@compiled
def read_sealed(descriptor: int, address: int, size: int, offset: int, seed: int, scratch: Ints) -> int:
    """Like `read_exactly`, from a file that `seals.seal` finished. `scratch` has `SCRATCH_WORDS`."""
    pages = (_lseek(descriptor, 0, _FROM_END) - SPARE_BYTES) // (PAGE_BYTES + SUM_BYTES)
    first, last = offset // PAGE_BYTES, -(-(offset + size) // PAGE_BYTES)
    if offset < 0 or last > pages:
        return DAMAGED
    before, after = offset - first * PAGE_BYTES, last * PAGE_BYTES - offset - size
    parts, sums, to_margins = scratch[:6], scratch[6:8], np.int64(scratch[8:].ctypes.data)
    parts[0], parts[2], parts[4] = to_margins, address, to_margins + PAGE_BYTES  # Three `struct iovec`s.
    parts[1], parts[3], parts[5] = before, size, after
    sums[:] = 0
    # One call nearly always brings all three parts. The loop is for one that stops short.
    is_read = _preadv(descriptor, parts.ctypes.data, 3, offset - before) == before + size + after
    at, code = offset - before, 0
    for part in range(0, 0 if is_read else len(parts), 2):
        code = code or read_exactly(descriptor, parts[part], parts[part + 1], at)
        at += parts[part + 1]
    for end, page in enumerate((first, last)):
        at = pages * PAGE_BYTES + page * SUM_BYTES
        code = code or read_exactly(descriptor, int(np.int64(sums[end:].ctypes.data)), SUM_BYTES, at)
    crc = sums[0] ^ seed
    for part in range(0, len(parts), 2):
        crc = extended(crc, parts[part], parts[part + 1])
    return code or (0 if crc == sums[1] ^ seed else DAMAGED)


@compiled
def _run(table: Ints, entry: int, helpers: int) -> None:
    threads, started = np.empty(helpers, np.intp), 0
    # Where the system has no thread to give, those that run take its rows.
    while started < helpers and not _pthread_create(
        threads[started:].ctypes.data, 0, entry, table.ctypes.data
    ):
        started += 1
    _take_turns(table, False)
    for thread in threads[:started]:
        _pthread_join(thread, 0)


def _enter(words: Any) -> int:
    _take_turns(carray(words, (words[_ROWS], _COLUMNS)), True)
    return 0


@compiled
def _take_turns(table: Ints, gives_way: bool) -> None:
    task, folder, status = table[0, _TASK], table[0, _FOLDER], np.empty(1, STATUS)
    path, descriptor, scratch = 0, -1, np.empty(SCRATCH_WORDS, np.int64)
    while True:
        if gives_way:  # A thread that is woken on this core, perhaps with the GIL, would wait milliseconds.
            _sched_yield()
        first = _fetch_and_add(table[0, _NEXT_ROW:].ctypes.data, _ROWS_A_TURN)
        if first >= len(table):
            break
        for row in table[first : first + _ROWS_A_TURN]:
            if task == MEASURE:
                _measure(folder, row, status)
            elif row[SIZE] > 0:
                if row[PATH] != path or descriptor < 0:
                    if descriptor >= 0:
                        _close(descriptor)
                    path, descriptor = row[PATH], _openat(folder, row[PATH], _OPEN_FLAGS)
                if descriptor < 0:
                    row[ERROR] = _errno_location()[0]
                elif task == COPY_WHOLE:
                    row[ERROR] = _read_whole(descriptor, row[ADDRESS], row[SIZE], scratch)
                elif task == COPY_SEALED:
                    row[ERROR] = read_sealed(
                        descriptor, row[ADDRESS], row[SIZE], row[START], row[SUM], scratch
                    )
                else:
                    _copy(descriptor, row, task == COPY_AND_SUM)
    if descriptor >= 0:
        _close(descriptor)


@compiled
def _measure(folder: int, row: Ints, status: Any) -> None:
    if statx(folder, row[PATH], 0, _TYPE_AND_SIZE, status.ctypes.data):
        row[ERROR] = _errno_location()[0]
    elif status[0]["mode"] & _TYPE_BITS != _REGULAR_TYPE:
        row[ERROR] = _IS_FOLDER if status[0]["mode"] & _TYPE_BITS == _FOLDER_TYPE else NOT_REGULAR
    elif status[0]["size"] > MAX_RECORD_BYTES:
        row[ERROR] = _TOO_LARGE
    else:
        row[SIZE] = status[0]["size"]


@compiled
def _read_whole(descriptor: int, address: int, size: int, vectors: Ints) -> int:
    """Asks for one byte too many, which comes if the file was replaced by a longer one, or has grown.

    `vectors` is room for two `struct iovec`s and that byte.
    """
    vectors[2], vectors[3], done = np.int64(vectors[4:].ctypes.data), 1, 0
    while done < size:
        vectors[0], vectors[1] = address + done, size - done
        got = _preadv(descriptor, vectors.ctypes.data, 2, done)
        if got <= 0:
            return int(_errno_location()[0]) if got else SHRANK
        done += got
    return GREW if done > size else 0


@compiled
def _copy(descriptor: int, row: Ints, sums: bool) -> None:
    row[ERROR] = read_exactly(descriptor, row[ADDRESS], row[SIZE], row[START])
    if sums:  # Now, while the bytes are in the processor's cache.
        row[SUM] = extended(row[SUM], row[ADDRESS], row[SIZE])


@intrinsic
def _fetch_and_add(typing_context: Any, address: Any, amount: Any) -> Any:
    """Atomically adds to the int64 at an address, and returns what it held."""
    from numba import types

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        where, added = arguments
        return builder.atomic_rmw("add", builder.inttoptr(where, added.type.as_pointer()), added, "monotonic")

    return types.int64(types.intp, types.int64), generate
