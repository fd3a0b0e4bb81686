"""Learns how a file list is laid out from the first line that names a file which exists.

Asking the file system settles what the text alone cannot: where a path with spaces ends, which column holds
it, and which lines are a title or a header.
"""

from __future__ import annotations

import csv
import functools
import itertools
import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from raydali.errors import DatasetError
from raydali.sources.files.list_columns import ROW_NUMBERS, Choice, Column, choose_labels
from raydali.sources.storage.clients.base import RefusedError
from raydali.sources.storage.locations import Location, look_up
from raydali.sources.storage.remote import is_remote, is_web, joined

SUFFIX = r"\.[^\W_]{1,8}"
SPACES = " "
"""The delimiter of a list whose fields are parted by any white space."""
INNER_BREAK = "\r"
"""Free for this use, as decoding has turned every line end into a newline."""
_QUOTED_FIELD = re.compile(r'(?<![^,;|\t\n]) *"[^"]*(?:""[^"]*)*"(?= *[,;|\t\n])')
_DELIMITERS = ("\t", ",", ";", "|", SPACES)
_QUOTES = {'"': '"', "'": "'", "\u201c": "\u201d", "\u2018": "\u2019"}
_WORD = re.compile(r'"(?:[^"]|"")*"(?!\S)|\'[^\']*\'(?!\S)|\u201c.*?\u201d(?!\S)|\S+')
_MAX_WORDS = 64


class LineError(Exception):
    """What is wrong with one line."""


class Paths:
    """Finds files, and mends a spelling that differs from the file system's."""

    def __init__(self, root: str) -> None:
        self.root = root
        self._keeps_backslashes: bool | None = None
        self.exists = functools.lru_cache(maxsize=4096)(self._exists)

    def _exists(self, name: str) -> bool:
        path = joined(self.root, name)
        if is_web(name):
            try:
                return isinstance(look_up(name), Location)
            except RefusedError:  # A guess that takes in the label spoils the URL's signature.
                return False
        return bool(name) and (
            isinstance(look_up(path), Location) if is_remote(path) else os.path.isfile(path)
        )

    def find(self, name: str) -> str | None:
        """The spelling under which this file exists."""
        return next(filter(self.exists, _forms(name)), None)

    def respelled(self, name: str) -> str:
        """Like `find`, but without asking where the name has only one likely spelling."""
        if "\\" in name:
            if self._keeps_backslashes is None and (found := self.find(name)):
                self._keeps_backslashes = "\\" in found
            name = name if self._keeps_backslashes else name.replace("\\", "/")
        has_one_form = unicodedata.is_normalized("NFD", name) and unicodedata.is_normalized("NFC", name)
        return name if has_one_form or is_remote(self.root) else self.find(name) or name


def _forms(name: str) -> list[str]:
    names = (name, unicodedata.normalize("NFC", name), unicodedata.normalize("NFD", name))
    return list(dict.fromkeys([*names, *(form.replace("\\", "/") for form in names)]))


