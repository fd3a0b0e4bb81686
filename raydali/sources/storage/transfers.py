"""Works through a table of file ranges, on as many threads as the disk's delays call for.

The calling thread starts alone. From the page cache it is joined by a few others, since more only contend.
Where a row blocks, each thread calls two more before it takes its next, so that many rows wait side by side.
Those leave again once their rows come without waiting.
"""

import errno
import os
import stat
from typing import Any

import numpy as np

from raydali.batch import Ints
from raydali.cpu.atomic import fetch_and_add
from raydali.cpu.threads import allowed_threads
from raydali.jit import c_function, callback_address, compiled
from raydali.sources.storage import native_threads
from raydali.sources.storage.crc32c import extended
from raydali.sources.storage.native_threads import now, time_blocked, words_at
from raydali.sources.storage.seals import PAGE_BYTES, SPARE_BYTES, SUM_BYTES

MAX_RECORD_BYTES = 2**31 - 1
WORKING_FOLDER = -100  # AT_FDCWD
SHRANK, GREW, NOT_REGULAR, DAMAGED = 1000, 1001, 1002, 1003
"""Error numbers beyond the system's: a range ends past its file, a file goes on past its measured size,
a path names a pipe, a socket or a device, and a sealed file's checksums are wrong."""

PATH, START, SIZE, ADDRESS, SUM, ERROR = range(6)
"""A table's columns. `PATH` is the address of a C string, and `SUM` a running CRC-32C."""
_COLUMNS = ERROR + 1
MEASURE, COPY, COPY_AND_SUM, COPY_WHOLE, COPY_SEALED, DESCRIBE = range(6)
"""What is done to a row: its `SIZE` becomes its file's, or its range goes to its `ADDRESS`. A whole file
must also end where its range does, and a sealed one must match its checksums, whose seed is in `SUM`.
`DESCRIBE` puts its file's `STATUS` at its `ADDRESS`."""

# A job is what the threads of one table share. `_CREW` counts them, and the last to leave posts `_DONE`.
_TABLE, _ROWS, _TASK, _FOLDER, _POOL, _ENTRY, _SELF, _COPIERS, _BLOCKS, _CREW, _NEXT_ROW, _DONE = range(12)
_JOB_WORDS = _DONE + native_threads.SEMAPHORE_WORDS
_WORTH_A_THREAD = 500_000
"""The nanoseconds of work, or of waiting, that repay calling another thread."""
_MOST_COPYING, _MOST_WAITING = 3, 128
_ROWS_A_TURN = 8
SCRATCH_WORDS = 8 + 2 * PAGE_BYTES // 8

_openat = c_function("openat", "int32(int32, intp, int32)")
_statx = c_function("statx", "int32(int32, intp, int32, int32, intp)")
_pread = c_function("pread", "int64(int32, intp, int64, int64)")
_preadv = c_function("preadv", "int64(int32, intp, int32, int64)")
_lseek = c_function("lseek", "int64(int32, int64, int32)")
_close = c_function("close", "int32(int32)")
_errno_location = c_function("__errno_location", "CPointer(int32)()")
_sched_yield = c_function("sched_yield", "int32()")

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
_BASIC_STATS = 0x7FF

_last_blocked: dict[int, int] = {}
"""By task, whether its last row blocked. The next table then need not wait for a row to learn so."""


class Transfers:
    """A table of `count` ranges, whose paths are absolute or relative to the descriptor `folder`.

    Attributes:
        rows: The ranges, all zeros at first. Neighbours with one path share an opening of it.
    """

    def __init__(self, count: int, folder: int) -> None:
        self._folder, self.rows = folder, np.zeros((count, _COLUMNS), np.int64)

    def run(self, task: int) -> None:
        """Does `task` to every row, on this thread and others. A row that fails gets its `ERROR`."""
        job = np.zeros(_JOB_WORDS, np.int64)
        job[:_POOL] = self.rows.ctypes.data, len(self.rows), task, self._folder
        job[_POOL], job[_ENTRY] = native_threads.POOL.ctypes.data, callback_address(_serve, "intp(intp)")
        job[_COPIERS], job[_BLOCKS] = min(_MOST_COPYING, allowed_threads()), _last_blocked.get(task, 0)
        _lead(job)
        _last_blocked[task] = job[_BLOCKS]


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
def _lead(job: Ints) -> None:
    job[_SELF], job[_CREW] = job.ctypes.data, 1
    native_threads.sem_init(job[_DONE:].ctypes.data, 0, 0)
    _take_turns(job, True)
    if fetch_and_add(job[_CREW:].ctypes.data, -1) > 1:
        native_threads.sleep_on(job[_DONE:])


