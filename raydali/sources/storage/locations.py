"""Turns what users write as `path` into files."""

from __future__ import annotations

import contextlib
import fnmatch
import glob
import io
import os
import re
import stat
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import BinaryIO

import numpy as np

from raydali.errors import DatasetError
from raydali.signatures import whole_url
from raydali.sources.storage.clients.base import Entry
from raydali.sources.storage.names import Names
from raydali.sources.storage.remote import Remote, absolute, is_remote, is_web, overlapped
from raydali.sources.storage.splits import require_one_split
from raydali.sources.storage.stamps import Stamp, Stamps

INDEX_FOLDER = ".raydali-index"
"""Where readers look for an index unasked, beside the shards. Folders and globs pass over it."""
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_WILDCARD = re.compile(r"[*?[]")
_MAX_EXPANSION = 1_000_000


@dataclass(frozen=True)
class Location:
    """A file or an object.

    Attributes:
        path: Its absolute path or URL.
        size: Its bytes, as stored.
        identity: Changes when its content may have.
        remote: How to reach it, unless it is local.
        stamp: What a local file was like when it was found.
        version: What an object was like when it was found. Each read is on the condition that it still is.
        is_unversioned: Whether its server shows no changes. It then has a new identity each time it is found.
    """

    path: str
    size: int
    identity: str
    remote: Remote | None = None
    stamp: Stamp | None = None
    version: str = ""
    is_unversioned: bool = False

    @contextlib.contextmanager
    def unchanged(self) -> Iterator[None]:
        """Fails if what was read meanwhile may be another file's. That also explains any other failure."""
        if self.remote is not None:  # Each request sees to that.
            yield
            return
        try:
            yield
        except Exception:
            if os.path.exists(self.path):
                self._require_unchanged()
            raise
        self._require_unchanged()

    def _require_unchanged(self) -> None:
        Stamps(Names.of([os.fsencode(self.path)]), [self.stamp]).require_unchanged(np.zeros(1, np.int64))

    def open(self) -> BinaryIO:
        if self.remote is not None:
            return self.remote.stream(self.path, self.size, self.version)
        try:
            return open(self.path, "rb")
        except OSError as error:
            advice = "Every node needs to read the data at this path."
            raise DatasetError(f"Cannot open {self.path}: {error.strerror}. {advice}") from None

    def head(self, size: int = 512) -> bytes:
        if self.remote is not None:
            return self.remote.read_range(self.path, 0, min(size, self.size), self.version).tobytes()
        with self.open() as file:
            return file.read(size)

    def text(self) -> str:
        with io.TextIOWrapper(self.open(), "utf-8-sig", "surrogateescape") as file:
            return file.read()


def locate(
    paths: Sequence[str], wanted: Callable[[str], object], what: str, argument: str = "path"
) -> list[Location]:
    """The files that paths, folders, globs and brace ranges name. A folder gives those that are `wanted`."""
    names = [absolute(name) for path in paths for name in _expand(whole_url(absolute(path)))]
    if not names:
        raise DatasetError(f"The list of {what} is empty.")
    if not any(map(is_remote, names)):
        return [location for name in names for location in _locate(name, wanted, what, argument)]
    remote = Remote()
    listed = remote.listed_among(name for name in names if is_remote(name) and not _WILDCARD.search(name))
    found = {
        url: [file] for url, it in listed.items() if isinstance(file := _from_entry(it, remote), Location)
    }
    rest = [name for name in dict.fromkeys(names) if name not in found]
    found.update(zip(rest, overlapped(lambda name: _locate(name, wanted, what, argument), rest), strict=True))
    return [location for name in names for location in found[name]]


def locate_one(path: str, what: str) -> Location:
    found = look_up(absolute(path))
    if not isinstance(found, Location):
        raise DatasetError(f"There is no {what} {absolute(path)}{': that is a folder' * bool(found)}.")
    return found


def locate_folder(path: str, argument: str) -> str:
    """The absolute path of a folder that exists. A web server cannot say, and is taken on trust."""
    if not is_web(root := absolute(path)) and look_up(root) is not True:
        raise DatasetError(f"There is no folder {root}. Check `{argument}`.")
    return root


def look_up(path: str) -> Location | bool:
    """The file at `path`, or else whether a folder is there."""
    if is_remote(path):
        entry = (remote := Remote()).look_up(path)
        return entry is not None and _from_entry(entry, remote)
    try:
        status = os.stat(path)
    except (FileNotFoundError, NotADirectoryError):
        return False
    except (OSError, ValueError) as error:
        raise DatasetError(f"Cannot open {path}: {getattr(error, 'strerror', error)}.") from None
    if stat.S_ISDIR(status.st_mode):
        return True
    if not stat.S_ISREG(status.st_mode):
        raise DatasetError(f"Cannot read {path}: it is a pipe or a device. Save its data as a file.")
    times = f"{status.st_mtime_ns}:{status.st_ctime_ns}"
    identity = f"{os.path.realpath(path)}:{status.st_size}:{times}"
    return Location(path, status.st_size, identity, stamp=Stamp.of(status))


