"""Any Python object that has a length and can be indexed."""

from __future__ import annotations

import copy
import hashlib
import os
import threading
import traceback
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from raydali.batch import Batch, HostArray, Ints
from raydali.errors import BadRowsError, DatasetError
from raydali.sources.files.whole import WholeFiles
from raydali.sources.source import Allocate, Source
from raydali.sources.storage import posix
from raydali.sources.storage.names import Names
from raydali.sources.storage.patience import DiskError, briefly
from raydali.sources.storage.ragged import host_bytes

_PROBED_ITEMS, _DIGESTED_ITEMS, _DIGESTED_BYTES = 8, 1024, 4096
_NUMBER_KINDS = "buif"


class DatasetSource(Source):
    """The chosen fields of each item. The first sound item settles each one's dtype and rank."""

    def __init__(self, dataset: Any, fields: Sequence[str | int] | None) -> None:
        self._dataset = _keeping_images_encoded(dataset, fields)
        self._fields, self._length = fields, len(dataset)
        self._lock = threading.Lock()  # Datasets are written for one thread, and often share a file handle.
        self.class_names = _class_names(dataset, fields)
        self._kinds = self._probe() if self._length else []

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_lock": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def __len__(self) -> int:
        return self._length

    def read(self, indices: Ints, allocate: Allocate) -> tuple[Batch, ...]:
        return self.batches_of(self.items(indices.tolist()), allocate)

    def items(
        self, indices: list[int], seed_row: Callable[[int], None] | None = None, replaces: bool = False
    ) -> list[Any]:
        """Each item, or the failure to get it. With `replaces`, any error in the dataset's code is one."""
        with self._lock:
            if seed_row is None and callable(getattr(type(self._dataset), "__getitems__", None)):
                try:
                    items = self._dataset.__getitems__(indices)
                except Exception:  # Asking one by one tells whose fault it is.
                    items = None
                if isinstance(items, list) and len(items) == len(indices):  # Some return a collated batch.
                    return items
            items = []
            for row, index in enumerate(indices):
                if seed_row is not None:
                    seed_row(row)
                items.append(self._item(index, replaces))
            return items

    def batches_of(self, items: list[Any], allocate: Allocate) -> tuple[Batch, ...]:
        rows, bad = [], {}
        for row, item in enumerate(items):
            try:
                if isinstance(item, _Failure):
                    raise item
                rows.append(
                    [_fit(_array(v), *kind) for v, kind in zip(self._pick(item), self._kinds, strict=True)]
                )
            except _Failure as failure:
                bad[row] = str(failure)
        if bad:
            raise BadRowsError(bad)
        outputs = []
        for samples, (_, dtype, _, layout) in zip(zip(*rows, strict=True), self._kinds, strict=True):
            data = allocate(sum(sample.size for sample in samples) * dtype.itemsize).view(dtype)
            np.concatenate([sample.ravel() for sample in samples], out=data)
            outputs.append(Batch(data, np.array([sample.shape for sample in samples], np.int64), layout))
        return tuple(outputs)

    def describe(self, index: int) -> str:
        return f"item {index} of the {type(self._dataset).__name__}"

    def fingerprint(self) -> str:
        return "dataset"  # Its items have no names, so only its length is compared.

    def contents(self) -> str:
        """Covers the class names, torchvision's `targets`, and items from all over a plain collection."""
        digest = digest_of([self.class_names, getattr(self._dataset, "targets", None)])
        if is_plain(self._dataset):
            indices = np.linspace(0, self._length - 1, min(self._length, _DIGESTED_ITEMS)).astype(np.int64)
            for index in indices.tolist():
                with suppress(_Failure):
                    for value in self._pick(self._item(index)):
                        digest.update(_stable_bytes(value)[:_DIGESTED_BYTES])
        return digest.hexdigest()

    def _probe(self) -> list[tuple[str, np.dtype[Any], int, str]]:
        failures = []
        for index in range(min(self._length, _PROBED_ITEMS)):
            try:
                if isinstance(item := self._item(index), _Failure):
                    raise item
                values = self._pick(item)
                names = ["it"] if self._fields is None else [f"its field {field!r}" for field in self._fields]
                layouts = ["HWC" if isinstance(value, Image.Image) else "" for value in values]
                described = zip(names, map(_array, values), layouts, strict=True)
                return [(name, array.dtype, array.ndim, layout) for name, array, layout in described]
            except _Failure as failure:
                failures.append(failure)
        raise DatasetError(f"Cannot read {self.describe(0)}: {failures[0]}.") from failures[0].__cause__

    def _item(self, index: int, replaces: bool = False) -> Any:
        def get() -> Any:
            try:
                return self._dataset[index]
            except StopIteration as error:  # It would pass for the end of the epoch.
                raise DatasetError(f"Getting {self.describe(index)} raised StopIteration.") from error
            except Exception as error:
                is_replaced = replaces and not (_may_pass(error) or isinstance(error, MemoryError))
                if is_replaced or _is_samples_fault(error):
                    failure = _Failure(f"getting it raised {type(error).__name__}: {error}")
                    failure.__cause__ = error
                    return failure
                if not _may_pass(error):
                    raise
                raise DiskError.of(self.describe(index), error) from error

        return briefly(get)

    def _pick(self, item: Any) -> list[Any]:
        if item is None:
            raise _Failure("it is None, as a filtered item is; filter the dataset before indexing it")
        if self._fields is None:
            if isinstance(item, tuple) or (isinstance(item, Mapping) and not _is_file(item)):
                raise _Failure(f"it has several fields, so pass `fields`, from {_choices(item)}")
            return [item]
        values = []
        for field in self._fields:
            try:
                is_attribute = isinstance(field, str) and (
                    isinstance(item, tuple) or not hasattr(item, "__getitem__")
                )
                values.append(getattr(item, str(field)) if is_attribute else item[field])
            except (LookupError, TypeError, AttributeError):
                raise _Failure(f"it has no field {field!r}, but {_choices(item)}") from None
        return values


