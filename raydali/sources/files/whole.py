"""One file a sample."""

from __future__ import annotations

import copy
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.errors import BadRowsError, DatasetError
from raydali.order.digests import digest_of
from raydali.sources.files.labels import Labels
from raydali.sources.source import Allocate, Source, Unread
from raydali.sources.storage import posix
from raydali.sources.storage.clients.base import TooLargeError
from raydali.sources.storage.names import Names
from raydali.sources.storage.ragged import host_bytes
from raydali.sources.storage.remote import Remote, is_remote, joined, overlapped


@dataclass(frozen=True, eq=False)
class Listing:
    """The files of a folder or a list.

    Attributes:
        root: The folder that their names count from.
        names: Their names.
        labels: One row a file.
        class_names: The name of each label, where there are names.
        label_error: Why the labels cannot be trusted. It matters only to a pipeline that uses them.
        version_1_files: The arguments that bring back the files of a version 1 state, if those differ.
        version_1_labels: Those that bring back its labels.
        columns: On request, a list's columns besides the path by heading, each as Arrow arrays of bytes.
        path_heading: That of a list's column of paths.
    """

    root: str
    names: Names
    labels: HostArray
    class_names: Sequence[str] | None = None
    label_error: str | None = None
    version_1_files: tuple[str, ...] = ()
    version_1_labels: tuple[str, ...] = ()
    columns: Mapping[str, Any] = field(default_factory=dict)
    path_heading: str = ""

    def numbered_by(self, class_names: Sequence[str]) -> Listing:
        """The same files, labelled by their place in `class_names`, which hold all their classes."""
        numbers = {name: number for number, name in enumerate(class_names)}
        table = np.array([numbers.get(name, -1) for name in self.class_names or ()], np.int32)
        return replace(self, labels=table[self.labels], class_names=class_names)


class WholeFiles:
    """Reads files whose names are absolute, URLs, or relative to `root`."""

    def __init__(self, root: str) -> None:
        self.root, self._remote = root, Remote()

    def path(self, name: str) -> str:
        return joined(self.root, name)

    def any_remote(self, names: Names) -> bool:
        return is_remote(self.root) or re.search(b"://", names.text.data) is not None

    def read(self, names: Names, indices: Ints, allocate: Allocate, any_remote: bool) -> Batch:
        if not any_remote:
            return posix.read_files(self.root, names, indices, allocate)
        files = overlapped(self._fetch, [self.path(names[index]) for index in indices.tolist()])
        if reasons := {row: file for row, file in enumerate(files) if isinstance(file, str)}:
            raise BadRowsError(reasons)
        sizes = np.array([len(file) for file in files], np.int64)
        data = allocate(int(sizes.sum()))
        np.concatenate([np.frombuffer(file, np.uint8) for file in files], out=data)
        return Batch(data, sizes[:, None])

    def _fetch(self, path: str) -> Any:
        """The file's bytes, or as a string, why it has none."""
        try:
            if is_remote(path):
                return self._remote.read_whole(path)
            return posix.read_files(
                "/", Names.of([os.fsencode(path)]), np.zeros(1, np.int64), host_bytes
            ).data
        except FileNotFoundError:
            return "no such file or directory"
        except TooLargeError:
            return "file too large"
        except BadRowsError as error:
            return error.reasons[0]


class FileSource(Source):
    """Each file's bytes, followed by whatever labels it has.

    Attributes:
        pairs_by_name: Whether a folder gave the order, so that pairing may change it.
        label_error: What to raise if the pipeline uses the labels.
    """

    pairs_by_name = False
    label_error: str | None = None

    def __init__(
        self, root: str, names: Names, labels: Sequence[Labels] = (), class_names: Sequence[str] | None = None
    ) -> None:
        self._files, self._names, self._labels = WholeFiles(root), names, labels
        self._any_remote = self._files.any_remote(names)
        self.class_names = class_names

    @property
    def root(self) -> str:
        return self._files.root

    @property
    def names(self) -> Names:
        return self._names

    def reordered(self, order: Ints) -> FileSource:
        other = copy.copy(self)
        other._names, other._labels = (
            self._names.take(order),
            [part.reordered(order) for part in self._labels],
        )
        return other

    def require_output(self, number: int) -> None:
        if number and self.label_error:
            raise DatasetError(self.label_error)

    def __len__(self) -> int:
        return len(self._names)

    def read(self, indices: Ints, allocate: Allocate) -> tuple[Batch, ...]:
        files = self._files.read(self._names, indices, allocate, self._any_remote)
        return files, *self.labels(indices)

    def locate(self, indices: Ints, allocate: Allocate) -> Sequence[Batch | Unread]:
        files = None if self._any_remote else posix.measure_files(self.root, self._names, indices)
        if files is None:
            return self.read(indices, allocate)
        return files, *self.labels(indices)

    def labels(self, indices: Ints) -> tuple[Batch, ...]:
        return tuple(labels.take(indices) for labels in self._labels)

    def describe(self, index: int) -> str:
        return self._files.path(self._names[index])

    def fingerprint(self) -> str:
        """Absolute names count from the folder that they share, as that is what moves."""
        first = self._names[0] if len(self) else ""
        if not (first.startswith("/") or is_remote(first)):
            return self._names.digest()
        return self._names.digest(self._names.common_folder())

    def contents(self) -> str:
        """The labels. Listing learns nothing of the files themselves, and a damaged one may be mended."""
        return digest_of(labels.digest().encode() for labels in self._labels)
