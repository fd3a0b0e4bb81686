"""The readers of one file a sample."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

import numpy as np

from raydali.errors import ArgumentError, DatasetError
from raydali.operators.base import Path
from raydali.operators.readers.reader import Reader
from raydali.sources.file_list import read_file_list
from raydali.sources.files import FileSource
from raydali.sources.folders import DEFAULT_FILTERS, Tree, list_classes, matcher
from raydali.sources.labels import Labels
from raydali.sources.locations import look_up
from raydali.sources.names import Names
from raydali.sources.remote import absolute


class FilesReader(Reader):
    """A reader of files that are found in a folder, or listed.

    Args:
        file_root: The folder to search, or with `file_list` or `files`, the one that those count from.
        file_list: A text or CSV file with one path a line. Paths count from its folder by default.
        files: The files to read, in order.
    """

    _: KW_ONLY
    file_root: Path | None = None
    file_list: Path | None = None
    files: Sequence[str] | Sequence[Path] | None = None

    def check(self) -> None:
        super().check()
        if not self.given("file_root", "file_list", "files"):
            raise ArgumentError("pass `file_root`, `file_list` or `files`.")
        self.require_at_most_one("file_list", "files")
        self.listed = None
        if self.files is not None:
            self.listed = Names.of(map(os.fsencode, self.files))
            if len(self.listed) != len(self.files):
                raise ArgumentError("a path in `files` holds a NUL character.")
            self.files = ()  # The graph goes to every actor, and millions of strings should not.

    def root(self) -> str:
        root = absolute(os.fspath(self.file_root or "."))
        if look_up(root) is False:
            raise DatasetError(f"There is no folder {root}. Check `file_root`.")
        return root


class File(FilesReader, name="readers.file"):
    """Reads one file a sample, and returns its bytes and its label, which by default is int32 of shape (1,).

    Args:
        file_root: A folder of class folders, which are labelled in byte order and searched to any depth, or
            a flat folder, whose label is 0. With `file_list` or `files`, the folder that those count from.
        file_list: A text or CSV file with a path and a label on each line. Paths count from its folder by
            default. Text labels are numbered in byte order.
        labels: One label a file, of any numeric type and shape. By default `files` are numbered from 0.
        class_names: The name of each label. It numbers class folders and text labels, so that splits agree
            even where one lacks a class.
        file_filters: Patterns that the names of files under `file_root` must match.
        dir_filters: Patterns that the names of class folders must match.
        case_sensitive_filter: Whether the patterns tell capitals apart.
    """

    _: KW_ONLY
    labels: Any = None
    class_names: Sequence[str] | None = None
    file_filters: str | Sequence[str] | None = None
    dir_filters: str | Sequence[str] | None = None
    case_sensitive_filter: bool = False

    @property
    def output_count(self) -> int:
        return 2

    def check(self) -> None:
        super().check()
        if self.labels is not None and not isinstance(self.labels, Labels):
            self.labels = Labels.of(self.labels)
            if self.listed is not None and len(self.labels) != len(self.listed):
                raise ArgumentError(
                    f"`labels` needs one label for each of `files`, but has {len(self.labels)} for "
                    f"{len(self.listed)}."
                )
        if self.class_names is not None and len(set(self.class_names)) < len(self.class_names):
            raise ArgumentError("`class_names` names a class twice.")
        for name in self.given("file_filters", "dir_filters"):
            if self.given("file_list", "files"):
                raise ArgumentError(f"`{name}` filters a folder's listing, not `file_list` or `files`.")
            if not self.constant(name):
                raise ArgumentError(f"`{name}` is empty. Give at least one pattern, or leave it out.")

    def open(self) -> FileSource:
        if self.listed is not None:
            labels = Labels.numbered(len(self.listed)) if self.labels is None else self.labels
            return FileSource(self.root(), self.listed, [labels], self.class_names)
        if self.file_list is not None:
            root = None if self.file_root is None else self.root()
            root, listing = read_file_list(
                os.fspath(self.file_list), root, self.class_names if self.labels is None else None
            )
            values = listing.labels
        else:
            root, is_exact = self.root(), self.case_sensitive_filter
            tree = Tree(root, self.constant("file_filters") or DEFAULT_FILTERS, is_exact)
            folders = self.constant("dir_filters")
            listing = list_classes(tree, None if folders is None else matcher(folders, is_exact))
            values = self._renumbered(root, listing.labels, listing.class_names or ())
        if self.labels is None:
            labels = Labels(values.reshape(len(values), -1))
            return FileSource(root, listing.names, [labels], self.class_names or listing.class_names)
        if len(self.labels) != len(listing.names):
            raise ArgumentError(f"{self} has {len(self.labels)} labels for its {len(listing.names)} files.")
        return FileSource(root, listing.names, [self.labels], self.class_names)

    def _renumbered(self, root: str, labels: Any, folders: Sequence[str]) -> Any:
        if self.class_names is None or self.labels is not None:
            return labels
        numbers = {name: number for number, name in enumerate(self.class_names)}
        if unknown := [folders[label] for label in np.unique(labels) if folders[label] not in numbers]:
            raise DatasetError(
                f"The folder {unknown[0]!r} of {root} is not in `class_names`. Add it, or filter it out."
            )
        return np.array([numbers.get(folder, -1) for folder in folders], np.int32)[labels]