@dataclass(frozen=True)
class Dialect:
    """The layout of a list.

    Attributes:
        delimiter: What parts the fields.
        width: The fields on a line, without empty ones at its end.
        path_column: The field that names the file.
        labels: The fields that are its label.
        has_suffix: Whether the first file's name has a suffix, so that a line without one is suspect.
        has_numbers: Whether the first file's labels, or else all its other fields, are numbers.
        header: The header's fields, if there is one.
        first_line: The number of the first line that is a sample.
    """

    delimiter: str
    width: int
    path_column: int
    labels: Choice
    has_suffix: bool
    has_numbers: bool
    header: Sequence[str] | None
    first_line: int

    def split(self, line: str, paths: Paths) -> list[str]:
        """The line's `width` fields, or none if it is empty."""
        if self.delimiter == SPACES:
            fields = self._split_at_spaces(line.strip(), paths)
        else:
            fields = cells_of(line, self.delimiter)
            extra, at = len(fields) - self.width, self.path_column
            if extra > 0 and paths.find(
                joined := self.delimiter.join(line.split(self.delimiter)[at : at + extra + 1]).strip()
            ):
                fields[at : at + extra + 1] = [joined]
        if (
            fields
            and len(fields) < self.width
            and len(fields) > max((self.path_column, *self.labels.columns))
        ):
            fields += [""] * (self.width - len(fields))
        if fields and len(fields) != self.width:
            raise LineError(
                f"it has {len(fields)} field(s), where line {self.first_line} has {self.width}. Give "
                "every file its label, and put quotes round a field that holds the separator"
            )
        return fields

    def _split_at_spaces(self, line: str, paths: Paths) -> list[str]:
        if not line or self.width == 1:
            return [_unquoted(line)] if line else []
        if self.path_column:
            return [_unquoted(field) for field in line.split(None, self.width - 1)]
        if line[0] in _QUOTES and (words := _WORD.findall(line))[0] != _unquoted(words[0]):
            rest = words[1:] if self.has_numbers or len(words) == 1 else [line[len(words[0]) :].strip()]
            return [_unquoted(field) for field in (words[0], *rest)]
        if not self.has_numbers:  # Both the path and the label may hold spaces.
            ends = [match.end() for match in re.finditer(SUFFIX + r"(?=\s)", line)]
            if len(ends) != 1:
                ends = [end for end in _word_ends(line) if paths.find(line[:end])] or ends
            if ends:
                return [line[: ends[-1]], _unquoted(line[ends[-1] :].strip())]
        return [_unquoted(field) for field in line.rsplit(None, self.width - 1)]


def names_a_file(line: str, paths: Paths) -> bool:
    return any(paths.find(fields[column]) for _, fields, column in _readings(line))


def is_comment(line: str, paths: Paths) -> bool:
    return line.lstrip().startswith("#") and not names_a_file(line, paths)


def with_rows_joined(text: str, paths: Paths) -> str:
    """The text with a row on each line: a line break inside a quoted field becomes `INNER_BREAK`."""

    def joined(field: re.Match[str]) -> str:
        # Unquoted captions often hold a stray quote, which must not swallow the samples below it.
        if "\n" not in field[0] or any(names_a_file(line, paths) for line in field[0].split("\n")[1:]):
            return field[0]
        return field[0].replace("\n", INNER_BREAK)

    return _QUOTED_FIELD.sub(joined, text) if '"' in text else text


def number_in(text: str) -> float | None:
    """The value of a label, also as spreadsheets write it. Raises LineError if it is ambiguous."""
    text = text.removeprefix("'").replace("\u2212", "-").strip()
    if re.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+", text):
        raise LineError(
            f"the comma in the label {text!r} may mark decimals or thousands. Write it without one"
        )
    if re.fullmatch(r"[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?", text):
        return float(text.replace(",", "."))
    return None


def learn(lines: Sequence[str], paths: Paths, list_path: str, wanted: Sequence[str | int] | None) -> Dialect:
    """The dialect of the list that starts with `lines`. `wanted` are the user's own label columns."""
    for number, line in enumerate(lines):
        for delimiter, fields, column in _readings(line):
            if paths.find(fields[column]):
                return _dialect(lines[:number], delimiter, fields, column, paths, wanted)
    filled = [(number, line) for number, line in enumerate(lines, 1) if line.strip()]
    if not filled:
        raise DatasetError(f"The file list {list_path} is empty.")
    number, line = next((pair for pair in filled if re.search(SUFFIX, pair[1])), filled[0])
    raise DatasetError(
        f"None of the first {len(lines)} line(s) of {list_path} names a file under {paths.root}; line "
        f"{number} is {line[:120]!r}. Paths count from `file_root`, or else from the list's folder."
    )


def _readings(line: str) -> Iterator[tuple[str, list[str], int]]:
    """Every way to split a line, with the field that would be the path."""
    line, whole = line.rstrip(), _unquoted(line.strip())
    if not whole:
        return
    yield SPACES, [whole], 0
    for delimiter in _DELIMITERS[:-1]:
        if delimiter in line:
            cells, raw = cells_of(line, delimiter), line.split(delimiter)
            for column in range(min(len(cells), _MAX_WORDS)):
                yield delimiter, cells, column
            for count in range(2, min(len(raw), 8)):
                yield (
                    delimiter,
                    [delimiter.join(raw[:count]).strip(), *cells_of(delimiter.join(raw[count:]), delimiter)],
                    0,
                )
    line = line.strip()
    for end in reversed(_word_ends(line)[:_MAX_WORDS]):
        rest = [_unquoted(word) for word in _WORD.findall(line[end:])]
        is_text = not all(map(_looks_numeric, rest))
        yield SPACES, [_unquoted(line[:end]), *([_unquoted(line[end:].strip())] if is_text else rest)], 0
    if len(label_first := line.split(None, 1)) == 2:
        yield SPACES, [_unquoted(field) for field in label_first], 1


