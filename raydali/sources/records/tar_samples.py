"""Sorts a tar archive's members into samples."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from raydali.sources.records import tar
from raydali.sources.storage.faults import FormatError
from raydali.sources.storage.indexes import Index
from raydali.sources.storage.names import Names

LISTED_EXTENSIONS = 20
_NO_SAMPLE = re.compile(
    rb"(^|/)(readme|licen[cs]e|notice|changelog|manifest|meta(data)?|(dataset_)?infos?|index|stats|classes)$"
    rb"|(^|/)(\.[^./][^/]*|__MACOSX)/",
    re.I,
)
_MEDIA = re.compile(
    rb"(^|\.)(jpe?g|jfif|png|webp|bmp|tiff?|gif|avif|jp2|p[bgp]m|flac|ogg|wav|mp3|opus|m4a)$", re.I
)
_Parts: TypeAlias = dict[bytes, tar.Member]
"""A sample's members, by extension."""
_Entry: TypeAlias = tuple[int, bytes, tar.Member]
"""A member's place in the archive, its extension, and the member."""


@dataclass(frozen=True)
class Components:
    """Which members of a sample are read.

    Attributes:
        extensions: For each output, the extensions that it takes.
        case_sensitive: Whether they tell capitals apart.
        when_missing: "empty", "skip" or "error", or None for an error only about outputs that are used.
        dotted_names: Whether `a.1.jpg` beside `a.jpg` is another sample, or None to tell from the archive.
    """

    extensions: tuple[tuple[str, ...], ...]
    case_sensitive: bool = True
    when_missing: str | None = None
    dotted_names: bool | None = None


def extensions_in(ext: Iterable[str]) -> tuple[tuple[str, ...], ...]:
    """For each output, the extensions that a user's "jpg;png" names."""
    return tuple(tuple(choice.strip().removeprefix(".") for choice in choices.split(";")) for choices in ext)


def missing_member(key: str, extensions: Iterable[str]) -> FormatError:
    reason = f"the sample {key} has no {';'.join(extensions)!r} member"
    return FormatError(reason, 'Add it, or pass missing_component_behavior="skip" or "empty".')


def index_samples(members: Iterable[tar.Member], components: Components) -> Index:
    """Gathers each sample's members wherever they lie, since `tar cf` stores files in no useful order."""
    outputs: dict[bytes, list[int]] = {}
    for number, extensions in enumerate(components.extensions):
        for spelled in map(os.fsencode, extensions):
            outputs.setdefault(spelled if components.case_sensitive else spelled.lower(), []).append(number)
    keys, table, strays, found = [], [], [], set[bytes]()
    for key, parts in _samples(_by_stem(members, components.case_sensitive), outputs, components):
        found.update(parts)
        ranges = _ranges(parts, outputs, len(components.extensions))
        if (0, 0) in ranges and components.when_missing == "error":
            raise missing_member(tar.shown(key), components.extensions[ranges.index((0, 0))])
        if (0, 0) not in ranges or components.when_missing != "skip":
            keys.append(key)
            table.append(ranges)
            strays.append((0, 0) in ranges and _is_stray(key, parts, outputs))
    names = Names.of(keys)
    columns = np.array(table, np.int64).reshape(len(keys), len(components.extensions), 2)
    return {
        "text": names.text,
        "text_starts": names.starts,
        "starts": columns[..., 0],
        "sizes": columns[..., 1],
        "strays": np.array(strays, np.bool_),
        "extensions": np.array(
            sorted(e.decode(errors="replace") for e in found)[:LISTED_EXTENSIONS], np.str_
        ),
    }


def name_parts(path: bytes) -> tuple[bytes, bytes]:
    """A member's path up to its name's first dot, and its extension. A hidden file has none."""
    folder, slash, name = path.removeprefix(b"./").rpartition(b"/")
    stem, _, extension = name.partition(b".")
    return folder + slash + stem, extension if stem else b""


def _is_stray(key: bytes, parts: _Parts, outputs: dict[bytes, list[int]]) -> bool:
    """Whether members that make no whole sample are other files, such as `README.md` or `metadata.json`.

    `7.png` or `7.TXT` is a sample that `ext` overlooks, and must not vanish.
    """
    wanted = {extension.lower() for extension in outputs}
    return bool(_NO_SAMPLE.search(key)) or not any(e.lower() in wanted or _MEDIA.search(e) for e in parts)


