"""`fn.readers.file`."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY

import numpy as np

from raydali.errors import ArgumentError
from raydali.operators.base import Path
from raydali.operators.readers.reader import Reader
from raydali.sources.files import DEFAULT_FILTERS, FileSource, scan_class_folders
from raydali.sources.names import Names


class File(Reader, name="readers.file"):
    """Reads one file a sample, and returns its bytes and its label, int32 of shape (1,).

    Args:
        file_root: A folder of class folders, which are labelled in byte order. With `files`, the folder
            that those are relative to.
        files: The files to read, in order.
        labels: One label for each of `files`. By default they are numbered from 0.
        file_filters: Patterns that the names of files under `file_root` must match.
        case_sensitive_filter: Whether the patterns tell capitals apart.
    """

    _: KW_ONLY
    file_root: Path | None = None
    files: Sequence[Path] | None = None
    labels: Sequence[int] | None = None
    file_filters: str | Sequence[str] = DEFAULT_FILTERS
    case_sensitive_filter: bool = False

    @property
    def output_count(self) -> int:
        return 2

    def check(self) -> None:
        super().check()
        if not self.given("file_root", "files"):
            raise ArgumentError("pass `file_root` or `files`.")
        if self.labels is not None and len(self.labels) != len(self.files or ()):
            raise ArgumentError("`labels` needs one label for each of `files`.")

    def open(self) -> FileSource:
        root = os.path.abspath(self.file_root or ".")
        if self.files is None:
            return scan_class_folders(root, self.constant("file_filters") or (), self.case_sensitive_filter)
        labels = np.array(range(len(self.files)) if self.labels is None else self.labels, np.int32)
        return FileSource(root, Names.of(map(os.fsencode, self.files)), labels[:, None])