def is_plain(dataset: Any) -> bool:
    """Whether indexing it runs none of the user's code."""
    is_table = hasattr(dataset, "cast_column") and dataset.format["type"] != "custom"
    return is_table or type(dataset) in (list, tuple, range, np.ndarray, np.memmap)


def digest_of(values: Sequence[Any]) -> hashlib.blake2b:
    """A digest of the numbers, bytes and text among a dataset's attributes, which survives moving it."""
    return hashlib.blake2b(b"".join(map(_stable_bytes, values)), digest_size=16)


class _Failure(Exception):
    """What is wrong with one item."""


def _is_samples_fault(error: Exception) -> bool:
    """Whether the item's file is missing, or its image cannot be decoded."""
    if isinstance(error, FileNotFoundError | UnidentifiedImageError | Image.DecompressionBombError):
        return True
    if _may_pass(error):
        return getattr(error, "errno", None) in posix.SAMPLE_FAULTS
    # Pillow reports cut and broken files with these plain types, so only where they arose tells them apart.
    *_, (frame, _) = traceback.walk_tb(error.__traceback__)
    return isinstance(error, OSError | SyntaxError) and frame.f_globals.get("__package__") == "PIL"


def _may_pass(error: Exception) -> bool:
    has_code = isinstance(error, OSError) and error.errno is not None
    return has_code or isinstance(error, ConnectionError | TimeoutError)


def _choices(item: Any) -> str:
    if isinstance(item, Mapping):
        return f"the keys {list(item)}"
    if isinstance(item, tuple | list):
        return f"the positions 0 to {len(item) - 1}"
    return f"is one {type(item).__name__}, which is read whole when `fields` is left out"


def _is_file(value: Mapping[Any, Any]) -> bool:
    return value.keys() == {"bytes", "path"}


