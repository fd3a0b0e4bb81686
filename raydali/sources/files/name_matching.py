"""Finds which file of one folder goes with which of another, such as each image's mask.

Names are reduced to keys, ever more boldly, until each file has a key that it shares with one partner. Only
what all the names of a folder have in common is ever taken out, as that cannot tell its files apart.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from raydali.batch import Ints
from raydali.sources.storage.names import Names

_EXAMINED_NAMES = 2000
# As in "a.jpg.png", a mask may keep its image's extension.
_EXTENSION = r"(?i)(\.(jpe?g|png|bmp|tiff?|webp))?(\.[a-z][a-z0-9]*)?\x00$"
_TOKEN = re.compile(rb"\d+|[A-Z]*[a-z\x80-\xff]+|[A-Z]+|.", re.DOTALL)
_WORD = re.compile(rb"[a-z]+")
_SEPARATOR = "[-_. /]"


class Unmatched(Exception):
    """The file `index` of the first (0) or second (1) `side` has no partner, or shares it with another."""

    def __init__(self, side: int, index: int) -> None:
        self.side, self.index = side, index


def match(first: Names, second: Names) -> Ints | None:
    """The place in `second` of each name's partner, or None if they are side by side already."""
    if np.array_equal(first.text, second.text):
        return None
    fewest: tuple[int, Unmatched] | None = None
    for keys, may_pair in _readings([_replaced(_array(names), _EXTENSION) for names in (first, second)]):
        numbers = pa.concat_arrays(keys).dictionary_encode().indices.to_numpy()
        sides = np.split(numbers, [len(first)])
        counts = [np.bincount(side, minlength=numbers.max() + 1) for side in sides]
        is_odd = (counts[0] != 1) | (counts[1] != 1)
        if is_odd.any():
            # Of a file with two partners, one of those is the odd one.
            odd = np.flatnonzero(np.concatenate([counts[0][sides[0]] > 1, counts[1][sides[1]] > 1]))
            lone = np.flatnonzero(((counts[0] == 0) | (counts[1] == 0))[numbers])
            place, count = int((lone if len(lone) else odd)[0]), int(is_odd[numbers].sum())
            if fewest is None or count < fewest[0]:
                side = int(place >= len(first))
                fewest = count, Unmatched(side, place - side * len(first))
        elif may_pair:
            order = np.empty(len(first), np.int64)
            order[sides[1]] = np.arange(len(second))  # Keys are numbered as they come, so `first` counts up.
            return None if np.array_equal(sides[0], sides[1]) else order
    assert fewest is not None
    raise fewest[1]


def _readings(stems: list[Any]) -> Iterator[tuple[list[Any], bool]]:
    """The keys of both sides, and whether they may pair files or only point to the odd one."""
    yield stems, True
    if len(stems[0]) == len(stems[1]) == 1 and not _are_alike(*(_examined(side)[0] for side in stems)):
        return
    bare = [_without_affixes(side, share=1) for side in stems]
    yield bare, True
    yield [_loosened(side) for side in bare], True
    # One side may be flat where the other has folders.
    yield [_loosened(side) for side in _basenames(bare)], True
    yield [_loosened(side) for side in _basenames(stems)], True
    yield [_loosened(_without_shared_fields(side)) for side in stems], True
    if unglued := _without_glued_affixes(stems):
        yield unglued, True
    # The odd file itself may be what keeps an affix from being common to all.
    yield [_without_affixes(side, share=0.51) for side in stems], False
    yield [stems[0], _without_affixes(stems[1], share=0.51)], False


def _are_alike(first: bytes, second: bytes) -> bool:
    """Judges two lone names, each of which has everything in common with itself."""
    numbers = [set(map(int, re.findall(rb"\d+", name))) for name in (first, second)]
    if all(numbers):
        return numbers[0] <= numbers[1] or numbers[1] <= numbers[0]
    words = [set(_WORD.findall(name.lower())) for name in (first, second)]
    return first in second or second in first or not words[0].isdisjoint(words[1])


def _array(names: Names) -> Any:
    """The names, each with its NUL, in the same memory."""
    buffers = [None, pa.py_buffer(names.starts), pa.py_buffer(names.text)]
    return pa.Array.from_buffers(pa.large_binary(), len(names), buffers)


