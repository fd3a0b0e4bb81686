"""A size-capped folder of derived files, which the processes of a node share."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import functools
import os
import re
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from raydali.errors import DatasetError
from raydali.order.digests import digest_of
from raydali.printable import warn_once
from raydali.sources.storage import overflow
from raydali.sources.storage.patience import Patience

_DEFAULT_LIMIT = 64 << 30
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)
_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)
_LOCK_POLL_SECONDS = 0.005
_ABANDONED_SECONDS = 24 * 3600


class CacheError(DatasetError):
    """The cache cannot hold an entry."""


class Cache:
    """One section of the cache. An entry is written once, appears whole, and leaves when least recently used.

    Locks only save work, as they may not reach across the nodes that share a folder: each writer has a draft
    of its own. While the disk is full, new entries stay in this process's memory.

    The environment is read where this is made, so that actors follow their trainer's settings.

    Args:
        section: Its folder's name.
        limit: The most bytes that it may hold. By default the environment or the free space decides.
        is_checksummed: Whether an entry's reader notices damage.
        is_local: Whether it avoids the home folder, which other machines may share.
    """

    def __init__(
        self, section: str, limit: int | None = None, is_checksummed: bool = False, is_local: bool = False
    ) -> None:
        self._is_checksummed, self._is_local = is_checksummed, is_local
        self._section, self._chosen_root = section, os.environ.get("RAYDALI_CACHE")
        if self._chosen_root:
            self._chosen_root = os.path.abspath(os.path.expanduser(self._chosen_root))
        self._chosen_limit = _limit_from_environment() if limit is None else limit

    def folder(self) -> str:
        """The section's folder on this node."""
        root = self._chosen_root or (_temporary_root() if self._is_local else _default_root())
        folder = os.path.join(root, self._section)
        try:
            if not os.path.isdir(os.path.join(folder, "drafts")):  # It is made last.
                os.makedirs(root, 0o700, exist_ok=True)
                for name in ("locks", "drafts"):
                    os.makedirs(os.path.join(folder, name), exist_ok=True)
        except OSError as error:
            if error.errno not in _NO_ROOM:
                raise _unwritable(folder, error) from None
        return folder

    def limit(self) -> int:
        """The most bytes that the entries may take."""
        if self._chosen_limit is not None:
            return self._chosen_limit
        folder = self.folder()
        if not os.path.isdir(folder):  # There was no room for it.
            return 0
        used = 0  # It needs no lock, for which all the threads that fetch would queue.
        with contextlib.suppress(FileNotFoundError), open(_ledger_path(folder), "rb", buffering=0) as ledger:
            used = _used(ledger.fileno())
        return min(_DEFAULT_LIMIT, (shutil.disk_usage(folder).free + used) // 2)

    @staticmethod
    def name(key: str) -> str:
        """The file that holds the entry `key`."""
        return digest_of([os.fsencode(key)])

    def find(self, key: str) -> BinaryIO | None:
        return _existing(os.path.join(self.folder(), self.name(key)))

    def open(self, key: str, write: Callable[[BinaryIO, int], None]) -> BinaryIO:
        """The entry, made by `write(file, limit)` if no one has. It stays readable even if it is evicted."""
        folder, name = self.folder(), self.name(key)
        path = os.path.join(folder, name)
        if file := _existing(path):
            return file
        with _locked(os.path.join(folder, "locks", name[:3])):
            if file := _existing(path):
                return file
            limit = self.limit()
            # A limit that a filling disk has brought down must not refuse what memory would take.
            most = max(limit, overflow.limit()) if self._chosen_limit is None else limit
            if os.path.isdir(os.path.join(folder, "drafts")):
                try:
                    return self._add(path, limit, lambda file: write(file, most))
                except OSError as error:
                    if error.errno not in _NO_ROOM:
                        raise
                with _ledger(folder) as ledger:  # So that the next entry may fit.
                    _record(ledger, _evict(folder, _used(ledger) * 7 // 8))
            warn_once(
                f"The disk of the cache {os.path.dirname(folder)} is full, so less is kept, in memory. Make "
                "room, or move RAYDALI_CACHE."
            )
            return overflow.add(path, lambda file: write(file, min(most, overflow.limit())))

    def discard(self, key: str) -> None:
        overflow.discard(path := os.path.join(self.folder(), self.name(key)))
        _remove(path)

    def _add(self, path: str, limit: int, write: Callable[[BinaryIO], None]) -> BinaryIO:
        folder, name = os.path.split(path)
        descriptor, draft = _new_draft(os.path.join(folder, "drafts"), name[:3])
        try:
            with open(os.dup(descriptor), "w+b") as file:
                write(file)
                size = file.seek(0, os.SEEK_END)
                if not self._is_checksummed:  # After a power cut, nothing else would show the damage.
                    os.fsync(file.fileno())
            with _ledger(folder) as ledger:
                used = _used(ledger) + size
                if used > limit:
                    used = _evict(folder, limit * 7 // 8 - size) + size
                _record(ledger, used)
                with contextlib.suppress(FileNotFoundError):  # Somebody has cleared up. It is still open.
                    os.replace(draft, path)
            os.lseek(descriptor, 0, os.SEEK_SET)
            return open(os.dup(descriptor), "rb")
        finally:
            os.close(descriptor)
            _remove(draft)


def require_room(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise CacheError(
            f"{what} unpacks to more than the cache's limit of {limit:,} bytes. Raise RAYDALI_CACHE_LIMIT, "
            "make room on the cache's disk, or store the data uncompressed or in smaller pieces."
        )


def _limit_from_environment() -> int | None:
    text = os.environ.get("RAYDALI_CACHE_LIMIT")
    if not text:
        return None
    if not (match := re.fullmatch(r"(\d+(?:\.\d+)?) ?([kmgt]?)(?:i?b)?", text.strip().lower())):
        raise DatasetError(f"RAYDALI_CACHE_LIMIT must be a size such as 500M or 200G, but is {text!r}.")
    return int(float(match[1]) * _UNITS[match[2]])


def _default_root() -> str:
    root = os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"), "raydali")
    with contextlib.suppress(OSError):
        os.makedirs(root, 0o700, exist_ok=True)
    return root if os.access(root, os.W_OK) else _temporary_root()


def _temporary_root() -> str:
    root = os.path.join(tempfile.gettempdir(), f"raydali-cache-{os.getuid()}")
    with contextlib.suppress(FileExistsError):
        os.mkdir(root, 0o700)
    if os.lstat(root).st_uid != os.getuid():
        raise CacheError(f"The cache {root} belongs to another user. Set RAYDALI_CACHE to a folder of yours.")
    return root


def _unwritable(folder: str, error: OSError) -> CacheError:
    return CacheError(
        f"Cannot write to the cache {folder}: {error.strerror}. Set RAYDALI_CACHE to a writable folder on a "
        "local disk with room."
    )


def _existing(path: str) -> BinaryIO | None:
    with contextlib.suppress(OSError):
        os.utime(path)
    with contextlib.suppress(OSError):
        return open(path, "rb")
    return overflow.find(path)


def _new_draft(drafts: str, lock: str) -> tuple[int, str]:
    """A file that nobody else will write to. Those that killed writers have left go first.

    A lock holds within one kernel, so this node's other drafts under it are dead, or no longer needed.
    """
    prefix = f"{lock}.{_node()}."
    try:
        _remove_abandoned(drafts, int(time.time()) // _ABANDONED_SECONDS)
        for name in os.listdir(drafts):
            if name.startswith(prefix):
                _remove(os.path.join(drafts, name))
        path = os.path.join(drafts, prefix + os.urandom(8).hex())
        return os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o666), path
    except OSError as error:
        if error.errno in _NO_ROOM:
            raise
        raise _unwritable(drafts, error) from None


@functools.lru_cache(16)
def _remove_abandoned(drafts: str, day: int) -> None:
    """Once a day, as it looks at each draft that is being written."""
    for entry in os.scandir(drafts):
        with contextlib.suppress(FileNotFoundError):
            if entry.stat().st_mtime < time.time() - _ABANDONED_SECONDS:
                _remove(entry.path)


@functools.cache
def _node() -> str:
    """Containers on different machines can have one host name."""
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


@contextlib.contextmanager
def _locked(path: str) -> Iterator[int | None]:
    """The lock's file, unless there is no room for it. The kernel releases the lock if its holder dies."""
    try:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
    except OSError as error:
        if error.errno not in (*_NO_ROOM, errno.ENOENT):
            raise _unwritable(os.path.dirname(path), error) from None
        descriptor = None
    with contextlib.ExitStack() as stack:
        if descriptor is not None:
            stack.callback(os.close, descriptor)
            if _acquire(descriptor):
                # A forked child would otherwise keep it.
                stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)
        yield descriptor


def _acquire(descriptor: int) -> bool:
    """Gives up before this process could be taken for hung: the holder may be waiting out an outage."""
    patience = Patience.current()
    deadline = time.monotonic() + patience.seconds / 2
    while time.monotonic() < deadline:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            return True
        except BlockingIOError:
            patience.pause(_LOCK_POLL_SECONDS)
        except OSError as error:
            if error.errno in _NO_LOCKS:
                break
            raise
    return False


def _ledger(folder: str) -> contextlib.AbstractContextManager[int | None]:
    """The file that counts the bytes in use, so that adding an entry need not list all the others.

    A count that is lost only delays eviction, which counts again.
    """
    return _locked(_ledger_path(folder))


def _ledger_path(folder: str) -> str:
    return os.path.join(folder, "locks", "ledger")


def _used(ledger: int | None) -> int:
    text = b"" if ledger is None else os.pread(ledger, 20, 0).strip()
    return int(text) if text.isdigit() else 0


def _record(ledger: int | None, used: int) -> None:
    try:
        if ledger is not None:
            os.pwrite(ledger, b"%20d" % used, 0)
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise


def _evict(folder: str, target: int) -> int:
    """Removes the entries used longest ago, down to `target` bytes. Returns the bytes that are left."""
    entries = []
    for entry in os.scandir(folder):
        if re.fullmatch("[0-9a-f]{32}", entry.name):
            with contextlib.suppress(FileNotFoundError):
                entries.append((entry.stat().st_mtime_ns, entry.stat().st_size, entry.path))
    used = sum(size for _, size, _ in entries)
    for _, size, path in sorted(entries):
        if used <= target:
            break
        _remove(path)
        used -= size
    return used
