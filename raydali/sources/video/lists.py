"""Lists of videos, whose lines may have a start and an end besides what any file list has."""

from __future__ import annotations

import csv
import io
import itertools
import math
import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from raydali.batch import HostArray
from raydali.errors import DatasetError
from raydali.sources.files.file_list import read_file_list
from raydali.sources.files.list_dialect import (
    SPACES,
    SUFFIX,
    Dialect,
    LineError,
    Paths,
    cells_of,
    is_comment,
    number_in,
)
from raydali.sources.files.whole import Listing

_NUMBER = r"\d+(?:[.,]\d*)?"
_CLOCK = re.compile(rf"(?:(\d+):)?(\d+):({_NUMBER})")
_UNITS = re.compile(
    rf"(?:({_NUMBER}) ?h)? ?(?:({_NUMBER}) ?m(?:in)?)? ?(?:({_NUMBER}) ?s(?:ecs?)?)? ?(?:({_NUMBER}) ?ms)?",
    re.I,
)
_SECONDS = 3600, 60, 1, 0.001
_ABSENT = ("", "-", "end", "nan", "none", "null", "n/a", "inf")
_START, _END, _DURATION = range(3)
_ROLES = {"start": _START, "begin": _START, "from": _START, "end": _END, "stop": _END, "to": _END}
_ROLES |= {"duration": _DURATION, "length": _DURATION}
_HEADING = re.compile(
    rf"(?:(?:time|t|clip|segment|video|frame)[ _-]?)?({'|'.join(_ROLES)})[ _-]?(?:time)?"
    r"[ _-]?[(\[]?(timestamp|s|secs?|seconds|ms|frames?(?:[ _-]?(?:idx|index|num|number))?)?[)\]]?",
    re.I,
)
_MENTIONS = {
    _START: {"start", "begin", "onset", "in", "t0", "t1", "tmin"},
    _END: {"end", "stop", "offset", "out", "t1", "t2", "tmax"},
}
_WORD = re.compile(r"\b[tT]\d\b|[A-Z]?[a-z]+|[A-Z]+")
_DOUBTFUL_TIME = re.compile(r"[\d.]+[-\u2013][\d.]+|\d+(?::\d+){2}[:;]\d+")  # A range, or a timecode.
_SPAN = re.compile(r"(?<=\s)([\d:]+:[\d.,]+) ?[-\u2013] ?([\d:]+:[\d.,]+)\s*$")


def read_video_list(
    path: str,
    root: str | None,
    encoding: str | None,
    class_names: Sequence[str] | None,
    label_columns: Sequence[str | int] | None,
    in_frames: bool,
) -> tuple[Listing, HostArray]:
    """The files and their labels, and each one's start and end, which are NaN where it has none."""
    found: list[list[tuple[float, float]]] = []

    def without_times(
        pieces: Iterator[tuple[int, str]], dialect: Dialect, paths: Paths, name: str
    ) -> Iterator[tuple[int, str]]:
        found.append((times := _Times(dialect, paths, name, in_frames)).bounds)
        for first, piece in pieces:
            lines = zip(itertools.count(first), piece[:-1].split("\n"))
            yield first, "".join(f"{times.take_from(line, number)}\n" for number, line in lines)

    listing = read_file_list(path, root, encoding, class_names, label_columns, rewrite=without_times)
    if len(found[0]) != len(listing.names):
        raise DatasetError(f"Cannot tell which lines of {path} are videos. Start all the others with #.")
    return listing, np.array(found[0], np.float64)


def time_in(text: str) -> float | None:
    """The seconds in "90", "90,5", "1:30", "00:01:30.5", "90s" or "1m30s", and NaN for no time."""
    text = text.strip().replace("\u2212", "-")
    if text.lower() in _ABSENT:
        return math.nan
    unsigned = text.removeprefix("-")
    if match := _CLOCK.fullmatch(unsigned) or _UNITS.fullmatch(unsigned):
        parts = zip(match.groups(), _SECONDS, strict=False)
        seconds = sum(float(part.replace(",", ".")) * unit for part, unit in parts if part)
        return seconds if unsigned == text else -seconds
    return number_in(text)


