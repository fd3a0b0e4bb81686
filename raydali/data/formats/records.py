"""TFRecord, RecordIO and LMDB. Samples from all over the data settle the fields' types."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

import numpy as np

from raydali.batch import Batch
from raydali.data.dataset import Dataset, stored
from raydali.data.fields import BYTES, INTEGER, TEXT, Field
from raydali.data.formats.outputs import Outputs, Path, Paths, field_like, index_folder, listed, named, probe
from raydali.data.samples import Query
from raydali.data.views import Extended
from raydali.errors import ArgumentError, DatasetError
from raydali.graph.arguments import conform
from raydali.sources.records.caffe import open_any_caffe
from raydali.sources.records.example import Feature, FeatureType, checked_features
from raydali.sources.records.lmdb import LmdbSource
from raydali.sources.records.recordio import RecordIOSource
from raydali.sources.records.tfrecord import TFRecordSource
from raydali.sources.source import Unread


class _Examples(Outputs[TFRecordSource]):
    def __init__(self, source: TFRecordSource, features: Mapping[str, Feature], fields: Mapping[str, Field]):
        super().__init__(source, fields)
        self._features = features

    def _outputs(self, query: Query) -> Mapping[str, Batch | Unread]:
        source = self._source.with_features({name: self._features[name] for name in query.names})
        return dict(zip(query.names, source.read(query.indices, query.allocate), strict=True))


def tfrecord(
    path: Paths,
    *,
    features: Mapping[str, Feature] | None = None,
    index_path: Paths | None = None,
    index: Path | None = None,
) -> Dataset:
    """A field for each feature: bytes, text, one number, or a list of them, as the records show.

    `features` describes those that they do not show rightly. The arguments are as in `fn.readers.tfrecord`.
    """
    given = {} if features is None else checked_features(features)
    source = TFRecordSource(
        listed("path", path),
        listed("index_path", index_path) or None,
        given,
        index_folder(index),
        streaming=None,
    )
    if not len(source):
        raise DatasetError(f"There are no samples in {path}.")
    for number in range(len(given)):
        source.require_output(number)
    found = {
        name: Feature.checked((), kind, None, is_fixed=kind is FeatureType.STRING)
        for name, kind in sorted(source.found_features.items())
        if kind is not None
    }
    fields = {}
    for name, feature in (found | given).items():
        try:
            (probed,) = probe(source.with_features({name: feature}))
        except DatasetError as error:
            if name in given:
                raise
            fields[name] = replace(BYTES, problem=str(error))
        else:
            is_stated = name in given and feature.type is not FeatureType.STRING
            fields[name] = Field(probed.dtype, probed.ndim) if is_stated else _guessed(probed)
    return Dataset(_Examples(source, found | given, fields))


def recordio(path: Paths, *, index_path: Paths | None = None, index: Path | None = None) -> Dataset:
    """MXNet's RecordIO files, with the fields `image` and `label`."""
    source = RecordIOSource(
        listed("path", path),
        listed("index_path", index_path) or None,
        False,
        index_folder(index),
        streaming=None,
    )
    labels = probe(source)[1]
    label = field_like(labels)
    is_class = not label.rank and (labels.data == labels.data.round()).all()  # It stores them all as floats.
    return stored(Outputs(source, {"image": BYTES, "label": INTEGER if is_class else label}), path)


def lmdb(path: Paths, *, keys: Mapping[str, str] | None = None, database: str | None = None) -> Dataset:
    """Caffe's and Caffe2's databases have the fields `image` and `label`, and any other has `value`.

    `name` is the key. `keys` makes a field of each kind of key: `{"image": "image-*", "text": "label-*"}`.
    """
    paths, database = listed("path", path), conform("database", database, str | None)
    if keys is not None:
        patterns = conform("keys", keys, Mapping).values()
        if not patterns or not all(isinstance(it, str) and it.count("*") == 1 for it in patterns):
            raise ArgumentError(
                f'`keys` must be like {{"image": "image-*"}}, with one * each, but is {keys!r}.'
            )
        source, names = LmdbSource(paths, database, list(patterns)), list(keys)
    elif database is None and (caffe := open_any_caffe(paths)) is not None:
        source, names = caffe, ["image", "label"]
    else:
        source, names = LmdbSource(paths, database, ()), ["value"]
    fields = {name: _guessed(probed) for name, probed in zip(names, probe(source), strict=True)}
    return Dataset(Extended(Outputs(source, fields, source.keys), named(source.keys)))


def _guessed(probed: Batch) -> Field:
    """These formats store text as bytes. No image is UTF-8 without control characters."""
    if (field := field_like(probed)).is_bytes and np.isin(probed.data[probed.data < 32], (9, 10, 13)).all():
        with suppress(UnicodeError):
            return TEXT if probed.data.tobytes().decode() else field
    return field
