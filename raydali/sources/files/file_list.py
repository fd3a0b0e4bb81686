"""Reads a list of files and their labels, a piece at a time, into arrays."""

from __future__ import annotations

import array
import contextlib
import functools
import itertools
import os
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from raydali.batch import HostArray
from raydali.errors import DatasetError
from raydali.signatures import public_name
from raydali.sources.files.labels import narrowed
from raydali.sources.files.list_dialect import (
    INNER_BREAK,
    SPACES,
    SUFFIX,
    Dialect,
    LineError,
    Paths,
    is_comment,
    learn,
    number_in,
    with_rows_joined,
)
from raydali.sources.files.list_text import Text
from raydali.sources.files.split_folders import complaint_of_shift, training_split
from raydali.sources.files.whole import Listing
from raydali.sources.storage.locations import locate_one
from raydali.sources.storage.names import Names

_LEARNING_LINES = 100
_PROBED_PATHS = 16
_EXACT_INTEGERS = 2**53
Rewrite: TypeAlias = Callable[[Iterator[tuple[int, str]], Dialect, Paths, str], Iterator[tuple[int, str]]]
"""Changes a list's numbered pieces before they are read. It is told their dialect and the list's path."""


def read_file_list(
    path: str,
    root: str | None,
    encoding: str | None = None,
    class_names: Sequence[str] | None = None,
    label_columns: Sequence[str | int] | None = None,
    with_columns: bool = False,
    rewrite: Rewrite | None = None,
) -> Listing:
    """The files of a list. One without labels, or with no `label_columns`, numbers them."""
    opened = _open(path, root, encoding, label_columns, rewrite)
    listing = _Reader(opened, class_names, with_columns).read()
    if class_names is not None or listing.class_names is None or listing.label_error:
        return listing
    training = training_split(opened.text.path)
    if training and (names := _classes_of(training, root, encoding, label_columns, rewrite)):
        own = listing.class_names
        return replace(listing, label_error=complaint_of_shift(own, own, names, opened.text.path, training))
    return listing


def has_labels(path: str, root: str | None = None, encoding: str | None = None) -> bool:
    """Whether the list gives labels, judged from its first lines."""
    return bool(_open(path, root, encoding, None).dialect.labels.columns)


def _classes_of(
    path: str,
    root: str | None,
    encoding: str | None,
    label_columns: Sequence[str | int] | None,
    rewrite: Rewrite | None,
) -> Sequence[str] | None:
    """The text labels of the training list, whose files lie under `root` or under its training split."""
    for folder in [training, root] if root and (training := training_split(root)) else [root]:
        with contextlib.suppress(DatasetError):  # Then it is no list of this kind, and numbers nothing.
            return _Reader(_open(path, folder, encoding, label_columns, rewrite), None).read().class_names
    return None


class _Opened(NamedTuple):
    """A list whose dialect is known. Its `pieces` start at the first sample."""

    text: Text
    dialect: Dialect
    paths: Paths
    pieces: Iterator[tuple[int, str]]


def _open(
    path: str,
    root: str | None,
    encoding: str | None,
    label_columns: Sequence[str | int] | None,
    rewrite: Rewrite | None = None,
) -> _Opened:
    text = Text(locate_one(path, "file list"), encoding)
    paths = Paths(root or os.path.dirname(text.path))
    pieces: Iterator[tuple[int, str]] = (
        (number, with_rows_joined(piece, paths)) for number, piece in text.pieces()
    )
    _, piece = next(pieces, (1, "\n"))

    def dialect_of(piece: str) -> Dialect:
        try:
            return learn(piece[:-1].split("\n")[:_LEARNING_LINES], paths, text.path, label_columns)
        except DatasetError as error:
            raise DatasetError(f"{error} {text.guess}" if text.guess else str(error)) from None

    if rewrite is not None:
        pieces = rewrite(itertools.chain([(1, piece)], pieces), dialect_of(piece), paths, text.path)
        _, piece = next(pieces)
    dialect = dialect_of(piece)
    *above, rest = piece.split("\n", dialect.first_line - 1)
    dialect = replace(dialect, first_line=dialect.first_line + "".join(above).count(INNER_BREAK))
    return _Opened(text, dialect, paths, itertools.chain([(dialect.first_line, rest)], pieces))


