"""Sorts an LMDB's keys into samples, where it also holds counts, or each sample under several keys."""

import os
import re
from collections import Counter
from collections.abc import Callable, Sequence

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.errors import DatasetError
from raydali.sources.records.lmdb_tree import Entries
from raydali.sources.storage.containers import spread
from raydali.sources.storage.faults import FormatError, identify
from raydali.sources.storage.names import Names
from raydali.sources.storage.ragged import copy_ranges

_PROBED_KEYS, _MOST_KINDS, _SIZE_RATIO = 251, 8, 16
_COUNTS = (
    *("num-samples", "num_samples", "nSamples"),
    *("length", "len", "size", "count", "keys", "meta", "metadata"),
)
_FIELDS = {
    *("image", "images", "img", "data", "input", "x", "hr", "lr", "mask", "seg", "depth", "gt"),
    *("label", "labels", "lbl", "cls", "class", "target", "y", "bbox", "boxes"),
    *("text", "txt", "caption", "json", "meta", "name", "path"),
}


class MixedKeysError(DatasetError):
    """Its keys are of several kinds.

    Attributes:
        images: The pattern of a kind that holds images, if one does.
    """

    images: str | None = None


def chosen_rows(keys: Names, patterns: Sequence[str]) -> Ints:
    """A row a sample, with the key that each pattern gives it. They are in the first pattern's order."""
    (first, names), *others = (_matches(keys, pattern, must_match=True) for pattern in patterns)
    columns = [first]
    order = names.argsort(kind="stable") if others else first
    for pattern, (rows, own) in zip(patterns[1:], others, strict=True):
        own_order = own.argsort(kind="stable")
        if not np.array_equal(names[order], own[own_order]):
            odd = np.setxor1d(names, own)[0]
            has, lacks = (patterns[0], pattern) if odd in names else (pattern, patterns[0])
            has, lacks = (key.replace("*", os.fsdecode(odd)) for key in (has, lacks))
            raise FormatError(
                f"it has the key {has!r}, but not {lacks!r}", "Add the one or remove the other."
            )
        columns.append(np.empty_like(first))
        columns[-1][order] = rows[own_order]
    return np.column_stack(columns)


def sample_rows(path: str, entries: Entries, head_of: Callable[[int], bytes]) -> Ints:
    """The same where no pattern was given: all keys but the database's notes on itself, if they are alike."""
    keys = entries.keys
    is_sample = np.ones(len(keys), np.bool_)
    is_sample[_matching_rows(keys, b"__", b"__")] = False
    probed = [keys[row] for row in spread(len(keys), _PROBED_KEYS).tolist()]
    if not any(key.isalpha() and key not in _COUNTS for key in probed):  # Else they are words among words.
        lengths = np.diff(keys.starts) - 1
        for word in _COUNTS:
            rows = _matching_rows(keys, word.encode(), b"")
            is_sample[rows[lengths[rows] == len(word)]] = False
    if not is_sample.any():
        is_sample[:] = True
    _require_one_kind(path, entries, probed, head_of)
    return np.flatnonzero(is_sample)[:, None]


def _require_one_kind(
    path: str, entries: Entries, probed: list[str], head_of: Callable[[int], bytes]
) -> None:
    """`cat-1` and `dog-1` are two samples, but `image-1` and `label-1` are parts of one."""
    shapes = Counter(re.sub(r"\d(.*\d)?", "*", key, count=1) for key in probed if "*" not in key)
    patterns = sorted(pattern for pattern, _ in shapes.most_common(_MOST_KINDS) if "*" in pattern)
    if len(patterns) < 2:
        return
    kinds = {}
    for pattern in patterns:
        rows, names = _matches(entries.keys, pattern)
        words = _FIELDS.intersection(re.findall("[a-z]+", pattern.lower()))
        is_image = identify(head_of(int(rows[0]))) == "an image"
        kinds[pattern] = names, words, is_image, np.median(entries.sizes[rows]) + 1
    patterns.sort(key=lambda pattern: (not kinds[pattern][2], -kinds[pattern][3]))
    names, words, is_image, size = kinds[patterns[0]]
    others = [
        pattern
        for pattern, (own_names, own_words, holds_image, own_size) in kinds.items()
        if (own_words != words or holds_image != is_image or size > _SIZE_RATIO * own_size)
        and 2 * np.isin(own_names, names).sum() > len(own_names)
    ]
    if others:
        error = MixedKeysError(
            f"Cannot read {path}: it holds several kinds of key. Pass keys={[patterns[0], *others]} for one "
            "output of each kind, or keys='*' to read every value as a sample."
        )
        error.images = patterns[0] if is_image else None
        raise error


def _matches(keys: Names, pattern: str, must_match: bool = False) -> tuple[Ints, HostArray]:
    """The keys that match, and what the `*` stands for in each."""
    prefix, _, suffix = os.fsencode(pattern).partition(b"*")
    rows = _matching_rows(keys, prefix, suffix)
    if must_match and not len(rows):
        some = ", ".join(repr(keys[row]) for row in spread(len(keys), 5).tolist())
        raise FormatError(f"none of its keys matches {pattern!r}", f"It has keys such as: {some or 'none'}.")
    starts = keys.starts[rows] + len(prefix)
    sizes = keys.starts[rows + 1] - 1 - len(suffix) - starts
    names = np.zeros(len(rows), f"S{sizes.max(initial=1)}")
    copy_ranges(
        keys.text.ctypes.data + starts, sizes, names.ctypes.data + names.itemsize * np.arange(len(rows))
    )
    return rows, names


def _matching_rows(keys: Names, prefix: bytes, suffix: bytes) -> Ints:
    rows = np.flatnonzero(np.diff(keys.starts) > len(prefix) + len(suffix))
    for at, byte in enumerate(prefix):
        rows = rows[keys.text[keys.starts[rows] + at] == byte]
    for at, byte in enumerate(reversed(suffix)):
        rows = rows[keys.text[keys.starts[rows + 1] - 2 - at] == byte]
    return rows
