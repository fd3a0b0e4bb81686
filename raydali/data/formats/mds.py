"""Mosaic's MDS, with a field for each column, decoded by the column's encoding."""

import contextlib
import math
import struct
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from PIL import Image

from raydali.batch import Batch, HostArray, Ints
from raydali.data.dataset import Dataset
from raydali.data.fields import BYTES, INTEGER, TEXT, Field
from raydali.data.formats.json_members import JsonValue, json_values
from raydali.data.formats.outputs import Outputs, Paths, listed, probe
from raydali.data.samples import Query
from raydali.errors import ArgumentError, BadRowsError
from raydali.graph.arguments import conform
from raydali.sources.records.mds import Column, MdsSource
from raydali.sources.source import Allocate, Unread, filled
from raydali.sources.storage.ragged import host_bytes

_DTYPES = {
    bits + code: np.dtype(f"<{kind}{bits // 8}")
    for bits in (8, 16, 32, 64)
    for code, kind in enumerate("uif")
    if (bits, kind) != (8, "f")
}
"""By the byte that stands for each in an array's header."""
_NUMBERS = {"int": INTEGER.dtype} | {dtype.name: dtype for dtype in _DTYPES.values()}
_AS_STORED = dict.fromkeys(("bytes", "jpeg", "png"), BYTES) | dict.fromkeys(
    ("str", "str_decimal", "json"), TEXT
)
_DIGITS = {"str_int": INTEGER.dtype, "str_float": np.dtype(np.float64)}
_PIXELS: dict[str, tuple[np.dtype[Any], int]] = {
    **{mode: (np.dtype(np.uint8), len(mode)) for mode in ("L", "P", "LA", "RGB", "RGBA")},
    "I;16": (np.dtype("<u2"), 1),
    "I": (np.dtype("<i4"), 1),
    "F": (np.dtype("<f4"), 1),
}
"""The type and channels of those of Pillow's modes whose raw bytes are an array."""
_CONVERTED = {"1": "L", "CMYK": "RGB", "YCbCr": "RGB", "HSV": "RGB", "RGBX": "RGB"}
_PIL_HEADER = struct.Struct("<III")

Decode = Callable[[Unread, Allocate], Batch | Unread]


def mds(path: Paths, *, json_types: Mapping[str, type] | None = None) -> Dataset:
    """A field for each column, and `"column.key"` for each key of a JSON column. Nothing is unpickled.

    `jpeg` and `png` columns are files for a decoder, `ndarray` keeps its shape, and `json` and `str_decimal`
    are text. `pil` is (H, W, C) pixels, in the mode that 64 samples share, or else RGB. Pickles and lists of
    images cannot be read, but the columns beside them can. Shards compressed with `zstd`, `gz`, `bz2`, `br`
    or `snappy` are unpacked into the cache. The index's hashes are not checked.

    Args:
        path: A folder with an `index.json`, that file, a glob, or a list of these.
        json_types: The type of keys that a few dozen samples do not show, as in `{"meta.score": float}`.
    """
    types = conform("json_types", json_types or {}, Mapping)
    return Dataset(_Columns(MdsSource(listed("path", path)), types))