class _Reader:
    def __init__(
        self, opened: _Opened, class_names: Sequence[str] | None, with_columns: bool = False
    ) -> None:
        self._list, self._dialect, self._paths, self._pieces = opened
        self._path, self._columns = self._list.path, self._dialect.labels.columns
        self._text, self._starts, self._values = bytearray(), array.array("q", [0]), array.array("d")
        self._given_names = class_names
        self._is_text = bool(self._columns) and (class_names is not None or not self._dialect.has_numbers)
        self._classes = {_composed(name): number for number, name in enumerate(class_names or ())}
        self._accented_paths: list[str] = []
        if class_names is not None and len(self._columns) != 1 and not self._dialect.labels.doubt:
            raise DatasetError(
                f"`class_names` needs one label a file, and {self._path} has {len(self._columns)}."
            )
        self._plain_line = _plain_line(self._dialect, self._is_text)
        headings = enumerate((self._dialect.header or ())[: self._dialect.width] if with_columns else ())
        self._others: dict[int, list[Any]] = {
            place: [] for place, heading in headings if heading and place != self._dialect.path_column
        }

    def read(self) -> Listing:
        for number, text in self._pieces:
            if not self._add_plain(text):
                self._add_lines(number, text)
        self._require_right_encoding()
        return self._finish()

    def _add_plain(self, text: str) -> bool:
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
        elif self._columns:
            self._values.extend(map(float, labels))
        self._add_others(rows)
        self._add_names(
            names if text.isascii() and "\\" not in text else list(map(self._paths.respelled, names))
        )
        return True

    def _add_lines(self, first: int, text: str) -> None:
        dialect, names, samples = self._dialect, [], []
        for row, line in enumerate(rows := text[:-1].split("\n")):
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
                self._values.extend([self._value(fields[column]) for column in self._columns])
                names.append(self._paths.respelled(name))
                samples.append(fields)
            except LineError as error:
                number = first + row + "".join(rows[:row]).count(INNER_BREAK)
                raise DatasetError(
                    f"Cannot read {self._path}, line {number} ({line[:120]!r}): {error}."
                ) from None
        self._add_names(names)
        self._add_others(samples)

    def _add_others(self, samples: Sequence[Sequence[str]]) -> None:
        for place, chunks in self._others.items():
            import pyarrow as pa

            chunks.append(pa.array([os.fsencode(fields[place]) for fields in samples], pa.large_binary()))

    def _require_right_encoding(self) -> None:
        """Code pages look much alike. A path that exists proves one, as does agreeing with cp1252."""
        if not self._list.guess or any(map(self._paths.find, self._accented_paths)):
            return
        unproved = [f"the path {path!r}, which is no file" for path in self._accented_paths]
        if self._given_names is None:
            unproved += [f"the label {name!r}" for name in self._classes if not self._list.is_as_usual(name)]
        if unproved:
            raise DatasetError(
                f"Cannot be sure of {self._path}, which seems to hold {unproved[0]}. {self._list.guess}"
            )

    def _finish(self) -> Listing:
        names = Names(np.frombuffer(self._text, np.uint8), np.frombuffer(self._starts, np.int64))
        choice, values = self._dialect.labels, np.frombuffer(self._values, np.float64)
        columns: dict[str, list[Any]] = {}
        for place, chunks in self._others.items():
            given = (self._dialect.header or ())[place]
            numbered = (f"{given}.{repeat}" if repeat else given for repeat in itertools.count())
            columns[next(name for name in numbered if name not in columns)] = chunks
        heading = self._dialect.header[self._dialect.path_column] if columns and self._dialect.header else ""
        found = functools.partial(
            Listing,
            self._paths.root,
            names,
            version_1_labels=choice.version_1,
            columns=columns,
            path_heading=heading,
        )
        if not self._columns:
            error = (
                f"Cannot read the labels of {self._path}, line {self._dialect.first_line}: {choice.doubt}."
            )
            return found(np.arange(len(names), dtype=np.int32), label_error=choice.doubt and error)
        if not self._is_text:
            return found(_typed(values).reshape(len(names), len(self._columns)))
        if self._given_names is not None:
            return found(values.astype(np.int32), self._given_names)
        ordered = sorted(self._classes, key=os.fsencode)
        numbers = np.argsort([self._classes[name] for name in ordered]).astype(np.int32)
        return found(numbers[values.astype(np.int32)], ordered, self._complaint_of_twins(ordered))

    def _complaint_of_twins(self, classes: Sequence[str]) -> str | None:
        words = sorted((name for name in classes if len(name) > 1), key=_plainly)  # "A" is not "a".
        for first, second in itertools.pairwise(words):
            if _plainly(first) == _plainly(second):
                return (
                    f"In {self._path}, the labels {first!r} and {second!r} are almost the same. Spell them "
                    "alike, or if they are two classes, list all classes in `class_names`."
                )
        return None

    def _add_names(self, names: list[str]) -> None:
        if self._list.guess:
            accented = itertools.filterfalse(str.isascii, names)
            self._accented_paths += itertools.islice(accented, _PROBED_PATHS - len(self._accented_paths))
        if "://" in (whole := "\0".join([*names, ""])):
            whole = "\0".join([*map(public_name, names), ""])
        text = os.fsencode(whole)
        self._starts.frombytes(
            (np.flatnonzero(np.frombuffer(text, np.uint8) == 0) + len(self._text) + 1).tobytes()
        )
        self._text += text

    def _value(self, label: str) -> float:
        if not label:
            raise LineError("it has no label")
        if self._is_text:
            label = _composed(label)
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


def _composed(label: str) -> str:
    """macOS writes an accent as a character of its own."""
    return unicodedata.normalize("NFC", label)


def _plainly(label: str) -> str:
    """Without what slips in as labels are typed: capitals, wide letters, more spaces and a full stop."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split()).removesuffix(".")


def _plain_line(dialect: Dialect, is_text: bool) -> re.Pattern[str] | None:
    """Matches a line that needs no judgement, and captures its path and its label."""
    if dialect.path_column or dialect.width > 2 or dialect.width != len(dialect.labels.columns) + 1:
        return None
    delimiter = re.escape(dialect.delimiter)
    between = r"[ \t]+" if dialect.delimiter == SPACES else rf"{delimiter} *"
    # Before a text label, a space may belong to the path or to the label.
    barred = "" if dialect.delimiter == SPACES and not is_text else delimiter
    name = rf"[\w./][^\n\r\t\"{barred}]*" + (SUFFIX if dialect.has_suffix else r"\w")
    label = r"\w(?:[\w -]*\w)?" if is_text else r"-?[0-9]{1,15}(?:\.[0-9]*)?"
    return re.compile(
        rf"^({name}){between}({label})$" if dialect.labels.columns else rf"^({name})()$", re.MULTILINE
    )


def _typed(values: HostArray) -> HostArray:
    """Integers if they are all whole, however they were written, else float32."""
    chunks = np.array_split(values, len(values) // (1 << 16) + 1)
    return (
        narrowed(values)
        if all((chunk == np.rint(chunk)).all() for chunk in chunks)
        else values.astype(np.float32)
    )