def _by_stem(members: Iterable[tar.Member], case_sensitive: bool) -> list[tuple[bytes, _Parts]]:
    """The members that share a name up to its first dot, in the order in which each group begins."""
    stems: dict[bytes, list[_Entry]] = {}
    seen, places = set(), itertools.count()
    for member in members:
        stem, extension = name_parts(member.name)
        # A file that was given to tar twice is stored as a link to itself.
        if extension and member not in seen:
            seen.add(member)
            entry = next(places), extension if case_sensitive else extension.lower(), member
            stems.setdefault(stem, []).append(entry)
    groups = [(group, stem) for stem, entries in stems.items() for group in _occurrences(entries)]
    groups.sort(key=lambda pair: pair[0][0][0])
    return [(stem, {extension: member for _, extension, member in group}) for group, stem in groups]


def _occurrences(entries: list[_Entry]) -> list[list[_Entry]]:
    """Archives that were merged use a name for several samples."""
    extensions = [extension for _, extension, _ in entries]
    kinds = len(set(extensions))
    if kinds == len(entries):
        return [entries]
    rounds = [entries[at : at + kinds] for at in range(0, len(entries), kinds)]
    if all(len({extension for _, extension, _ in one}) == kinds for one in rounds):
        return rounds
    if len(set(Counter(extensions).values())) == 1:  # Such as all the images, and then all the labels.
        ordered, times = sorted(entries, key=lambda entry: entry[1]), len(entries) // kinds
        return [sorted(ordered[turn::times]) for turn in range(times)]
    # One of them lacks a member, and only their neighbours tell which.
    groups: list[list[_Entry]] = []
    for entry in entries:
        if not groups or entry[0] > groups[-1][-1][0] + 1 or any(entry[1] == had[1] for had in groups[-1]):
            groups.append([])
        groups[-1].append(entry)
    return groups


def _samples(
    stems: list[tuple[bytes, _Parts]], outputs: dict[bytes, list[int]], components: Components
) -> Iterator[tuple[bytes, _Parts]]:
    """Tells dots in a sample's name, as in `img.1.jpg`, from those in an extension, as in `a.seg.png`."""
    uses = Counter(extension for _, parts in stems for extension in parts)
    count = len(components.extensions)
    for stem, parts in stems:
        inner: dict[bytes, _Parts] = {}
        for whole, member in parts.items():
            if b"." in whole and whole not in outputs and (end := _ending(whole, outputs)):
                inner.setdefault(whole[: -len(end) - 1], {})[end] = member
        if not inner or not outputs.keys().isdisjoint(parts):
            yield stem, parts
            if components.dotted_names is None:
                for middle, own in inner.items():
                    end, member = next(iter(own.items()))
                    is_whole = count > 1 and (0, 0) not in _ranges(own, outputs, count)
                    is_usual = 2 * uses[middle + b"." + end] > len(stems)
                    if is_whole or not is_usual or (middle.isdigit() and len(stems) == 1):
                        raise FormatError(
                            f"{tar.shown(member.name)} may be a sample, or a part of {tar.shown(stem)}",
                            "Pass dotted_names=True if it is a sample of its own, and False if not.",
                        )
            if not components.dotted_names:
                continue
        yield from ((stem + b"." + middle, own) for middle, own in inner.items())


def _ending(extension: bytes, wanted: Iterable[bytes]) -> bytes:
    return max((end for end in wanted if extension.endswith(b"." + end)), key=len, default=b"")


def _ranges(
    parts: dict[bytes, tar.Member], outputs: dict[bytes, list[int]], count: int
) -> list[tuple[int, int]]:
    """For each output, the start and the size of the first member that it takes, or zeros."""
    ranges = [(0, 0)] * count
    for extension, member in reversed(parts.items()):
        for number in outputs.get(extension, ()):
            if member.start < 0:
                reason = f"the member {tar.shown(member.name)} is a link or a sparse file"
                raise FormatError(reason, "Write the archive with `tar --dereference`, without `--sparse`.")
            ranges[number] = member.start, member.size
    return ranges
