"""Tells which columns of a file list are the label."""

import re
from collections.abc import Sequence
from typing import NamedTuple

ROW_NUMBERS = "Unnamed: 0"
"""What pandas calls the first column, in which it numbers the rows under no heading."""
_LABEL = re.compile(r"(label|class|category|target|y)(?:e?s)?(?:[ _-]?(?:id|idx|index|name|no))?", re.I)
# This one is matched against a heading's words, in small letters and parted by spaces.
_NO_LABEL = re.compile(
    r"(?:image|img|file|row|sample|photo)?(?:id|idx|index|no|width|height|size|bytes|url|name|path)"
    r"|(?:image|img|file|row|sample|photo) (?:name|size)"
    r"|(?:.* )?(?:url|path|width|height|bytes|date|timestamp)"
    r"|(?!(?:species|breed|genus|family|landmark|cls|cat|type|genre|emotion|grade|diagnosis) )"
    r"(?:.* )?(?:u{0,2}id|guid|idx|index|no|nr)"
    r"|(?:patient|subject|case|study|series|slide|scan|user|session|video|frame|camera) ?(?:id|num|number)?"
    r"|(?:(?:image|img|orig|original) )?(?:w|h|rows|cols|channels|dim ?\d)"
    r"|(?:width|height|size) (?:px|[kmg]b)"
    r"|unnamed \d+|split|subset|usage|k? ?fold|is (?:train|valid).*|time|md ?5|hash"
    r"|licen[cs]e|mask ?(?:path|file|name)?"
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][^\W\d_A-Z]*|\d+")
_REMARK = re.compile(r"caption|description|comments?|notes?|remarks?", re.I)


class Column(NamedTuple):
    """A column other than the paths', with its value in the first sample."""

    place: int
    heading: str
    value: str
    is_number: bool
    is_file: bool

    @property
    def key(self) -> str | int:
        """What `label_column` calls it."""
        return self.heading or self.place


class Choice(NamedTuple):
    """The places of the label's columns.

    Attributes:
        columns: The places. There are none if the list has no labels, or they are in doubt.
        doubt: Why the label cannot be told, and how to settle that.
        version_1: The argument that brings back the labels of a version 1 state, if those differ.
    """

    columns: tuple[int, ...] = ()
    doubt: str | None = None
    version_1: tuple[str, ...] = ()


def choose_labels(
    columns: Sequence[Column], path_place: int, wanted: Sequence[str | int] | None, unplaced: Sequence[str]
) -> Choice:
    """`wanted` is the user's own choice, and `unplaced` are the headings past the last column."""
    if wanted is not None:
        return _as_wanted(columns, wanted)
    if not columns:
        return Choice()
    if _hides_columns(columns[-1], unplaced):
        return Choice(
            doubt=f"{columns[-1].value!r} may be one label or several columns. Part them with commas or "
            f"tabs, or if it is one label, pass label_column={columns[-1].place}"
        )
    # "y" beside "x" is a coordinate.
    has_x = any(column.heading.lower() == "x" for column in columns)
    named = [c for c in columns if _stem(c) and not (has_x and _stem(c) == "y")]
    chosen = _best_named(named) if named else _unnamed(columns, path_place, has_x)
    if not chosen:
        shown = [f"{c.heading} ({c.value:.40})" if c.heading else f"{c.value:.40}" for c in named or columns]
        problem = f"any of {shown} could be the label" if shown[1:] else f"{shown[0]!r} looks like no label"
        return Choice(doubt=f'{problem}. Name the right column in `label_column`, or head it "label"')
    if empty := [column.key for column in chosen if not column.value]:
        return Choice(doubt=f"it has no label, though the header has {empty[0]!r}")
    before = _version_1_choice([column for column in columns if column.value])
    keys = [column.key for column in before] if all(c.heading for c in before) else [c.place for c in before]
    version_1 = () if before in (chosen, []) else (f"label_column={keys[0] if len(keys) == 1 else keys!r}",)
    return Choice(tuple(column.place for column in chosen), None, version_1)


def _as_wanted(columns: Sequence[Column], wanted: Sequence[str | int]) -> Choice:
    chosen = []
    for key in wanted:
        found = [column for column in columns if key in (column.heading, column.place)]
        if len(found) != 1:
            held = [column.key for column in columns]
            return Choice(doubt=f"`label_column` has {key!r}, but besides the path the columns are {held}")
        chosen += found
    if len(chosen) > 1 and not all(column.is_number for column in chosen):
        return Choice(doubt="`label_column` names several columns, and so they must all hold numbers")
    return Choice(tuple(column.place for column in chosen))


def _stem(column: Column) -> str | None:
    found = _LABEL.fullmatch(column.heading)
    return found and found[1].lower()


def _is_no_label(column: Column) -> bool:
    """Whether its heading is that of an id, a size or other bookkeeping."""
    return bool(_NO_LABEL.fullmatch(" ".join(_WORD.findall(column.heading)).lower()))


def _best_named(named: list[Column]) -> list[Column]:
    """The column called "label", or the only one with such a heading. A name yields to its own number."""
    stems = {_stem(column) for column in named}
    if "label" in stems:
        named = [column for column in named if _stem(column) == "label"]
    elif len(stems) > 1:
        return []
    best = named if len(named) == 1 else [column for column in named if column.is_number]
    return best if len(best) == 1 else []


def _unnamed(columns: Sequence[Column], path_place: int, has_x: bool) -> list[Column]:
    """The only column, or all of a row of numbers, unless something says that it is not the label."""
    columns = [c for c in columns if c.heading != ROW_NUMBERS and not _REMARK.fullmatch(c.heading)]
    columns = [column for column in columns if column.value or not _is_no_label(column)]
    if has_x or any(column.is_file or _is_no_label(column) for column in columns):
        return []
    is_vector = all(column.is_number and column.place > path_place for column in columns)
    return list(columns) if is_vector or len(columns) == 1 else []


def _hides_columns(last: Column, unplaced: Sequence[str]) -> bool:
    """Whether what spaces made a label of several words is one word for each heading."""
    if (
        not unplaced
        or len(last.value.split()) != len(unplaced) + 1
        or last.heading.lower() in ("name", "path")
    ):
        return False
    return not _LABEL.fullmatch(" ".join([last.heading, *unplaced]))


def _version_1_choice(columns: list[Column]) -> list[Column]:
    """What version 1 took for the label where a heading decided, or all were numbers."""
    named = [column for column in columns if _stem(column)]
    best = named if len(named) == 1 else [column for column in named if column.is_number]
    if len(best) == 1:
        return best
    return columns if all(column.is_number and column.place for column in columns) else []
