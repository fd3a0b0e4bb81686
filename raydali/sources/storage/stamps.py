"""Notices that a local file is no longer the one that was indexed."""

import os
import socket
import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.jit import compiled
from raydali.sources.storage.faults import changed_while_read
from raydali.sources.storage.names import Names
from raydali.sources.storage.transfers import (
    ADDRESS,
    DESCRIBE,
    ERROR,
    PATH,
    STATUS,
    WORKING_FOLDER,
    Transfers,
)


class Stamp(NamedTuple):
    """What the file system says of a file. The times are in nanoseconds."""

    size: int
    modified: int
    changed: int
    inode: int
    taken: int
    host: str

    @classmethod
    def of(cls, status: os.stat_result) -> "Stamp":
        times = status.st_mtime_ns, status.st_ctime_ns
        return cls(status.st_size, *times, status.st_ino % (1 << 63), time.time_ns(), socket.gethostname())


class Stamps:
    """The stamps of numbered files, which are compared after each read so that no change slips in between."""

    def __init__(self, paths: Names, stamps: Sequence[Stamp | None]) -> None:
        self._paths = paths
        self._table = np.array([stamp[:5] if stamp else (0,) * 5 for stamp in stamps], np.int64)
        self._host = next((stamp.host for stamp in stamps if stamp), None)

    def require_unchanged(self, files: Ints) -> None:
        is_elsewhere = socket.gethostname() != self._host
        files = np.unique(files)
        table, statuses = Transfers(len(files), WORKING_FOLDER), np.empty(len(files), STATUS)
        table.rows[:, PATH] = self._paths.text.ctypes.data + self._paths.starts[files]
        table.rows[:, ADDRESS] = statuses.ctypes.data + STATUS.itemsize * np.arange(len(files))
        table.run(DESCRIBE)
        file = _first_changed(files, table.rows, statuses, self._table, is_elsewhere)
        if file >= 0:
            advice = " Copy data to a node before the run starts, or with its times, as `rsync -t` does."
            raise changed_while_read(self._paths[file], advice * is_elsewhere)


@compiled
def _first_changed(files: Ints, rows: Ints, statuses: HostArray, stamps: Ints, is_elsewhere: bool) -> int:
    for at, file in enumerate(files):
        if rows[at, ERROR]:
            return int(file)
        now = statuses[at]
        size, modified, changed, inode, taken = stamps[file]
        is_modified = now["mtime"] * 10**9 + now["mtime_ns"] != modified
        changed_now = now["ctime"] * 10**9 + now["ctime_ns"]
        if is_elsewhere:  # Another machine may have a copy of its own, made earlier.
            differs = is_modified and changed_now > taken
        else:  # chmod alone moves the ctime, and some FUSE mounts renumber their inodes.
            differs = is_modified or (changed_now != changed and now["inode"] & (1 << 63) - 1 != inode)
        if differs or now["size"] != size:
            return int(file)
    return -1
