"""Reads a list of files and their labels, a piece at a time, into arrays."""

from __future__ import annotations

import array
import itertools
import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from raydali.batch import HostArray
from raydali.errors import DatasetError
from raydali.printable import log
from raydali.sources.folders import Listing
from raydali.sources.labels import narrowed
from raydali.sources.list_dialect import (
    SPACES,
    SUFFIX,
    Dialect,
    LineError,
    Paths,
    is_comment,
    learn,
    number_in,
)
from raydali.sources.list_text import pieces_of
from raydali.sources.locations import locate_one
from raydali.sources.names import Names

_LEARNING_LINES = 100
_EXACT_INTEGERS = 2**53


def read_file_list(
    path: str, root: str | None, class_names: Sequence[str] | None = None
) -> tuple[str, Listing]:
    """The folder that the paths count from, and the files. A list without labels numbers its files."""
    opened = _open(path, root)
    reader = _Reader(opened.path, opened.dialect, opened.paths, class_names)
    for number, text in opened.pieces:
        if not reader.add_plain(text):
            reader.add_lines(number, text)
    return opened.paths.root, reader.finish()


def has_labels(path: str) -> bool:
    """Whether the list gives labels, judged from its first lines. Paths count from its folder."""
    return bool(_open(path, None).dialect.label_columns)


class _Opened(NamedTuple):
    """A list whose dialect is known. Its `pieces` start at the first sample."""

    path: str
    dialect: Dialect
    paths: Paths
    pieces: Iterator[tuple[int, str]]


def _open(path: str, root: str | None) -> _Opened:
    location = locate_one(path, "file list")
    paths = Paths(root or os.path.dirname(location.path))
    pieces = pieces_of(location)
    _, text = next(pieces, (1, "\n"))
    dialect = learn(text[:-1].split("\n")[:_LEARNING_LINES], paths, location.path)
    first = dialect.first_line, text.split("\n", dialect.first_line - 1)[-1]
    return _Opened(location.path, dialect, paths, itertools.chain([first], pieces))


