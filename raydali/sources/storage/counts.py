"""How many samples each shard holds, as the files say that writers leave beside their shards."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from raydali.errors import DatasetError
from raydali.order.digests import digest_of
from raydali.printable import log
from raydali.sources.storage.catalog import Entry
from raydali.sources.storage.indexes import Index, cached
from raydali.sources.storage.locations import Location
from raydali.sources.storage.remote import overlapped
from raydali.sources.storage.whole import read_guessed

_NUMBERED = re.compile(r"-([^-.]+)(?:\.\w+)?-([0-9]+)-of-([0-9]+)(?:\.arrow)?$")
_STATS = "*_stats.json"
_THREADS = 16


class Count(NamedTuple):
    """A shard's samples.

    Attributes:
        samples: Their number.
        origin: The file that says so, unless they were counted here.
        is_claim: Whether a writer left it, so that the shard may have changed since.
    """

    samples: int
    origin: str | None = None
    is_claim: bool = False

    def require(self, path: str, found: int) -> None:
        if found != self.samples:
            raise DatasetError(
                f"Cannot read {path}: it holds {found:,} samples, but {self.origin} says {self.samples:,}. "
                "Mend that, or count the data with `raydali index`."
            )


def _of_timm(document: Any, names: Sequence[str]) -> Iterator[tuple[str, Any]]:
    for split in document["splits"].values():
        yield from zip(split["filenames"], split["shard_lengths"], strict=True)


def _of_open_clip(document: Any, names: Sequence[str]) -> Iterator[tuple[str, Any]]:
    yield from document.items()


def _of_wids(document: Any, names: Sequence[str]) -> Iterator[tuple[str, Any]]:
    return ((shard["url"], shard["nsamples"]) for shard in document["shardlist"])


def _of_dataset_info(document: Any, names: Sequence[str]) -> Iterator[tuple[str, Any]]:
    """TensorFlow's and Hugging Face's. The latter's `save_to_disk` shards anew, and names no split."""
    splits = document["splits"]
    splits = splits.values() if isinstance(splits, dict) else splits
    lengths = {it["name"]: it.get("shardLengths") or it.get("shard_lengths") or () for it in splits}
    for name in names:
        if (found := _NUMBERED.search(name)) and len(own := lengths.get(found[1], ())) == int(found[3]):
            yield name, own[int(found[2])]


_LISTS: dict[str, Callable[[Any, Sequence[str]], Iterator[tuple[str, Any]]]] = {
    "_info.json": _of_timm,
    "info.json": _of_timm,
    "sizes.json": _of_open_clip,
    "index.json": _of_wids,
    "dataset_info.json": _of_dataset_info,
}
_OTHER_CONTENT = ValueError, LookupError, TypeError, AttributeError
"""These names are common ones, so a file of another form is someone else's, and no fault."""


def stated_counts(locations: Sequence[Location], entries: Sequence[Entry | None]) -> list[Count | None]:
    """Those that an index or a writer states. Reading checks them, so one of 0 is never taken on trust."""
    folders: dict[str, list[Location]] = {}
    for location, entry in zip(locations, entries, strict=True):
        if entry is None:
            folders.setdefault(os.path.dirname(location.path), []).append(location)
    written = {
        path: count for found in overlapped(_in_folder, folders.values()) for path, count in found.items()
    }
    return [
        written.get(location.path) if entry is None else _of_entry(entry)
        for location, entry in zip(locations, entries, strict=True)
    ]


def _of_entry(entry: Entry) -> Count | None:
    return None if entry.blocks is None else Count(sum(entry.blocks), entry.folder)


def warn_of_counting(uncounted: Sequence[Location]) -> None:
    if any(location.remote for location in uncounted):
        log.warning(
            "Nothing says how many samples %s and %d other shards hold, so every node reads through them to "
            "count. Run `raydali index` on the data once.",
            uncounted[0].path,
            len(uncounted) - 1,
        )


def check_claims(
    locations: Sequence[Location], claims: Mapping[int, Count], count: Callable[[int], int]
) -> None:
    """Compares what writers say of the shards of these numbers with `count(number)`."""
    if remote := [file for file in claims if locations[file].remote]:
        log.warning(
            "Samples are matched by their numbers here, so every node checks the counts of %s and %d other "
            "shards. Unless they are MDS, that reads through them: run `raydali index` on the data once.",
            locations[remote[0]].path,
            len(remote) - 1,
        )
    overlapped(lambda file: claims[file].require(locations[file].path, count(file)), claims, _THREADS)


def completed(counts: Sequence[Count | None], count: Callable[[int], int]) -> list[Count]:
    """`count(number)` stands in for those that are not stated."""
    unknown = [number for number, found in enumerate(counts) if found is None]
    found = dict(zip(unknown, overlapped(count, unknown, _THREADS), strict=True))
    return [stated or Count(found[number]) for number, stated in enumerate(counts)]


def _in_folder(locations: Sequence[Location]) -> dict[str, Count]:
    folder, names = os.path.dirname(locations[0].path), [os.path.basename(it.path) for it in locations]

    def listed(file: str) -> dict[str, int]:
        text = read_guessed(f"{folder}/{file}", locations[0].path)
        try:
            return {name: int(count) for name, count in _LISTS[file](json.loads(text or "{}"), names)}
        except _OTHER_CONTENT:
            return {}

    counts: dict[str, Count] = {}
    for file, found in zip(_LISTS, overlapped(listed, _LISTS), strict=True):
        origin = f"{folder}/{file}"
        counts = {
            f"{folder}/{n}": Count(found[n], origin, True) for n in names if found.get(n, 0) > 0
        } | counts
    if (rest := [it for it in locations if it.path not in counts]) and _successes(rest[0]) is not None:

        def build() -> Index:
            return {"counts": np.array([count or 0 for count in overlapped(_successes, rest)], np.int64)}

        key, origin = _key_of_stats(rest), f"{folder}/{_STATS}"
        stats = (build() if key is None else cached(f"stats:{key}", build))["counts"].tolist()
        counts |= {
            it.path: Count(count, origin, True) for it, count in zip(rest, stats, strict=True) if count > 0
        }
    return counts


def _stats_path(location: Location) -> str:
    folder, name = os.path.split(location.path)
    return f"{folder}/{_STATS.replace('*', name.partition('.')[0])}"


def _key_of_stats(locations: Sequence[Location]) -> str | None:
    """Changes when any of these shards or their files of counts does. None where no listing tells."""
    if (remote := locations[0].remote) is None:
        return None
    listed = remote.listed_among(map(_stats_path, locations))
    versions = sorted(f"{it.url}:{it.digest or it.version}" for it in listed.values())
    return digest_of(map(os.fsencode, [*(it.identity for it in locations), *versions])) if listed else None


def _successes(location: Location) -> int | None:
    """img2dataset writes a file for each shard, whose "count" includes the downloads that failed."""
    text = read_guessed(_stats_path(location), location.path)
    try:
        return int(json.loads(text or "{}")["successes"])
    except _OTHER_CONTENT:
        return None
