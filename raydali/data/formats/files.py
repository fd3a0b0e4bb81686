"""Datasets of one file for each sample and field."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from raydali.data.arrays import Arrays, Column
from raydali.data.dataset import Dataset, stored
from raydali.data.fields import BYTES, INTEGER, TEXT, Field, bytes_from_arrow
from raydali.data.formats.outputs import Outputs, Path, listed, named
from raydali.data.samples import Samples
from raydali.data.views import Extended
from raydali.errors import ArgumentError, DatasetError
from raydali.graph.arguments import conform
from raydali.sources.files.class_folders import list_all, list_classes
from raydali.sources.files.file_list import has_labels, read_file_list
from raydali.sources.files.folders import DEFAULT_FILTERS, Tree
from raydali.sources.files.labels import Labels
from raydali.sources.files.list_dialect import Paths, is_file_name
from raydali.sources.files.whole import FileSource, Listing
from raydali.sources.storage.locations import locate_folder, look_up
from raydali.sources.storage.names import Names
from raydali.sources.storage.remote import absolute


def folder(
    path: Path,
    *,
    class_names: Sequence[str] | None = None,
    file_filters: str | Sequence[str] | None = None,
    dir_filters: str | Sequence[str] | None = None,
) -> Dataset:
    """Class folders or a flat folder, with the fields `image`, `label` and `name`.

    The arguments are those of `fn.readers.file`.
    """
    listing = list_classes(
        locate_folder(conform("path", path, Path), "path"),
        listed("file_filters", file_filters, str) or None,
        listed("dir_filters", dir_filters, str) or None,
        False,
        _checked_classes(class_names),
    )
    return stored(
        Extended(_files("image", listing.root, listing.names), _labels(listing), named(listing.names)), path
    )


def files(
    path: Path | Sequence[Path],
    *,
    file_root: Path | None = None,
    class_names: Sequence[str] | None = None,
    label_column: str | int | Sequence[str] | Sequence[int] | None = None,
    encoding: str | None = None,
) -> Dataset:
    """The files that a text or CSV file lists, or a Python list does, with the fields `image` and `name`.

    A list's labels are `label`, and each other column with a heading is a field: of numbers, of text, or of
    the files that it names. The arguments are those of `fn.readers.file`.
    """
    given = conform("path", path, Path | Sequence[Path])
    root = None if file_root is None else locate_folder(conform("file_root", file_root, Path), "file_root")
    if isinstance(given, tuple):
        if (class_names, label_column, encoding) != (None, None, None):
            raise ArgumentError("`class_names`, `label_column` and `encoding` need a list that is a file.")
        if len(names := Names.of(map(os.fsencode, given))) != len(given):
            raise ArgumentError("A path in the list holds a NUL character.")
        return stored(Extended(_files("image", root or os.getcwd(), names), named(names)), "the list")
    wanted = listed("label_column", label_column, str | int) or None
    listing = read_file_list(given, root, encoding, _checked_classes(class_names), wanted, with_columns=True)
    parts = [_files("image", listing.root, listing.names)]
    if wanted and listing.label_error:
        raise DatasetError(listing.label_error)
    if wanted or listing.label_error or has_labels(given, root, encoding):
        parts.append(_labels(listing))
    parts.append(named(listing.names))
    for heading, chunks in listing.columns.items():
        if heading != "label" or wanted not in (None, ("label",)):
            name = f"{heading}_column" if heading in ("image", "label") else heading
            parts.append(_column(name, chunks, listing.root))
    return stored(Extended(*parts), path)


def paired(**folders: Path) -> Dataset:
    """A field for each folder, whose files are paired by their names, and `name`, which is the first's.

    A folder gives its images, or with a pattern as in "captions/*.txt", what matches. Text files are text.
    """
    from raydali.sources.files.name_matching import Unmatched, match  # It loads pyarrow.

    if len(folders) < 2:
        raise ArgumentError('paired() needs two or more folders, as in paired(image="images", mask="masks").')
    listings = {name: _matching(name, conform(name, path, Path)) for name, path in folders.items()}
    (lead, first), parts = next(iter(listings.items())), []
    for name, listing in listings.items():
        try:
            order = match(first.names, listing.names)
        except Unmatched as odd:
            own, other = (name, lead) if odd.side else (lead, name)
            here, there = listings[own], listings[other]
            raise DatasetError(
                f"The {own} {os.path.join(here.root, here.names[odd.index])} has no {other} of its own in "
                f"{there.root}. The folders hold {len(here.names):,} and {len(there.names):,} files. Add or "
                'remove files, or narrow a folder with a pattern, as in "masks/*.png".'
            ) from None
        parts.append(
            _files(name, listing.root, listing.names if order is None else listing.names.take(order))
        )
    return Dataset(Extended(*parts) if "name" in folders else Extended(*parts, named(first.names)))


def _matching(argument: str, path: str) -> Listing:
    above, pattern = os.path.split(path)
    is_pattern = any(sign in pattern for sign in "*?[") and look_up(absolute(path)) is not True
    root = locate_folder((above or ".") if is_pattern else path, argument)
    return list_all(Tree(root, [pattern] if is_pattern else DEFAULT_FILTERS, False), None)


def _files(name: str, root: str, names: Names) -> Samples:
    is_text = len(names) and names[0].lower().endswith(".txt")
    return Outputs(FileSource(root, names), {name: TEXT if is_text else BYTES}, names)


def _labels(listing: Listing) -> Arrays:
    values = listing.labels.reshape(len(listing.labels), -1)
    dtype = INTEGER.dtype if values.dtype.kind == "i" else values.dtype
    field = Field(dtype, int(values.shape[1] > 1), class_names=listing.class_names)
    return Arrays({"label": Column(replace(field, problem=listing.label_error), Labels(values))})


def _column(name: str, chunks: Sequence[Any], root: str) -> Samples:
    """A list's column as files, whole numbers, fractions or text, whichever all its values are."""
    import pyarrow as pa
    import pyarrow.compute as pc

    cells = pa.concat_arrays(chunks)
    texts = pc.if_else(pc.equal(pc.binary_length(cells), 0), None, cells).view(pa.large_string())
    filled = texts.drop_null().view(pa.large_binary())
    if len(filled) and is_file_name(os.fsdecode(filled[0].as_py()), Paths(root)):
        batch = bytes_from_arrow(cells)
        return _files(name, root, Names.cut_from(batch.data, batch.offsets[:-1], batch.shapes[:, 0]))
    for kind in (np.int64, np.float64) if len(filled) else ():
        with contextlib.suppress(pa.ArrowInvalid):
            return Arrays({name: Column.of_arrow(texts.cast(pa.from_numpy_dtype(kind)))})
    return Arrays({name: Column.of_arrow(cells.view(pa.large_string()))})


def _checked_classes(class_names: Sequence[str] | None) -> Sequence[str] | None:
    names: Sequence[str] | None = conform("class_names", class_names, Sequence[str] | None)
    if names is not None and len(set(names)) < len(names):
        raise ArgumentError("`class_names` names a class twice.")
    return names