class _Reader:
    def __init__(self, path: str, dialect: Dialect, paths: Paths, class_names: Sequence[str] | None) -> None:
        self._path, self._dialect, self._paths = path, dialect, paths
        self._text, self._starts, self._values = bytearray(), array.array("q", [0]), array.array("d")
        self._given_names = class_names
        self._is_text = class_names is not None or not dialect.has_numbers
        self._classes = {paths.decoded(name): number for number, name in enumerate(class_names or ())}
        if self._given_names is not None and len(dialect.label_columns) != 1:
            raise DatasetError(
                f"`class_names` needs one label a file, and {path} has {len(dialect.label_columns)}."
            )
        self._plain_line = _plain_line(dialect, self._is_text)

    def add_plain(self, text: str) -> bool:
        """Takes a piece in which every line is simply a path and a label, without a Python step for each."""
        if self._plain_line is None:
            return False
        rows = self._plain_line.findall(text)
        if len(rows) != text.count("\n"):
            return False
        names, labels = [row[0] for row in rows], [row[1] for row in rows]
        if self._dialect.header and self._dialect.header[0] in names:
            return False
        if self._is_text:
            try:
                numbers = {label: self._value(label) for label in dict.fromkeys(labels)}
            except LineError:
                return False
            self._values.extend(map(numbers.__getitem__, labels))
        elif self._dialect.label_columns:
            self._values.extend(map(float, labels))
        self._add_names(
            names if text.isascii() and "\\" not in text else list(map(self._paths.respelled, names))
        )
        return True

    def add_lines(self, first: int, text: str) -> None:
        dialect, names = self._dialect, []
        for number, line in enumerate(text[:-1].split("\n"), first):
            try:
                if is_comment(line, self._paths):
                    continue
                fields = dialect.split(line, self._paths)
                if not fields or (dialect.header and fields == dialect.header):
                    continue
                name = fields[dialect.path_column]
                if not name or (
                    dialect.has_suffix and not re.search(SUFFIX + "$", name) and not self._paths.find(name)
                ):
                    raise LineError(f"{name!r} is not a file. Remove the line, or start it with #")
                self._values.extend([self._value(fields[column]) for column in dialect.label_columns])
                names.append(self._paths.respelled(name))
            except LineError as error:
                raise DatasetError(
                    f"Cannot read {self._path}, line {number} ({line[:120]!r}): {error}."
                ) from None
        self._add_names(names)

    def finish(self) -> Listing:
        names = Names(np.frombuffer(self._text, np.uint8), np.frombuffer(self._starts, np.int64))
        if not self._dialect.label_columns:
            return Listing(names, np.arange(len(names), dtype=np.int32))
        values = np.frombuffer(self._values, np.float64)
        if not self._is_text:
            return Listing(names, _typed(values).reshape(len(names), len(self._dialect.label_columns)))
        if self._given_names is not None:
            return Listing(names, values.astype(np.int32), self._given_names)
        ordered = sorted(self._classes, key=os.fsencode)
        alike = [list(same) for _, same in itertools.groupby(sorted(ordered, key=str.casefold), str.casefold)]
        if twins := next((same for same in alike if len(same) > 1), None):
            log.warning(
                "In %s, the labels %s differ only in case, and are separate classes.", self._path, twins
            )
        numbers = np.argsort([self._classes[name] for name in ordered]).astype(np.int32)
        return Listing(names, numbers[values.astype(np.int32)], ordered)

    def _add_names(self, names: list[str]) -> None:
        text = os.fsencode("\0".join([*names, ""]))
        self._starts.frombytes(
            (np.flatnonzero(np.frombuffer(text, np.uint8) == 0) + len(self._text) + 1).tobytes()
        )
        self._text += text

    def _value(self, label: str) -> float:
        if not label:
            raise LineError("it has no label")
        if self._is_text:
            label = self._paths.decoded(label)
            if label in self._classes:
                return self._classes[label]
            if self._given_names is not None:
                raise LineError(f"the label {label!r} is not in `class_names`")
        number = number_in(label)
        if self._is_text != (number is None):
            kinds = ("a number", "text") if self._is_text else ("text", "a number")
            raise LineError(
                f"its label {label!r} is {kinds[0]}, but line {self._dialect.first_line} has {kinds[1]}. "
                "Mend one, or if both name classes, list them all in `class_names`"
            )
        if number is None:
            return self._classes.setdefault(label, len(self._classes))
        if not abs(number) < _EXACT_INTEGERS:
            raise LineError(
                f"its label {label!r} is too large to be read exactly. Pass such labels in `labels`"
            )
        return number


def _plain_line(dialect: Dialect, is_text: bool) -> re.Pattern[str] | None:
    """Matches a line that needs no judgement, and captures its path and its label."""
    if dialect.path_column or dialect.width > 2 or dialect.width != len(dialect.label_columns) + 1:
        return None
    delimiter = re.escape(dialect.delimiter)
    between = r"[ \t]+" if dialect.delimiter == SPACES else rf"{delimiter} *"
    # Before a text label, a space may belong to the path or to the label.
    barred = "" if dialect.delimiter == SPACES and not is_text else delimiter
    name = rf"[\w./][^\n\t\"{barred}]*" + (SUFFIX if dialect.has_suffix else r"\w")
    label = r"\w(?:[\w -]*\w)?" if is_text else r"-?[0-9]{1,15}(?:\.[0-9]*)?"
    return re.compile(
        rf"^({name}){between}({label})$" if dialect.label_columns else rf"^({name})()$", re.MULTILINE
    )


def _typed(values: HostArray) -> HostArray:
    """Integers if they are all whole, however they were written, else float32."""
    chunks = np.array_split(values, len(values) // (1 << 16) + 1)
    return (
        narrowed(values)
        if all((chunk == np.rint(chunk)).all() for chunk in chunks)
        else values.astype(np.float32)
    )