def _replaced(keys: Any, pattern: str, replacement: str = "") -> Any:
    return pc.replace_substring_regex(keys, pattern, replacement)


def _basenames(sides: Sequence[Any]) -> list[Any]:
    return [_replaced(keys, r"(?s)^.*/") for keys in sides]


def _examined(keys: Any) -> list[bytes]:
    places = np.linspace(0, len(keys) - 1, min(len(keys), _EXAMINED_NAMES)).round().astype(np.int64)
    return list(keys.take(places).to_pylist())


def _without_affixes(keys: Any, share: float) -> Any:
    """Without the prefix and the suffix that this share of the files' own names have, in whole tokens."""
    names = [_TOKEN.findall(name.rpartition(b"/")[2]) for name in _examined(keys)]
    suffix = _common_start([tokens[::-1] for tokens in names], share)[::-1]
    if suffix:
        keys = _replaced(keys, f"{_literal(suffix)}$")
        names = [tokens[: -len(suffix)] if tokens[-len(suffix) :] == suffix else tokens for tokens in names]
    if prefix := _common_start(names, share):
        keys = _replaced(keys, f"(^|/){_literal(prefix)}([^/]*)$", r"\1\2")
    return keys


def _without_shared_fields(keys: Any) -> Any:
    """Without the fields that are in every path, such as the sensor `s1` of `R7_s1_7`."""
    fields = set.intersection(*(set(re.split(_SEPARATOR.encode(), key)) for key in _examined(keys)))
    for field in sorted(fields):
        if field and not field.isdigit():  # The same number may also be what tells one file from the others.
            keys = _replaced(keys, f"(^|{_SEPARATOR}){_literal([field])}({_SEPARATOR}|$)", r"\1\2")
    return keys


def _without_glued_affixes(sides: Sequence[Any]) -> list[Any] | None:
    """Without the letters that all names start or end with, as in `catmask`, if that is no coincidence."""
    keys, affixes = [], []
    for side in sides:
        names = [name.rpartition(b"/")[2] for name in _examined(side)]
        start = _common_letters(names)
        end = _common_letters([name[len(start) :][::-1] for name in names])[::-1]
        affixes.append((start, end))
        keys.append(_replaced(side, f"(^|/){_literal([start])}([^/]*){_literal([end])}$", r"\1\2"))
    # Otherwise `bat` and `cat` would go with `bow` and `cow`.
    (start, end), (longer_start, longer_end) = sorted(affixes, key=lambda pair: len(b"".join(pair)))
    only_adds = longer_start.endswith(start) and longer_end.startswith(end)
    has_numbers = any(re.search(rb"\d[^/]*$", key) for key in _examined(keys[0]))
    return keys if only_adds or has_numbers else None


def _common_letters(names: list[bytes]) -> bytes:
    """What all names start with, up to a digit."""
    return b"".join(_common_start([re.findall(rb"\D", re.split(rb"\d", name)[0]) for name in names], 1))


def _common_start(names: list[list[bytes]], share: float) -> list[bytes]:
    start: list[bytes] = []
    needed = share * len(names)
    while names := [tokens for tokens in names if len(tokens) > len(start)]:
        ((token, count),) = Counter(tokens[len(start)] for tokens in names).most_common(1)
        if count < needed:
            break
        names = [tokens for tokens in names if tokens[len(start)] == token]
        start.append(token)
    return start


def _literal(tokens: Sequence[bytes]) -> str:
    return "".join(rf"\x{byte:02x}" for byte in b"".join(tokens))


def _loosened(keys: Any) -> Any:
    """Without case, leading zeros, the kind of separator, and words that are in every path."""
    keys = pc.ascii_lower(keys.view(pa.large_string())).view(pa.large_binary())
    common = set.intersection(*(set(_WORD.findall(key)) for key in _examined(keys)))
    keys = _replaced(keys, r"[-_. /]*([a-z\x80-\xff]+)[-_. /]*|[-_. /]*0*([0-9]+)[-_. /]*", r" \1\2 ")
    return _replaced(keys, f" ({b'|'.join(common).decode()}) ") if common else keys
