"""Takes features from TensorFlow's `Example` messages."""

from __future__ import annotations

import enum
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from raydali.batch import Batch, HostArray
from raydali.errors import ArgumentError
from raydali.graph.arguments import conform
from raydali.sources.records.fields import Records, path_of
from raydali.sources.records.protobuf import Messages
from raydali.sources.storage.ragged import gather
from raydali.sources.storage.row_faults import Faults

_FEATURES = _FEATURE_MAP = _KEY = _VALUES = 1
_MAP_VALUE = 2


class FeatureType(enum.IntEnum):
    """The values are DALI's."""

    INT64 = 0
    STRING = 1
    FLOAT32 = 2


_LIST_FIELDS = {FeatureType.STRING: 1, FeatureType.FLOAT32: 2, FeatureType.INT64: 3}
BULK_PATH = path_of([_FEATURES], [_FEATURE_MAP], [_MAP_VALUE], [_LIST_FIELDS[FeatureType.STRING]], [_VALUES])


@dataclass(frozen=True, eq=False)
class Feature:
    """A feature's type and shape. `FixedLenFeature` and `VarLenFeature` make these."""

    shape: tuple[int, ...]
    type: FeatureType
    default: HostArray | None
    is_fixed: bool

    @classmethod
    def checked(cls, shape: Sequence[int], dtype: int, default: Any, is_fixed: bool) -> Feature:
        dims = conform("shape", shape, Sequence[int])
        if not isinstance(dtype, int) or dtype not in list(FeatureType):
            raise ArgumentError(
                f"A feature's type must be tfrecord.int64, .float32 or .string, not {dtype!r}."
            )
        kind = FeatureType(dtype)
        if min(dims, default=1) < 1:
            raise ArgumentError(f"A feature's dimensions must be positive, but are {list(dims)}.")
        if kind is FeatureType.STRING and (not is_fixed or math.prod(dims) != 1):
            raise ArgumentError(
                "A batch holds one string a sample: use FixedLenFeature((), tfrecord.string)."
            )
        try:
            return cls(dims, kind, None if default is None else _flat(default, kind, dims), is_fixed)
        except (TypeError, ValueError):
            raise ArgumentError(
                f"The default {default!r} does not fit a {kind.name.lower()} feature of shape {list(dims)}."
            ) from None


def checked_features(features: Mapping[str, Feature]) -> dict[str, Feature]:
    for name, feature in conform("features", features, Mapping).items():
        if not isinstance(name, str) or not isinstance(feature, Feature):
            raise ArgumentError(
                f"`features` must map names to what raydali.tfrecord.FixedLenFeature or VarLenFeature "
                f"returns, but maps {name!r} to {feature!r}."
            )
    return dict(features)


def _flat(default: Any, kind: FeatureType, shape: tuple[int, ...]) -> HostArray:
    if kind is FeatureType.STRING:
        return np.frombuffer(default.encode() if isinstance(default, str) else default, np.uint8)
    return np.broadcast_to(np.asarray(default).astype(kind.name.lower(), casting="same_kind"), shape).ravel()


def features_of(examples: Messages) -> Messages:
    return examples.child(_FEATURES)[0]


def list_features(features: Messages) -> dict[str, FeatureType | None]:
    """Every feature that some row holds, with its type. Not for the hot path."""
    found: dict[str, FeatureType | None] = {}
    for place in range(features.child(_FEATURE_MAP)[1].max(initial=0)):
        entries = features.child(_FEATURE_MAP, place)[0]
        keys, values = entries.child(_KEY)[0], entries.child(_MAP_VALUE)[0]
        holds = {kind: values.child(number)[1] for kind, number in _LIST_FIELDS.items()}
        for row in np.flatnonzero((entries.sizes > 0) & ~features.broken):
            name = features.data[keys.starts[row] : keys.ends[row]].tobytes().decode(errors="replace")
            if found.get(name) is None:
                found[name] = next((kind for kind, counts in holds.items() if counts[row]), None)
    return found


def take(records: Records, features: Messages, name: str, feature: Feature, faults: Faults) -> Batch:
    """One feature of each record."""
    entry = features.entry(_FEATURE_MAP, name)
    values, lists = entry.child(_LIST_FIELDS[feature.type])
    if not lists.all():
        is_other = (lists == 0) & (entry.sizes > 2)  # Two bytes are an empty list, which may have any type.
        faults.add(is_other, f"its feature {name!r} is not {feature.type.name.lower()}")
    if feature.type is FeatureType.STRING:
        strings, counts = values.child(_VALUES, 0)
        batch, shape = records.bytes_of(strings), None
    else:
        batch, shape = values.numbers(_VALUES, feature.type.name.lower()), feature.shape
        counts = batch.shapes[:, 0]
    size = math.prod(feature.shape)
    if not feature.is_fixed:
        faults.add(counts % size > 0, f"the length of its feature {name!r} is not a multiple of {size}")
        inner = np.tile(np.array(feature.shape, np.int64), (len(batch), 1))
        return Batch(batch.data, np.column_stack([counts // size, inner]))
    if (is_irregular := counts != size).any():
        absent = counts == 0
        faults.add(is_irregular & ~absent, f"its feature {name!r} does not hold exactly {size} value(s)")
        if feature.default is None:
            faults.add(absent, f"it has no feature {name!r}")
        else:
            batch = _with_default(batch, absent, feature.default)
    return batch if shape is None else Batch(batch.data, np.full((len(batch), len(shape)), shape, np.int64))


def _with_default(batch: Batch, absent: HostArray, default: HostArray) -> Batch:
    width = batch.dtype.itemsize
    addresses = np.where(absent, default.ctypes.data, batch.data.ctypes.data + batch.offsets[:-1] * width)
    counts = np.where(absent, len(default), batch.shapes[:, 0])
    return Batch(gather(addresses, counts * width).data.view(batch.dtype), counts[:, None])
