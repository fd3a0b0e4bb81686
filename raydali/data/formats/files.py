"""Datasets of one file for each sample and field."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from raydali.batch import Batch, HostArray, Ints
from raydali.data.arrays import Arrays, Column
from raydali.data.dataset import Dataset, stored
from raydali.data.fields import BYTES, INTEGER, TEXT, Field, spread_over
from raydali.data.formats.cells import names_in, values_in
from raydali.data.formats.outputs import Outputs, Path, listed, named
from raydali.data.samples import Query, Samples
from raydali.data.views import Extended
from raydali.errors import ArgumentError, DatasetError
from raydali.graph.arguments import conform
from raydali.sources.files.class_folders import list_all, list_classes
from raydali.sources.files.file_list import has_labels, read_file_list
from raydali.sources.files.folders import Tree
from raydali.sources.files.labels import Labels
from raydali.sources.files.media import Media
from raydali.sources.files.whole import FileSource, Listing
from raydali.sources.source import Unread
from raydali.sources.storage.locations import locate_folder, look_up
from raydali.sources.storage.names import Names
from raydali.sources.storage.remote import absolute
from raydali.sources.storage.row_faults import Faults

_IMAGES = re.compile(r"(image|img)s?([ _-]?(path|file|name|filename))?", re.IGNORECASE)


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
        listed("file_filters", file_filters, str) or Media.UNKNOWN,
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

    A column holds numbers or booleans if all its cells do, but for blanks and marks such as `NA`. Ids that
    would change as numbers, such as `007`, stay text. Of several columns of files, `image` is the one headed
    so, or else the first. A second `score` is `score.1`.
    """
    given = conform("path", path.tolist() if hasattr(path, "tolist") else path, Path | Sequence[Path])
    root = None if file_root is None else locate_folder(conform("file_root", file_root, Path), "file_root")
    if isinstance(given, tuple):
        if (class_names, label_column, encoding) != (None, None, None):
            raise ArgumentError("`class_names`, `label_column` and `encoding` need a list that is a file.")
        if len(names := Names.of(map(os.fsencode, given))) != len(given):
            raise ArgumentError("A path in the list holds a NUL character.")
        return stored(Extended(_files("image", root or os.getcwd(), names), named(names)), "the list")
    wanted = listed("label_column", label_column, str | int) or None
    listing = read_file_list(given, root, encoding, _checked_classes(class_names), wanted, with_columns=True)
    columns = {
        heading: names_in(chunks, listing.root) or values_in(chunks)
        for heading, chunks in listing.columns.items()
        if heading != "label" or wanted not in (None, ("label",))
    }
    images = listing.names
    if (others := _images_among(columns, listing.path_heading)) is not None:
        images, columns[listing.path_heading or "file"] = others, images
    parts = [_files("image", listing.root, images)]
    if wanted and listing.label_error:
        raise DatasetError(listing.label_error)
    if wanted or listing.label_error or has_labels(given, root, encoding):
        parts.append(_labels(listing))
    parts.append(named(images))
    for heading, values in columns.items():
        if values is not images:
            name = f"{heading}_column" if heading in ("image", "label") else heading
            parts.append(
                _files(name, listing.root, values) if isinstance(values, Names) else Arrays({name: values})
            )
    return stored(Extended(*parts), given)


def _images_among(columns: Mapping[str, Names | Column], first_heading: str) -> Names | None:
    """Another column of files than the first, if only its heading says that it has the images."""
    found = (it for heading, it in columns.items() if isinstance(it, Names) and _IMAGES.fullmatch(heading))
    return None if _IMAGES.fullmatch(first_heading) else next(found, None)


def paired(**folders: Path) -> Dataset:
    """A field for each folder, whose files are paired by their names, and `name`, which is the first's.

    A folder gives its images, or else its sounds or videos. With a pattern, as in "captions/*.txt", it gives
    what matches. Text files are text.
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
    return list_all(Tree(root, [pattern] if is_pattern else Media.UNKNOWN, False), None)


def _files(name: str, root: str, names: Names) -> Samples:
    first = next(filter(None, map(names.__getitem__, range(len(names)))), "")
    return _Files(FileSource(root, names), {name: TEXT if first.lower().endswith(".txt") else BYTES}, names)


class _Files(Outputs[FileSource]):
    """One field, which a sample lacks if its file's name is blank."""

    def _are_named(self, indices: Ints) -> HostArray:
        starts = self._source.names.starts
        return starts[indices + 1] - starts[indices] > 1

    def _outputs(self, query: Query) -> Mapping[str, Batch | Unread]:
        faults = Faults()
        faults.add(~self._are_named(query.indices), "the list names no file")
        faults.raise_any()
        return super()._outputs(query)

    def column(self, name: str, indices: Ints) -> Any:
        is_present = self._are_named(indices)
        return spread_over(super().column(name, indices[is_present]), is_present)


def _labels(listing: Listing) -> Arrays:
    values = listing.labels.reshape(len(listing.labels), -1)
    dtype = INTEGER.dtype if values.dtype.kind == "i" else values.dtype
    field = Field(dtype, int(values.shape[1] > 1), class_names=listing.class_names)
    return Arrays({"label": Column(replace(field, problem=listing.label_error), Labels(values))})


def _checked_classes(class_names: Sequence[str] | None) -> Sequence[str] | None:
    names: Sequence[str] | None = conform("class_names", class_names, Sequence[str] | None)
    if names is not None and len(set(names)) < len(names):
        raise ArgumentError("`class_names` names a class twice.")
    return names