class _Columns(Outputs[MdsSource]):
    def __init__(self, source: MdsSource, types: Mapping[str, type]) -> None:
        self._numbers = {column.name: number for number, column in enumerate(source.columns)}
        self._decoders: dict[str, Decode] = {}
        self._values: dict[str, JsonValue] = {}
        fields: dict[str, Field] = {}
        probed = probe(source) if any(map(_needs_probing, source.columns)) else ()
        for number, column in enumerate(source.columns):
            samples = probed[number].samples() if _needs_probing(column) else []
            try:
                fields[column.name], self._decoders[column.name] = _decoding(column, samples)
            except ValueError as error:
                problem = f"Cannot read the column {column.name!r} of {source.describe(0)}: {error}."
                fields[column.name] = replace(BYTES, problem=problem)
            if column.encoding == "json":
                for name, value in json_values(
                    column.name, probed[number], types, source.describe(0)
                ).items():
                    if self._numbers.setdefault(name, number) == number:  # A column keeps its name.
                        fields[name], self._values[name] = value.field, value
        for name in types.keys() - self._values.keys():
            raise ArgumentError(f"`json_types` has {name!r}, which lies in no JSON column of {list(fields)}.")
        super().__init__(source, fields)

    def _outputs(self, query: Query) -> Mapping[str, Batch | Unread]:
        stored = self._source.locate(query.indices, query.allocate)
        return {
            name: self._values[name].batch(stored[self._numbers[name]])
            if name in self._values
            else self._decoders[name](stored[self._numbers[name]], query.allocate)
            for name in query.names
        }

    def column(self, name: str, indices: Ints) -> Any:
        if name not in self._values:
            return super().column(name, indices)
        value, number = self._values[name], self._numbers[name]
        return self._in_runs(
            name, indices, lambda it: value.column(self._source.locate(it, host_bytes)[number])
        )


def _needs_probing(column: Column) -> bool:
    return column.encoding in ("json", "pil") or (column.encoding.startswith("ndarray") and not column.size)


def _decoding(column: Column, probed: Sequence[HostArray]) -> tuple[Field, Decode]:
    """Raises ValueError, with the reason and the fix, if the column can be no field."""
    name, encoding = column.name, column.encoding
    if encoding in _AS_STORED:
        return _AS_STORED[encoding], _as_stored
    if encoding in _NUMBERS:
        return _fixed(column, _NUMBERS[encoding], ())
    if encoding in _DIGITS:
        return Field(_DIGITS[encoding], 0), partial(_each, name, partial(_number, _DIGITS[encoding]))
    if encoding == "pil":
        modes = set(_parsed(lambda value: _pil_header(value)[0], probed))
        modes = {_CONVERTED.get(mode, mode) for mode in modes}
        mode = modes.pop() if len(modes) == 1 else "RGB"
        return Field(_PIXELS[mode][0], 3, layout="HWC"), partial(_each, name, partial(_pixels, mode))
    if encoding.partition(":")[0] == "ndarray":
        _, named, axes, *_ = *encoding.split(":"), "", ""
        if named and named not in _NUMBERS:
            raise ValueError(f"its arrays have the unknown type {named!r}")
        dtype, shape = _NUMBERS.get(named), tuple(map(int, axes.split(","))) if axes else None
        if dtype is not None and shape is not None:
            return _fixed(column, dtype, shape)
        arrays = _parsed(partial(_array, dtype, shape, None), probed)
        field = Field(*Counter((array.dtype, array.ndim) for array in arrays).most_common(1)[0][0])
        return field, partial(_each, name, partial(_array, dtype, shape, field))
    if encoding == "pkl":
        raise ValueError("it is pickled, and unpickling can run any code. Write it with another encoding")
    raise ValueError(f"{encoding!r} is not one array a sample. Write each of its values as a column")


def _parsed(parse: Callable[[HostArray], Any], probed: Sequence[HostArray]) -> list[Any]:
    found = []
    for value in probed:
        with contextlib.suppress(ValueError):  # It is a bad sample, once it is read.
            found.append(parse(value))
    return found or [parse(probed[0])]


def _as_stored(stored: Unread, allocate: Allocate) -> Unread:
    return stored


def _fixed(column: Column, dtype: np.dtype[Any], shape: tuple[int, ...]) -> tuple[Field, Decode]:
    if min(shape, default=1) < 1 or column.size != math.prod(shape) * dtype.itemsize:
        raise ValueError(f"the index gives {column.size} bytes for {column.encoding!r}. Write it again")
    return Field(dtype, len(shape)), partial(_viewed, dtype, shape)


