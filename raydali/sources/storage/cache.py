"""A size-capped folder of derived files, which the processes of a node share."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from typing import BinaryIO

from raydali.errors import DatasetError
from raydali.order.digests import digest_of

_DEFAULT_LIMIT = 64 << 30
_UNITS = {"": 1, "k": 1 << 10, "m": 1 << 20, "g": 1 << 30, "t": 1 << 40}
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT)


class CacheError(DatasetError):
    """The cache cannot hold an entry."""


class Cache:
    """One section of the cache. An entry is written once, appears whole, and leaves when least recently used.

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
            os.makedirs(root, 0o700, exist_ok=True)
            os.makedirs(os.path.join(folder, "locks"), exist_ok=True)
        except OSError as error:
            raise _unwritable(folder, error) from None
        return folder

    def limit(self) -> int:
        """The most bytes that the entries may take."""
        if self._chosen_limit is not None:
            return self._chosen_limit
        folder = self.folder()
        with _ledger(folder) as ledger:
            used = _used(ledger)
        return min(_DEFAULT_LIMIT, (shutil.disk_usage(folder).free + used) // 2)

    @staticmethod
    def name(key: str) -> str:
        """The file that holds the entry `key`."""
        return digest_of([os.fsencode(key)])

    def open(self, key: str, write: Callable[[BinaryIO, int], None]) -> BinaryIO:
        """The entry, made by `write(file, limit)` if no one has. It stays readable even if it is evicted."""
        folder, name = self.folder(), self.name(key)
        path = os.path.join(folder, name)
        with contextlib.suppress(OSError):
            return _open_and_touch(path)
        with _locked(os.path.join(folder, "locks", name[:3])):
            with contextlib.suppress(OSError):
                return _open_and_touch(path)
            return self._add(folder, path, write)

    def discard(self, key: str) -> None:
        _remove(os.path.join(self.folder(), self.name(key)))

    def _add(self, folder: str, path: str, write: Callable[[BinaryIO, int], None]) -> BinaryIO:
        limit = self.limit()
        # The lock's holder alone uses this name, so what a killed writer left is overwritten, not leaked.
        draft = os.path.join(folder, "locks", os.path.basename(path)[:3] + ".draft")
        try:
            with open(draft, "w+b") as file:
                write(file, limit)
                size = file.seek(0, os.SEEK_END)
                if not self._is_checksummed:  # After a power cut, nothing else would show the damage.
                    os.fsync(file.fileno())
            with _ledger(folder) as ledger:
                used = _used(ledger) + size
                if used > limit:
                    used = _evict(folder, limit * 7 // 8 - size) + size
                os.pwrite(ledger, b"%20d" % used, 0)
                os.replace(draft, path)
                return open(path, "rb")
        except OSError as error:
            if error.errno in _NO_ROOM or error.filename == draft:
                raise _unwritable(folder, error) from None
            raise
        finally:
            _remove(draft)


def require_room(what: str, size: int, limit: int) -> None:
    if size > limit:
        raise CacheError(
            f"{what} unpacks to more than the cache's limit of {limit:,} bytes. Raise RAYDALI_CACHE_LIMIT, "
            "or store the data uncompressed or in smaller pieces."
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


def _open_and_touch(path: str) -> BinaryIO:
    with contextlib.suppress(OSError):
        os.utime(path)
    return open(path, "rb")


def _remove(path: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(path)


@contextlib.contextmanager
def _locked(path: str) -> Iterator[int]:
    """The kernel releases the lock if its holder dies."""
    with contextlib.ExitStack() as stack:
        try:
            descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
            stack.callback(os.close, descriptor)
            fcntl.flock(descriptor, fcntl.LOCK_EX)
        except OSError as error:
            raise _unwritable(os.path.dirname(path), error) from None
        stack.callback(fcntl.flock, descriptor, fcntl.LOCK_UN)  # A forked child would otherwise keep it.
        yield descriptor


def _ledger(folder: str) -> contextlib.AbstractContextManager[int]:
    """The file that counts the bytes in use, so that adding an entry need not list all the others."""
    return _locked(os.path.join(folder, "locks", "ledger"))


def _used(ledger: int) -> int:
    text = os.pread(ledger, 20, 0).strip()
    return int(text) if text.isdigit() else 0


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