def _stable_bytes(value: Any) -> bytes:
    """The bytes of numbers, of bytes and of text. A path may move with the data, so only its name counts."""
    if isinstance(value, str | os.PathLike):
        return os.fsencode(os.path.basename(value))
    if isinstance(value, bytes):
        return value
    if isinstance(value, list | tuple) and value and isinstance(value[0], str):
        return b"\0".join(map(_stable_bytes, value))
    if isinstance(value, int | float | list | tuple) or hasattr(value, "__array__"):
        with suppress(_Failure):
            return _array(value).tobytes()
    return b""


def _file_bytes(path: Any) -> HostArray:
    """Read as any other file is, so that an I/O error is retried and never blamed on the sample."""
    files, names = WholeFiles(os.getcwd()), Names.of([os.fsencode(path)])
    try:
        data: HostArray = files.read(names, np.zeros(1, np.int64), host_bytes, files.any_remote(names)).data
    except BadRowsError as error:
        raise _Failure(f"its file {os.fsdecode(path)} cannot be read: {error.reasons[0]}") from None
    return data


def _array(value: Any) -> HostArray:
    try:
        if isinstance(value, Mapping) and _is_file(value):
            if value["bytes"] is None:
                return _file_bytes(value["path"])
            value = value["bytes"]
        if isinstance(value, str | os.PathLike):
            value = os.fsencode(value)
        if isinstance(value, bytes | bytearray | memoryview):
            return np.frombuffer(value, np.uint8)
        if isinstance(value, Image.Image):
            is_plain = value.mode in ("L", "LA", "RGB", "RGBA", "I", "I;16", "F")
            return np.atleast_3d(
                np.asarray(value if is_plain else value.convert("L" if value.mode == "1" else "RGB"))
            )
        array = np.asarray(value)
    except DatasetError:
        raise
    except (OSError, TypeError, ValueError, RuntimeError) as error:
        raise _Failure(f"a {type(value).__name__} in it cannot be read as an array: {error}") from error
    if array.dtype.kind not in _NUMBER_KINDS:
        raise _Failure(f"it holds {value!r:.60}, where numbers, bytes, a string or an image are due")
    is_python = isinstance(value, list | tuple) or type(value) is float
    dtype = np.float32 if is_python and array.dtype == np.float64 else array.dtype.newbyteorder("=")
    return array.astype(dtype, copy=False)


def _fit(array: HostArray, name: str, dtype: np.dtype[Any], rank: int, layout: str) -> HostArray:
    if array.dtype == dtype and array.ndim == rank:
        return array
    if not array.size and array.ndim <= rank and rank:  # An empty list has no dtype and no inner dimensions.
        return np.empty((0,) * rank, dtype)
    if array.ndim == rank and (dtype.kind == "f" or np.can_cast(array.dtype, dtype)):
        return array.astype(dtype)
    raise _Failure(f"{name} is {array.ndim}-D {array.dtype}, and the first item's is {rank}-D {dtype}")


def _features(dataset: Any, fields: Sequence[str | int] | None) -> dict[Any, Any]:
    """The descriptions of the chosen columns, if this is a Hugging Face dataset."""
    features = getattr(dataset, "features", None) if hasattr(dataset, "cast_column") else None
    return {name: features[name] for name in fields or () if name in features} if features else {}


def _keeping_images_encoded(dataset: Any, fields: Sequence[str | int] | None) -> Any:
    features = _features(dataset, fields)
    if not features or dataset.format["type"] == "custom":  # The user's transform expects what it gets today.
        return dataset
    if len(features) == len(set(fields or ())):
        dataset = dataset.select_columns(list(features))  # The other columns would be decoded for nothing.
    for name, feature in features.items():
        if type(feature).__name__ == "Image" and feature.decode:
            encoded = copy.copy(feature)
            encoded.decode = False
            dataset = dataset.cast_column(name, encoded)
    return dataset.with_format("numpy") if dataset.format["type"] not in (None, "numpy") else dataset


def _class_names(dataset: Any, fields: Sequence[str | int] | None) -> list[str] | None:
    labels = [feature.names for feature in _features(dataset, fields).values() if hasattr(feature, "names")]
    names = labels[0] if labels else getattr(dataset, "classes", None)
    return list(map(str, names)) if isinstance(names, list | tuple) else None
