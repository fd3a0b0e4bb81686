"""NeMo's manifests: a JSON object for each utterance, which names its file and may hold its transcript."""

import gzip
import json
import math
import os
import re
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.errors import BadRowsError, DatasetError
from raydali.order.digests import digest_of
from raydali.sources.files.whole import FileSource
from raydali.sources.source import Allocate, Unread
from raydali.sources.storage.locations import Location, locate, look_up
from raydali.sources.storage.names import Names
from raydali.sources.storage.remote import is_remote, joined

_PATH_KEYS = ("audio_filepath", "audio_filename", "audio_file")
_TEXT_KEYS = ("text", "normalized_text")
# Objects may stand one a line, spread over lines, or in an array. Joined files bring their own marks.
_BETWEEN = re.compile(r"[\s,\[\]\ufeff]*")
_PROBED_FILES = 8


class _Entry(NamedTuple):
    name: str
    text: bytes
    offset: float
    duration: float


class ManifestSource(FileSource):
    """Each utterance's file, its offset and duration, a path, its transcript, and its number.

    A local file that holds several utterances is left unread, and the path says where the decoder finds it.

    Attributes:
        spans: Each one's offset and duration in seconds. A duration that is not stated is NaN.
    """

    def __init__(self, paths: Sequence[str], shortest: float, longest: float) -> None:
        manifests = locate(paths, _is_json, "manifests", "manifest_filepaths")
        parts = [_Part.of(manifest, shortest, longest) for manifest in manifests]
        super().__init__("/", Names.joined([part.paths for part in parts]))
        if not len(self):
            limits = " between `min_duration` and `max_duration`" if shortest or longest < math.inf else ""
            raise DatasetError(f"{manifests[0].path} lists no utterances{limits}.")
        self._texts = Names.joined([part.texts for part in parts])
        self.spans = np.concatenate([part.spans for part in parts])
        self._is_in_place = np.concatenate([part.is_in_place for part in parts])

    def read(self, indices: Ints, allocate: Allocate) -> tuple[Batch, ...]:
        in_place = self._is_in_place[indices]
        rows, sizes = np.flatnonzero(~in_place), np.zeros((len(indices), 1), np.int64)
        try:
            files = super().read(indices[rows], allocate)[0] if len(rows) else Batch(allocate(0), sizes[:0])
        except BadRowsError as error:
            raise BadRowsError({int(rows[row]): why for row, why in error.reasons.items()}) from None
        sizes[rows] = files.shapes
        texts = self._texts.batch(indices)
        return (
            Batch(files.data, sizes),
            Batch.from_dense(self.spans[indices]),
            Batch.from_text(map(self.unread_path, indices.tolist())),
            Batch(texts.data, texts.shapes, is_text=True),
            Batch.from_dense(indices[:, None].astype(np.int64)),
        )

    def unread_path(self, index: int) -> str:
        return self.names[index] if self._is_in_place[index] else ""

    def locate(self, indices: Ints, allocate: Allocate) -> Sequence[Batch | Unread]:
        return self.read(indices, allocate)

    def describe(self, index: int) -> str:
        offset = self.spans[index, 0]
        return super().describe(index) + (f" from {offset:g} s" if offset else "")

    def contents(self) -> str:
        return digest_of([self._texts.digest().encode(), self.spans.astype("<f8").tobytes()])


class _Part(NamedTuple):
    """One manifest's utterances."""

    paths: Names
    texts: Names
    spans: HostArray
    is_in_place: HostArray

    @classmethod
    def of(cls, manifest: Location, shortest: float, longest: float) -> "_Part":
        entries = [it for it in _entries(manifest) if not (it.duration < shortest or it.duration > longest)]
        names = [entry.name for entry in entries]
        root = _root_of(names, os.path.dirname(manifest.path))
        paths = [joined(root, os.path.expanduser(name)) for name in names]
        divided = {path for path, entry in zip(paths, entries, strict=True) if entry.offset}
        return cls(
            Names.of(map(os.fsencode, paths)),
            Names.of(entry.text for entry in entries),
            np.array([entry[2:] for entry in entries], np.float64).reshape(-1, 2),
            np.array([path in divided and not is_remote(path) for path in paths], np.bool_),
        )


def is_manifest(file: Location) -> bool:
    return _is_json(file.path) and re.search("|".join(_PATH_KEYS).encode(), file.head(1 << 16)) is not None


def _is_json(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith((".json", ".jsonl"))


def _root_of(names: Sequence[str], folder: str) -> str:
    """Paths count from the manifest's folder, as in NeMo, unless the files are only where DALI looks."""
    relative = [name for name in names if not (name.startswith(("/", "~")) or is_remote(name))]
    for root in () if is_remote(folder) else (folder, os.getcwd()):
        if any(look_up(os.path.join(root, name)) for name in relative[:_PROBED_FILES]):
            return root
    return folder


def _entries(manifest: Location) -> Iterator[_Entry]:
    text, decoder, at = _text_of(manifest), json.JSONDecoder(strict=False), 0
    while (between := _BETWEEN.match(text, at)) and (start := between.end()) < len(text):
        try:
            fields, at = decoder.raw_decode(text, start)
            yield _entry_of(fields)
        except (ValueError, OverflowError, RecursionError) as error:
            reason = f"it is not JSON ({error.msg})" if isinstance(error, json.JSONDecodeError) else error
            line = text.count("\n", 0, start) + 1
            raise DatasetError(f"Cannot read line {line} of {manifest.path}: {reason}. Mend it.") from None


def _text_of(manifest: Location) -> str:
    with manifest.open() as file:
        data = file.read()
    try:
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
        return data.decode(json.detect_encoding(data))
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise DatasetError(f"Cannot unpack {manifest.path}: {error}. Copy it again.") from None
    except UnicodeError as error:
        raise DatasetError(f"Cannot read {manifest.path}: {error}. Save it as UTF-8.") from None


def _entry_of(fields: Any) -> _Entry:
    if not isinstance(fields, dict):
        raise ValueError("it is not a JSON object")
    name = next((fields[key] for key in _PATH_KEYS if key in fields), None)
    if not isinstance(name, str) or not name or "\0" in name:
        raise ValueError(f"it has no path under `audio_filepath`, among the keys {', '.join(fields)}")
    text = next((fields[key] for key in _TEXT_KEYS if fields.get(key) is not None), "")
    if isinstance(text, list | dict) or "\0" in str(text):
        raise ValueError("its `text` is not plain text")
    offset, duration = _seconds(fields, "offset"), _seconds(fields, "duration")
    # Tools write 0 or -1 for a duration that they do not know.
    span = offset if offset > 0 else 0.0, duration if duration > 0 else math.nan
    return _Entry(name, str(text).encode(), *span)


def _seconds(fields: dict[str, Any], key: str) -> float:
    try:
        return float(fields.get(key) or 0)
    except (TypeError, ValueError):
        raise ValueError(f"its `{key}` is {fields[key]!r:.40}, and not a number of seconds") from None
