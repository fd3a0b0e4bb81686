"""Lists a folder of files, or of class folders."""

import fnmatch
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from raydali.batch import HostArray
from raydali.errors import DatasetError
from raydali.printable import log
from raydali.sources.locations import SPLITS, look_up
from raydali.sources.names import Names
from raydali.sources.remote import Remote, is_remote

_SUFFIXES = "jpg jpeg png bmp tif tiff pnm ppm pgm pbm jp2 webp flac ogg wav"
DEFAULT_FILTERS = tuple(f"*.{suffix}" for suffix in _SUFFIXES.split())
_LITTER = b"__MACOSX"


@dataclass(frozen=True, eq=False)
class Listing:
    """Files, each with a label, and the name of each label where there are names."""

    names: Names
    labels: HostArray
    class_names: Sequence[str] | None = None


class Tree:
    """The files under `root` whose names match `filters`, in byte order, a folder's own files first."""

    def __init__(self, root: str, filters: Sequence[str], case_sensitive: bool) -> None:
        found = look_up(root)
        if found is not True:
            advice = "That is a file: a list of files goes in `file_list`." if found else "Check `file_root`."
            raise DatasetError(f"There is no folder {root}. {advice}")
        self.root, self._filters, self._wanted = root, filters, matcher(filters, case_sensitive)
        self._objects = _list_objects(root) if is_remote(root) else None
        self._passed_over: bytes | None = None

    def entries(self, folder: bytes) -> tuple[list[bytes], list[bytes]]:
        """The wanted files in `folder`, which is empty or ends in "/", and the folders there."""
        files: list[bytes] = []
        folders: list[bytes] = []
        if self._objects is not None:
            for name in self._objects[folder]:
                (folders if name.endswith(b"/") else files).append(name.rstrip(b"/"))
        else:
            path = os.path.join(os.fsencode(self.root), folder)
            try:
                with os.scandir(path) as entries:
                    for entry in entries:
                        (folders if entry.is_dir() else files).append(entry.name)
            except OSError as error:
                raise DatasetError(
                    f"Cannot list {os.fsdecode(error.filename or path)}: {error.strerror}."
                ) from None
        wanted = [n for n in files if self._wanted(n) and not n.startswith(b"._") and n != b".DS_Store"]
        if files and not wanted:
            self._passed_over = folder + max(files)
        return sorted(wanted), sorted(folders)

    def walk(self, folder: bytes = b"", above: tuple[bytes, ...] = ()) -> Iterator[Names]:
        """Every wanted file in `folder` and in the visible folders below it, relative to the root."""
        if self._objects is None:
            real = os.path.realpath(os.path.join(os.fsencode(self.root), folder))
            if real in above or (folder and real == os.path.realpath(os.fsencode(self.root))):
                return  # A link leads back up.
            above = (*above, real)
        files, folders = self.entries(folder)
        yield Names.of(folder + name for name in files)
        for name in folders:
            if not _is_hidden(name):
                yield from self.walk(folder + name + b"/", above)

    def nothing_found(self) -> DatasetError:
        other = (
            f", though it holds others, such as {os.fsdecode(self._passed_over)}" if self._passed_over else ""
        )
        return DatasetError(
            f"The folder {self.root} holds no files that match {', '.join(self._filters)}{other}. "
            "Check the folder and the filters, or use the reader for its format."
        )


def matcher(patterns: Sequence[str], case_sensitive: bool) -> Callable[[bytes], object]:
    suffixes = tuple(os.fsencode(pattern[1:]) for pattern in patterns if re.fullmatch(r"\*[\w.]*", pattern))
    if len(suffixes) == len(patterns) and not case_sensitive:  # The usual case, and several times faster.
        suffixes = tuple(suffix.lower() for suffix in suffixes)
        return lambda name: name.lower().endswith(suffixes)
    pattern = os.fsencode("|".join(map(fnmatch.translate, patterns)))
    return re.compile(pattern, 0 if case_sensitive else re.IGNORECASE).match


matches_default_filters = matcher(DEFAULT_FILTERS, case_sensitive=False)


def list_classes(tree: Tree, is_class: Callable[[bytes], object] | None) -> Listing:
    """Labels each file by the place of its top folder in byte order. A flat folder is one class."""
    loose, folders = tree.entries(b"")
    if is_class is not None:
        folders = list(filter(is_class, folders))
    classes = [Names.joined([] if name == _LITTER else list(tree.walk(name + b"/"))) for name in folders]
    shown = [os.fsdecode(name) for name in folders]
    if not any(len(files) for name, files in zip(folders, classes, strict=True) if not _is_hidden(name)):
        if loose and is_class is None:
            return Listing(Names.of(loose), np.zeros(len(loose), np.int32), [os.path.basename(tree.root)])
        if not any(map(len, classes)):
            raise tree.nothing_found()
    odd = [name for name, files in zip(shown, classes, strict=True) if name.startswith(".") or not len(files)]
    if odd:
        message = (
            "In %s, these hidden or empty folders take a label, as in DALI: %s. `dir_filters` can omit them."
        )
        log.warning(message, tree.root, ", ".join(f"{name} ({shown.index(name)})" for name in odd[:20]))
    if loose:
        message = "%d file(s) such as %s lie beside the class folders of %s, and are not read."
        log.warning(message, len(loose), os.fsdecode(loose[0]), tree.root)
    if len(splits := [name for name in shown if name.lower() in SPLITS]) > 1 and len(shown) <= len(SPLITS):
        message = (
            "The folders %s in %s are read as classes. If they are splits, make one of them `file_root`."
        )
        log.warning(message, " and ".join(splits), tree.root)
    labels = np.arange(len(classes), dtype=np.int32).repeat([len(files) for files in classes])
    return Listing(Names.joined(classes), labels, shown)


def _is_hidden(folder: bytes) -> bool:
    return folder.startswith(b".") or folder == _LITTER


def _list_objects(root: str) -> dict[bytes, set[bytes]]:
    """Each prefix's entries, from one listing. A folder's name ends in "/"."""
    entries: dict[bytes, set[bytes]] = defaultdict(set)
    for info in Remote().listing(root, recursive=True):
        path, folder = os.fsencode(info.path[len(root.partition("://")[2]) + 1 :]).rstrip(b"/"), b""
        *folders, name = (path if info.is_file else path + b"/").split(b"/")
        for part in filter(None, folders):
            entries[folder].add(part + b"/")
            folder += part + b"/"
        if name:
            entries[folder].add(name)
    return entries