def _serve(address: int) -> int:
    """The life of a thread of the pool."""
    seat = native_threads.new_seat()
    while address:
        job = words_at(address, _JOB_WORDS)
        _take_turns(job, False)
        native_threads.offer(job[_POOL], seat)  # First, so that the caller's next table finds it idle.
        if fetch_and_add(job[_CREW:].ctypes.data, -1) == 1:
            native_threads.sem_post(job[_DONE:].ctypes.data)
        address = native_threads.next_job(seat)
    return 0


@compiled
def _call_another(job: Ints, most: int) -> None:
    """Where no thread is to be had, those at work take its rows."""
    if job[_CREW] < min(most, job[_ROWS]) and job[_NEXT_ROW] < job[_ROWS]:
        has_room = fetch_and_add(job[_CREW:].ctypes.data, 1) < most
        if not (has_room and native_threads.hand_over(job[_POOL], job[_ENTRY], job[_SELF])):
            fetch_and_add(job[_CREW:].ctypes.data, -1)


@compiled
def _take_turns(job: Ints, leads: bool) -> None:
    rows, task, folder = words_at(job[_TABLE], (job[_ROWS], _COLUMNS)), job[_TASK], job[_FOLDER]
    status, scratch = np.empty(1, STATUS), np.empty(SCRATCH_WORDS, np.int64)
    watch = np.zeros(native_threads.WATCH_WORDS, np.int64)
    time_blocked(watch)
    path, descriptor, done, joined = 0, -1, 0, now(watch)
    last_blocked = joined
    while True:
        if job[_BLOCKS]:
            _call_another(job, _MOST_WAITING)
            _call_another(job, _MOST_WAITING)
        count = 1 if job[_BLOCKS] else _neighbours(rows, job[_NEXT_ROW])
        first = fetch_and_add(job[_NEXT_ROW:].ctypes.data, count)
        if first >= len(rows):
            break
        began, is_idle = now(watch), True
        for row in rows[first : first + count]:
            if task == MEASURE:
                _measure(folder, row, status)
            elif task == DESCRIBE:
                if _statx(folder, row[PATH], 0, _BASIC_STATS, row[ADDRESS]):
                    row[ERROR] = _errno_location()[0]
            elif row[SIZE] > 0:
                if row[PATH] != path or descriptor < 0:
                    if descriptor >= 0:
                        _close(descriptor)
                    path, descriptor = row[PATH], _openat(folder, row[PATH], _OPEN_FLAGS)
                row[ERROR] = _errno_location()[0] if descriptor < 0 else _copy(descriptor, row, task, scratch)
            else:
                continue
            is_idle = False
        if is_idle:  # Empty ranges say nothing about the disk.
            continue
        ended, done = now(watch), done + count
        blocks = ended - began > _WORTH_A_THREAD and 2 * time_blocked(watch) > ended - began
        if blocks != job[_BLOCKS]:
            job[_BLOCKS] = blocks
        if blocks:
            last_blocked = ended
        elif leads:
            work_left = (ended - joined) * (len(rows) - job[_NEXT_ROW]) // done
            _call_another(job, min(job[_COPIERS], work_left // _WORTH_A_THREAD))
        elif job[_CREW] > job[_COPIERS] and ended - last_blocked > _WORTH_A_THREAD:
            break
        elif done % _ROWS_A_TURN < count:
            # A thread that is woken on this core, perhaps with the GIL, would wait milliseconds.
            _sched_yield()
    if descriptor >= 0:
        _close(descriptor)


@compiled
def _neighbours(rows: Ints, first: int) -> int:
    """How many rows from `first` on make a turn, and share one opening of their file."""
    count = 1
    while count < min(_ROWS_A_TURN, len(rows) - first) and rows[first + count, PATH] == rows[first, PATH]:
        count += 1
    return count


@compiled
def _measure(folder: int, row: Ints, status: Any) -> None:
    if _statx(folder, row[PATH], 0, _TYPE_AND_SIZE, status.ctypes.data):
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
def _copy(descriptor: int, row: Ints, task: int, scratch: Ints) -> int:
    if task == COPY_WHOLE:
        return _read_whole(descriptor, row[ADDRESS], row[SIZE], scratch)
    if task == COPY_SEALED:
        return read_sealed(descriptor, row[ADDRESS], row[SIZE], row[START], row[SUM], scratch)
    code = read_exactly(descriptor, row[ADDRESS], row[SIZE], row[START])
    if task == COPY_AND_SUM:  # Now, while the bytes are in the processor's cache.
        row[SUM] = extended(row[SUM], row[ADDRESS], row[SIZE])
    return code