def _viewed(dtype: np.dtype[Any], shape: tuple[int, ...], stored: Unread, allocate: Allocate) -> Unread:
    return Unread(np.tile(np.array(shape, np.int64), (len(stored.shapes), 1)), dtype, stored.fill)


def _each(name: str, parse: Callable[[HostArray], HostArray], stored: Unread, allocate: Allocate) -> Batch:
    """Decodes values that have a header each."""
    arrays, reasons = [], {}
    for row, value in enumerate(filled(stored, host_bytes).samples()):
        try:
            arrays.append(parse(value))
        except ValueError as error:
            reasons[row] = f"its {name!r} cannot be decoded: {error}"
    if reasons:
        raise BadRowsError(reasons)
    data = allocate(sum(array.nbytes for array in arrays)).view(arrays[0].dtype)
    np.concatenate([array.ravel() for array in arrays], out=data)
    return Batch(data, np.array([array.shape for array in arrays], np.int64))


def _number(dtype: np.dtype[Any], digits: HostArray) -> HostArray:
    try:
        return np.array((float if dtype.kind == "f" else int)(digits.tobytes()), dtype)
    except OverflowError:
        raise ValueError("it does not fit in 64 bits") from None


def _array(
    dtype: np.dtype[Any] | None, shape: Sequence[int] | None, field: Field | None, value: HostArray
) -> HostArray:
    """What the encoding leaves open comes first: a byte for the type, then the rank and the shape."""
    if len(value) < (dtype is None) + (shape is None):
        raise ValueError("it has no header")
    if dtype is None:
        if (code := int(value[0])) not in _DTYPES:
            raise ValueError(f"{code} stands for no type")
        dtype, value = _DTYPES[code], value[1:]
    if shape is None:
        rank, width = int(value[0]) >> 2, 1 << (int(value[0]) & 3)
        shape, value = np.frombuffer(value[1:], f"<u{width}", rank).tolist(), value[1 + rank * width :]
    if math.prod(shape) * dtype.itemsize != len(value):
        raise ValueError(f"{len(value):,} bytes are no {dtype} array of shape {tuple(shape)}")
    if field is not None and (dtype, len(shape)) != (field.dtype, field.rank):
        raise ValueError(f"it is {len(shape)}-D {dtype}, and the others are {field.rank}-D {field.dtype}")
    return np.frombuffer(value, dtype).reshape(shape)


def _pil_header(value: HostArray) -> tuple[str, int, int, HostArray]:
    """The mode, width, height and raw bytes."""
    if len(value) < _PIL_HEADER.size:
        raise ValueError("it has no header")
    width, height, length = _PIL_HEADER.unpack_from(value.data)
    mode = value[_PIL_HEADER.size :][:length].tobytes().decode(errors="replace")
    if mode not in _PIXELS and mode not in _CONVERTED:
        raise ValueError(f"its mode {mode!r:.20} is not one of {', '.join(_PIXELS | _CONVERTED)}")
    return mode, width, height, value[_PIL_HEADER.size + length :]


def _pixels(wanted: str, value: HostArray) -> HostArray:
    """As in `fn.decoders.image`, grey and other images become RGB in a column of colour images."""
    mode, width, height, raw = _pil_header(value)
    if mode != wanted:
        # The encoding drops a palette, so its indices have no colours.
        is_colourable = wanted == "RGB" and mode in ("L", "LA", "RGBA", *_CONVERTED)
        if not is_colourable and _CONVERTED.get(mode) != wanted:
            raise ValueError(f"its mode is {mode}, and the column's is {wanted}")
        if not 0 < width * height <= 8 * len(raw):  # Pillow would allocate first.
            raise ValueError(f"{len(raw):,} bytes are no image of {width} x {height}")
        image = Image.frombytes(mode, (width, height), raw.tobytes())
        raw = np.frombuffer(image.convert(wanted).tobytes(), np.uint8)
    dtype, channels = _PIXELS[wanted]
    return _array(dtype, (height, width, channels), None, raw)