class _Times:
    """Takes the times off a list's lines: those under their headings, or else those after the label."""

    def __init__(self, dialect: Dialect, paths: Paths, name: str, in_frames: bool) -> None:
        self._dialect, self._paths, self._name, self._in_frames = dialect, paths, name, in_frames
        self._header = list(dialect.header or ())
        matches = {at: it for at, heading in enumerate(self._header) if (it := _HEADING.fullmatch(heading))}
        roles = {place: _ROLES[match[1].lower()] for place, match in matches.items()}
        self._time_columns = list(roles) if set(roles.values()) - {_DURATION} else []
        # A list may give both, as seconds and as frames.
        usable = [place for place in reversed(self._time_columns) if self._suits(self._header[place])]
        self._columns = {roles[place]: place for place in usable}
        self._units = {
            role: 0.001 for role, at in self._columns.items() if (matches[at][2] or "").lower() == "ms"
        }
        if self._time_columns and not self._columns.keys() - {_DURATION}:
            raise DatasetError(
                f"{name} has the column {self._header[self._time_columns[0]]!r}, but the reader takes "
                f"{'frame numbers' if in_frames else 'seconds'}. For frame numbers, and only then, pass "
                'file_list_frame_num=True, or to the experimental reader file_list_format="frames".'
            )
        self._refuse_unknown_headings(roles)
        self.bounds: list[tuple[float, float]] = []

    def _refuse_unknown_headings(self, roles: dict[int, int]) -> None:
        """Passing over such a pair of columns would give a part's label to the whole video."""
        words = {heading: set(map(str.lower, _WORD.findall(heading))) for heading in self._header}
        unknown = [
            [heading for heading in words if words[heading] & mentions]
            for role, mentions in _MENTIONS.items()
            if role not in roles.values()
        ]
        if unknown and all(unknown) and len(set().union(*unknown)) >= len(unknown):
            raise DatasetError(
                f"Cannot tell what the column {unknown[0][0]!r} of {self._name} holds. Head the times "
                '"start" and "end", in seconds, or rename the column if it is not to be used.'
            )

    def take_from(self, line: str, number: int) -> str:
        if self._dialect.delimiter == SPACES:
            line = _SPAN.sub(r"\1 \2", line)
        if not (fields := self._split(line.lstrip("# ") if number < self._dialect.first_line else line)):
            return line
        if fields == self._header:
            return self._without(self._time_columns, line, fields)
        if number < self._dialect.first_line or is_comment(line, self._paths):
            return line
        try:
            places, taken = self._places(fields)
            start, end, duration = (
                self._value(fields[places[role]]) * self._units.get(role, 1)
                if places.get(role, len(fields)) < len(fields)
                else math.nan
                for role in (_START, _END, _DURATION)
            )
            if start > end > 0:
                raise LineError(
                    'it ends before it starts. If that is its duration, head the column "duration"'
                )
        except LineError as error:
            raise DatasetError(
                f"Cannot read {self._name}, line {number} ({line[:120]!r}): {error}."
            ) from None
        if math.isnan(start) and end > duration:
            start = end - duration
        self.bounds.append(
            (start, (0 if math.isnan(start) else start) + duration if math.isnan(end) else end)
        )
        return self._without(taken, line, fields)

    def _places(self, fields: list[str]) -> tuple[dict[int, int], Collection[int]]:
        """The field of each role, and all the fields that hold times."""
        is_spaced = self._dialect.delimiter == SPACES
        if self._columns or (self._header and not is_spaced):
            # Spaces in a path or a label move the fields after it.
            shift = max(len(fields) - len(self._header), 0) if is_spaced else 0
            places = {role: place + shift for role, place in self._columns.items()}
            return places, [place + shift for place in self._time_columns]
        first = len(fields)
        while first > self._dialect.path_column + 1 and _is_time(fields[first - 1]):
            first -= 1
        if first < len(fields) and self._is_label(fields, first):
            first += 1
        elif is_spaced and first == len(fields) - 1 and not fields[first - 1].endswith(('"', "'")):
            if fields[first].lower() in _ABSENT:  # As in the label "dead end".
                first += 1
            elif fields[first].isdecimal():
                raise LineError(f"{fields[first]} may be its start or part of its label. Quote the label")
        last = first - 1
        if is_spaced and _DOUBTFUL_TIME.fullmatch(fields[last]) and not self._is_label(fields, last):
            raise LineError(
                f"{fields[last]} may be a time or part of its label. Write a start and an end in seconds, or "
                "quote the label"
            )
        if len(fields) - first > 2:
            raise LineError("it has more than a label, a start and an end. Give the columns headings")
        return {_START: first, _END: first + 1}, (first, first + 1)

    def _is_label(self, fields: list[str], place: int) -> bool:
        """Whether this field, which could be a time, is the one that follows the path."""
        if self._dialect.path_column or _CLOCK.fullmatch(fields[place]):
            return False
        if place == 1 or re.search(SUFFIX + "[\"'\u201d]?$", fields[place - 1]):
            return True
        return not self._dialect.has_suffix and bool(self._paths.find(" ".join(fields[:place])))

    def _value(self, text: str) -> float:
        if (value := time_in(text)) is None:
            raise LineError(f"{text!r} is not a time. Write seconds, or minutes and seconds as in 1:30.5")
        if self._in_frames and not math.isnan(value) and number_in(text) is None:
            raise LineError(f"{text!r} is a time, but the reader is told that the list has frame numbers")
        return value

    def _suits(self, heading: str) -> bool:
        """Whether it names no other unit than the reader's."""
        return not re.search(r"time|sec|ms|[ _(\[]s[)\]]?$" if self._in_frames else "frame", heading, re.I)

    def _split(self, line: str) -> list[str]:
        return line.split() if self._dialect.delimiter == SPACES else cells_of(line, self._dialect.delimiter)

    def _without(self, places: Collection[int], line: str, fields: list[str]) -> str:
        if self._dialect.delimiter == SPACES:  # The spaces within a path stay as they are.
            words = re.findall(r"\s*\S+", line.lstrip("# ") if fields == self._header else line)
            return "".join(word for at, word in enumerate(words) if at not in places)
        kept = [field for at, field in enumerate(fields) if at not in places]
        csv.writer(text := io.StringIO(), delimiter=self._dialect.delimiter).writerow(kept)
        return text.getvalue().removesuffix("\r\n")


def _is_time(text: str) -> bool:
    try:
        return time_in(text) is not None
    except LineError:
        return True
