"""Reads whole local files and ranges of them, and tells the samples' own faults from passing errors."""

import contextlib
import errno
import os
from collections.abc import Iterator

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.errors import BadRowsError, DatasetError
from raydali.jit import compiled
from raydali.sources.source import Allocate, Unread
from raydali.sources.storage import transfers
from raydali.sources.storage.names import Names
from raydali.sources.storage.patience import DiskError, briefly
from raydali.sources.storage.ragged import starts_of
from raydali.sources.storage.transfers import (
    ADDRESS,
    ERROR,
    PATH,
    SIZE,
    START,
    SUM,
    WORKING_FOLDER,
    Transfers,
)

SAMPLE_FAULTS = (
    *(errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.ENAMETOOLONG),
    *(errno.ESPIPE, errno.EFBIG, transfers.NOT_REGULAR),
)
_OWN_REASONS = {
    transfers.SHRANK: "it is shorter than when it was opened",
    transfers.GREW: "it is longer than when it was opened",
    transfers.NOT_REGULAR: "it is a pipe, a socket or a device, not a file",
    transfers.DAMAGED: "its checksum is wrong",
}


def read_files(root: str, names: Names, indices: Ints, allocate: Allocate) -> Batch:
    """The whole files at `indices` of `names`, which are absolute or relative to the folder `root`."""
    paths = names.text.ctypes.data + names.starts[indices]

    def read() -> Batch:
        batch, errors = _read_files(root, paths, allocate)
        failed = {int(row): int(errors[row]) for row in np.flatnonzero(errors)}
        for row, code in failed.items():
            if code not in SAMPLE_FAULTS:
                raise DiskError.of(os.path.join(root, names[indices[row]]), reason_for(code))
        if failed:
            raise BadRowsError({row: reason_for(code) for row, code in failed.items()})
        return batch

    return briefly(read)


def measure_files(root: str, names: Names, indices: Ints) -> Unread | None:
    """The same files, still to be read. None where any fails, which `read_files` explains.

    Reading them raises DiskError if that fails. Measuring them again settles why.
    """
    with _opened(root) as folder:
        measured = Transfers(len(indices), folder)
        measured.rows[:, PATH] = names.text.ctypes.data + names.starts[indices]
        measured.run(transfers.MEASURE)

    def fill(addresses: Ints) -> None:
        with _opened(root) as folder:
            table = Transfers(len(indices), folder)
            table.rows[:] = measured.rows
            table.rows[:, ADDRESS] = addresses
            table.run(transfers.COPY_WHOLE)
        for row in np.flatnonzero(table.rows[:, ERROR])[:1]:
            reason = reason_for(int(table.rows[row, ERROR]))
            raise DiskError.of(os.path.join(root, names[indices[row]]), reason)

    if measured.rows[:, ERROR].any():
        return None
    return Unread(measured.rows[:, SIZE, None].copy(), np.dtype(np.uint8), fill)


def read_ranges(
    paths: Names,
    files: Ints,
    starts: Ints,
    sizes: Ints,
    addresses: Ints,
    sums: Ints | None = None,
    task: int = transfers.COPY_AND_SUM,
) -> Ints:
    """Copies ranges of the files `paths[files]` to `addresses`. Returns each range's error number, or 0.

    Given `sums`, it takes each range into its running CRC-32C there, or does that other `task`.
    """
    table, order = Transfers(len(files), WORKING_FOLDER), files.argsort(kind="stable")
    _tabulate(paths.text, paths.starts, order, files, starts, sizes, addresses, table.rows)
    if sums is not None:
        table.rows[:, SUM] = sums[order]
    table.run(transfers.COPY if sums is None else task)
    if sums is not None:
        sums[order] = table.rows[:, SUM]
    errors = np.empty(len(files), np.int64)
    errors[order] = table.rows[:, ERROR]
    return errors


def reason_for(code: int) -> str:
    return _OWN_REASONS.get(code) or os.strerror(code).lower()


@contextlib.contextmanager
def _opened(root: str) -> Iterator[int]:
    try:
        folder = os.open(root, os.O_PATH | os.O_DIRECTORY)
    except OSError as error:
        raise DatasetError(
            f"Cannot open the folder {root}: {error.strerror}. Every node needs the data at this path."
        ) from None
    try:
        yield folder
    finally:
        os.close(folder)


def _read_files(root: str, paths: Ints, allocate: Allocate) -> tuple[Batch, Ints]:
    """Learns all sizes first, so that threads can then read side by side into one buffer."""
    with _opened(root) as folder:
        table = Transfers(len(paths), folder)
        table.rows[:, PATH] = paths
        table.run(transfers.MEASURE)
        sizes = table.rows[:, SIZE].copy()
        places = starts_of(sizes)
        buffer = allocate(int(places[-1]))
        table.rows[:, ADDRESS] = buffer.ctypes.data + places[:-1]
        table.run(transfers.COPY_WHOLE)
    return Batch(buffer, sizes[:, None]), table.rows[:, ERROR]


@compiled
def _tabulate(
    text: HostArray,
    names: Ints,
    order: Ints,
    files: Ints,
    starts: Ints,
    sizes: Ints,
    addresses: Ints,
    rows: Ints,
) -> None:
    """Enters the ranges in this order."""
    for at, given in enumerate(order):
        rows[at, PATH] = np.int64(text.ctypes.data) + names[files[given]]
        rows[at, START], rows[at, SIZE], rows[at, ADDRESS] = starts[given], sizes[given], addresses[given]