def children(folder: str) -> dict[str, Location | bool]:
    """What `look_up` gives for each entry that is not hidden, in the byte order of their paths."""
    if is_remote(folder):
        remote = Remote()
        found = {entry.url: _from_entry(entry, remote) for entry in remote.listing(folder, False)}
    else:
        try:
            paths = [os.path.join(folder, name) for name in os.listdir(folder)]
        except OSError as error:
            raise DatasetError(f"Cannot list {folder}: {error.strerror}.") from None
        found = {path: look_up(path) for path in paths if not _is_hidden(path)}
    return {path: found[path] for path in sorted(found, key=os.fsencode) if not _is_hidden(path)}


def is_partition(folder: str) -> bool:
    """Whether it is named as Hive names the parts of a table: `key=value`."""
    return "=" in os.path.basename(folder)


def _is_hidden(path: str) -> bool:
    name = os.path.basename(path)
    return name.startswith(".") or name in ("__MACOSX", "_SUCCESS", "_metadata", "_common_metadata")


def _from_entry(entry: Entry, remote: Remote) -> Location | bool:
    if entry.version is None:
        return True
    content = uuid.uuid4().hex if entry.is_unversioned else entry.digest or entry.version
    identity = f"{remote.server_of(entry.url)}:{entry.url}:{entry.size}:{content}"
    return Location(entry.url, entry.size, identity, remote, None, entry.version, entry.is_unversioned)


def _expand(path: str) -> Iterator[str]:
    braces = _BRACES.search(path)
    if braces is None or (not is_remote(path) and os.path.lexists(path)):
        yield path
        return
    first, last, listed = braces.groups()
    if listed is not None:
        choices = listed.split(",")
    elif 0 <= int(last) - int(first) < _MAX_EXPANSION:
        width = len(first) if first.startswith("0") else 1
        choices = [f"{number:0{width}}" for number in range(int(first), int(last) + 1)]
    else:
        raise DatasetError(f"The range {braces[0]} in {path} must rise, by less than {_MAX_EXPANSION:,}.")
    for choice in choices:
        yield from _expand(path[: braces.start()] + choice + path[braces.end() :])


def _locate(path: str, wanted: Callable[[str], object], what: str, argument: str) -> list[Location]:
    is_pattern = _WILDCARD.search(path) and not (is_web(path) and "*" not in path)
    # A listing also shows an object that has a star in its name.
    matches = {path: False if is_remote(path) and "*" in path and not is_web(path) else look_up(path)}
    if matches[path] is False and is_pattern:
        matches = _glob(path)
        if not matches:
            raise DatasetError(f"No {what} match {path}.")
    # A `**` matches folders as well as what they hold.
    parents = {os.path.dirname(match.rstrip("/")) for match in matches}
    locations: dict[str, Location] = {}
    for match, found in matches.items():
        files = _in_folder(match, wanted) if found is True else [_require(match, found)]
        if found is True and match.rstrip("/") not in parents:
            if not files:
                raise _nothing_in(match, what)
            require_one_split(match, [file.path for file in files], argument)
        locations.update((file.path, file) for file in files)
    return list(locations.values())


def _require(path: str, found: Location | bool) -> Location:
    if not isinstance(found, Location):
        raise DatasetError(f"There is no file or folder {path}.")
    return found


def _glob(pattern: str) -> dict[str, Location | bool]:
    if not is_remote(pattern):
        paths = sorted(glob.glob(pattern, recursive=True), key=os.fsencode)
        return {path: look_up(path) for path in paths if not _is_hidden(path)}
    folder = _WILDCARD.split(pattern)[0].rpartition("/")[0]
    parts, remote = pattern[len(folder) + 1 :].split("/"), Remote()
    entries = sorted(remote.listing(folder, len(parts) > 1), key=lambda entry: os.fsencode(entry.url))
    chosen = [entry for entry in entries if entry.url == pattern] or [
        entry
        for entry in entries
        if _matches(names := entry.url[len(folder) + 1 :].split("/"), parts)
        and not (_is_hidden(entry.url) or INDEX_FOLDER in names)
    ]
    return {entry.url: _from_entry(entry, remote) for entry in chosen}


def _matches(names: list[str], parts: list[str]) -> bool:
    if parts[:1] == ["**"]:
        return any(_matches(names[skip:], parts[1:]) for skip in range(len(names) + 1))
    if not names or not parts:
        return names == parts
    return fnmatch.fnmatchcase(names[0], parts[0]) and _matches(names[1:], parts[1:])


def _in_folder(folder: str, wanted: Callable[[str], object]) -> list[Location]:
    """Other folders than partitions are not entered, as they tend to be different splits."""
    locations = []
    for path, found in children(folder).items():
        if found is True and is_partition(path):
            locations += _in_folder(path, wanted)
        elif found is not True and wanted(os.path.basename(path)):
            locations.append(_require(path, found))
    return locations


def _nothing_in(folder: str, what: str) -> DatasetError:
    entries = [*children(folder).items()][:8]
    held = ", ".join(os.path.basename(path) + "/" * (found is True) for path, found in entries)
    return DatasetError(
        f"The folder {folder} holds no {what}. It holds: {held or 'nothing'}. Name the files, their folder, "
        "or a glob."
    )
