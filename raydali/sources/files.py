"""One file a sample."""

import fnmatch
import os
import re
from collections.abc import Sequence

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.errors import DatasetError
from raydali.sources.names import Names
from raydali.sources.posix import FileReader
from raydali.sources.source import Allocate, Source

_SUFFIXES = "jpg jpeg png bmp tif tiff pnm ppm pgm pbm jp2 webp flac ogg wav"
DEFAULT_FILTERS = tuple(f"*.{suffix}" for suffix in _SUFFIXES.split())


class FileSource(Source):
    """Files named relative to `root`, each with a label."""

    def __init__(self, root: str, names: Names, labels: HostArray) -> None:
        self._root, self._names, self._labels = root, names, labels
        self._reader = FileReader()

    def __len__(self) -> int:
        return len(self._names)

    def read(self, indices: Ints, allocate: Allocate) -> tuple[Batch, ...]:
        files = self._reader.read(self._root, self._names, indices, allocate)
        return files, Batch.from_dense(self._labels[indices])

    def describe(self, index: int) -> str:
        return os.path.join(self._root, self._names[index])

    def fingerprint(self) -> str:
        return self._names.digest()


def scan_class_folders(root: str, filters: Sequence[str], case_sensitive: bool) -> FileSource:
    """The files in each folder of `root`, labelled by that folder's place in byte order."""
    if not os.path.isdir(root):
        raise DatasetError(f"There is no folder {root}. `file_root` must name a folder of class folders.")
    pattern = os.fsencode("|".join(map(fnmatch.translate, filters)))
    wanted = re.compile(pattern, 0 if case_sensitive else re.IGNORECASE).match
    folders = sorted(
        (entry for entry in os.scandir(os.fsencode(root)) if entry.is_dir()), key=lambda e: e.name
    )
    classes = [
        [folder.name + b"/" + name for name in sorted(os.listdir(folder.path)) if wanted(name)]
        for folder in folders
    ]
    names = Names.of(name for members in classes for name in members)
    if not len(names):
        raise DatasetError(f"The folders in {root} hold no files that match {', '.join(filters)}.")
    labels = np.repeat(np.arange(len(classes), dtype=np.int32), [len(members) for members in classes])
    return FileSource(root, names, labels[:, None])