def _dialect(
    above: Sequence[str],
    delimiter: str,
    fields: list[str],
    column: int,
    paths: Paths,
    wanted: Sequence[str | int] | None,
) -> Dialect:
    suffix = re.search(SUFFIX + "$", fields[column])
    others = [place for place, field in enumerate(fields) if place != column and field]
    if delimiter == "\t" and column == 0 and len(others) == 1 and len(fields) > 2:  # Tabs align the labels.
        delimiter, fields, others = SPACES, [fields[0], fields[others[0]]], [1]
    split: Callable[[str], list[str]] = (
        _WORD.findall if delimiter == SPACES else lambda line: cells_of(line, delimiter)
    )

    # A line above that looks like a sample is one, whose file is missing: it must not pass for a title.
    def is_sample(line: str) -> bool:
        if line.lstrip().startswith("#"):
            return False
        if suffix:
            return bool(
                re.search(rf"({re.escape(suffix[0])}|\.(jpe?g|png|webp|bmp|tiff?|npy))(?!\w)", line, re.I)
            )
        cells = split(line)
        return len(cells) == len(fields) and all(
            _looks_numeric(cells[at]) == _looks_numeric(fields[at]) for at in others
        )

    first = next((number for number, line in enumerate(above) if is_sample(line)), len(above))
    rows = [cells for line in above[:first] if (cells := split(line.lstrip("# ")))]
    headers = [cells for cells in rows if len(cells) >= len(fields)]
    header = headers[-1] if headers else None
    width = max(len(fields), len(header or ()) if delimiter != SPACES else 0)
    # Between spaces, the words of a title cannot be told from headings unless one of them heads the paths.
    is_title = (
        delimiter == SPACES and header and not re.search("path|file|name|im(age|g)", header[column], re.I)
    )
    headings = [] if header is None or (is_title and wanted is None and len(others) < 2) else header
    if headings and not headings[0]:
        headings = [ROW_NUMBERS, *headings[1:]]
    columns = [
        Column(place, _unquoted(heading), value, _looks_numeric(value), is_file_name(value, paths))
        for place, (heading, value) in enumerate(itertools.zip_longest(headings, fields, fillvalue=""))
        if place != column and place < width and (heading or value)
    ]
    labels = choose_labels(columns, column, wanted, unplaced=headings[width:])
    has_numbers = all(c.is_number for c in columns if c.place in (labels.columns or others))
    return Dialect(delimiter, width, column, labels, bool(suffix), has_numbers, header, first + 1)


def _looks_numeric(text: str) -> bool:
    try:
        return number_in(text) is not None
    except LineError:
        return True


def is_file_name(field: str, paths: Paths) -> bool:
    return (
        bool(re.search(SUFFIX + "$", field))
        and not _looks_numeric(field)
        and "://" not in field
        and bool(paths.find(field))
    )


def _word_ends(line: str) -> list[int]:
    return [match.start() for match in re.finditer(r"\s+", line)]


def _unquoted(field: str) -> str:
    if (
        len(field) > 1
        and _QUOTES.get(field[0]) == field[-1]
        and field[-1] not in field[1:-1].replace('""', "")
    ):
        return field[1:-1].replace('""', '"')
    return field.strip()


def cells_of(line: str, delimiter: str) -> list[str]:
    cells = line.split(delimiter)
    if '"' in line:
        try:
            cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
        except csv.Error:
            return [line]
    cells = [
        _unquoted(cell.strip().removeprefix("=") if cell.startswith('="') else cell.strip()) for cell in cells
    ]
    if INNER_BREAK in line:
        cells = [cell.replace(INNER_BREAK, "\n") for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells
