"""The readers of one file a sample."""

import codecs
import os
import re
from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Any

from raydali import data
from raydali.errors import ArgumentError, DatasetError
from raydali.graph.graph import Graph
from raydali.operators.base import Path
from raydali.operators.readers.decoded_as import decoded_as
from raydali.operators.readers.reader import Reader
from raydali.printable import log
from raydali.signatures import public_name
from raydali.sources.files.class_folders import list_classes
from raydali.sources.files.file_list import read_file_list
from raydali.sources.files.labels import Labels
from raydali.sources.files.media import DALI_FILTERS, Media
from raydali.sources.files.whole import FileSource, Listing
from raydali.sources.source import Source
from raydali.sources.storage.locations import look_up
from raydali.sources.storage.names import Names
from raydali.sources.storage.remote import absolute, is_web


class FilesReader(Reader):
    """A reader of files that are found in a folder, or listed.

    Args:
        file_root: The folder to search, or with `file_list` or `files`, the one that those count from.
        file_list: A text or CSV file with one path a line. Paths count from its folder by default.
        files: The files to read, in order.
        encoding: The encoding of `file_list`, such as "cp1251". By default it is told from the bytes.
        dir_filters: Patterns that the names of the folders in `file_root` must match. Whatever matches is
            read, splits too, but a hidden or system folder only if it is named in full.
        pair_by_name: Whether a folder's files are paired with those of another reader's folder by their
            names. If not, they are paired in byte order.
    """

    _: KW_ONLY
    file_root: Path | None = None
    file_list: Path | None = None
    files: Sequence[str] | Sequence[Path] | None = None
    encoding: str | None = None
    dir_filters: str | Sequence[str] | None = None
    pair_by_name: bool = True

    def check(self) -> None:
        super().check()
        if not self.given("file_root", "file_list", "files"):
            raise ArgumentError("pass `file_root`, `file_list` or `files`.")
        self.require_at_most_one("file_list", "files")
        self.check_filter("dir_filters")
        if self.encoding is not None:
            if self.file_list is None:
                raise ArgumentError("`encoding` is that of a `file_list`, and there is none.")
            try:
                codecs.lookup(self.encoding)
            except LookupError:
                raise ArgumentError(f"`encoding` is {self.encoding!r}, which Python does not know.") from None
        self.listed = None
        if self.files is not None:
            self.listed = Names.of(map(os.fsencode, self.files))
            if re.search(b"://", self.listed.text.data):
                self.listed = Names.of(os.fsencode(public_name(os.fspath(file))) for file in self.files)
            if len(self.listed) != len(self.files):
                raise ArgumentError("a path in `files` holds a NUL character.")
            self.files = ()  # The graph goes to every actor, and millions of strings should not.

    def check_filter(self, name: str) -> None:
        if self.given(name) and self.given("file_list", "files"):
            raise ArgumentError(f"`{name}` filters a folder's listing, not `file_list` or `files`.")
        if self.given(name) and not self.constant(name):
            raise ArgumentError(f"`{name}` is empty. Give at least one pattern, or leave it out.")

    def read_list(self, path: Path, **labelling: Any) -> Listing:
        root = None if self.file_root is None else self.root()
        return read_file_list(os.fspath(path), root, self.encoding, **labelling)

    def as_dataset(self) -> data.Dataset | None:
        if self.file_list is None:
            return None
        return data.files(self.file_list, file_root=self.file_root, encoding=self.encoding)

    def root(self) -> str:
        root = absolute(os.fspath(self.file_root or "."))
        if not is_web(root) and look_up(root) is False:
            raise DatasetError(f"There is no folder {root}. Check `file_root`.")
        return root


class File(FilesReader, name="readers.file"):
    """Reads one file a sample, and returns its bytes and its label, which by default is int32 of shape (1,).

    Python's numbers among `labels` become int32 or float32. Arrays keep their dtype, except that 1-D int64
    becomes int32 where it fits. `Pipeline.class_names()` gives the names of class folders or text labels, as
    it does COCO's categories and Hugging Face's `ClassLabel`. A warning names images that cannot be decoded,
    such as HEIC files.

    Args:
        file_root: A folder of class folders, which are labelled in byte order and searched to any depth, or
            a flat folder, whose label is 0. With `file_list` or `files`, the folder that those count from.
        file_list: A text or CSV file with a path and a label on each line. Paths count from its folder by
            default. Text labels are numbered in byte order.
        labels: One label a file, of any numeric type and shape. By default `files` are numbered from 0.
        class_names: The name of each label. It numbers class folders and text labels, so that splits agree
            even where one lacks a class.
        label_column: The column of `file_list` that holds the label, by its heading or counted from 0, or
            several that hold numbers. By default the only one besides the path, or the one headed "label".
        file_filters: Patterns that the names of files under `file_root` must match. By default those of the
            kind that the pipeline decodes them as. Without a decoder, images, or else sounds, or else videos.
        case_sensitive_filter: Whether the patterns tell capitals apart.
    """

    _: KW_ONLY
    labels: Any = None
    class_names: Sequence[str] | None = None
    label_column: str | int | Sequence[str] | Sequence[int] | None = None
    file_filters: str | Sequence[str] | None = None
    case_sensitive_filter: bool = False

    only_shows_labels = False  # A tool that shows each label by its name need not refuse an odd numbering.
    media = Media.UNKNOWN  # What is listed by default.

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
        if self.given("file_list", "files"):
            self.leave_out(DALI_FILTERS, "file_filters")  # Wrappers pass it on, with or without a folder.
        self.check_filter("file_filters")
        self.require_at_most_one("labels", "label_column")
        if self.label_column is not None and (self.file_list is None or not self.constant("label_column")):
            raise ArgumentError("`label_column` must name at least one column of a `file_list`.")

    def open_in(self, graph: Graph) -> Source:
        self.media = decoded_as(self, graph.operators) or self.media
        return super().open_in(graph)

    def open(self) -> FileSource:
        if self.listed is not None:
            labels = Labels.numbered(len(self.listed)) if self.labels is None else self.labels
            return FileSource(self.root(), self.listed, [labels], self.class_names)
        listing = self._listing(self.class_names if self.labels is None else None)
        version_1 = listing.version_1_files
        if self.labels is None:
            labels = Labels(listing.labels.reshape(len(listing.labels), -1))
            source = FileSource(listing.root, listing.names, [labels], listing.class_names)
            if not self.only_shows_labels:
                source.label_error = listing.label_error
            elif listing.label_error:
                log.warning("A pipeline would refuse these labels. %s", listing.label_error)
            version_1 += listing.version_1_labels
        elif len(self.labels) == len(listing.names):
            source = FileSource(listing.root, listing.names, [self.labels], self.class_names)
        else:
            raise ArgumentError(f"{self} has {len(self.labels)} labels for its {len(listing.names)} files.")
        source.pairs_by_name = self.pair_by_name and self.file_list is None
        source.version_1_listing = ", ".join(dict.fromkeys(version_1)) or None
        return source

    def _listing(self, class_names: Sequence[str] | None) -> Listing:
        if self.file_list is not None:
            columns = self.constant("label_column") if self.labels is None else ()
            return self.read_list(self.file_list, class_names=class_names, label_columns=columns)
        filters = self.constant("file_filters") or self.media, self.constant("dir_filters")
        return list_classes(self.root(), *filters, self.case_sensitive_filter, class_names)
