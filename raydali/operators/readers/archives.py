"""The readers of files that hold one record after another."""

from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from typing import ClassVar

from raydali import data
from raydali.errors import ArgumentError
from raydali.graph.enums import DALIDataType
from raydali.operators.base import Path
from raydali.operators.readers.reader import ShardReader
from raydali.sources.records.example import Feature, checked_features
from raydali.sources.records.recordio import RecordIOSource
from raydali.sources.records.tar_samples import Components, extensions_in
from raydali.sources.records.tfrecord import TFRecordSource
from raydali.sources.records.webdataset import WebdatasetSource, locate_archives


class TFRecord(ShardReader, name="readers.tfrecord"):
    """Reads `Example` records from TFRecord files, plain or compressed, and returns a dict of their features.

    Every record's checksum is verified.

    A missing `FixedLenFeature` gives its default, and a missing `VarLenFeature` is empty. Using a feature
    that no record has is an error. If 64 probed records lack one, each start searches the others until it is
    found. Shards may be empty, so a file of no bytes counts as one.

    Args:
        path: A file, a folder, a glob, a brace range, or a list of these.
        features: By name, a `tfrecord.FixedLenFeature` or `tfrecord.VarLenFeature`.
        index_path: One of DALI's index files for each file. Without them, an index is built and cached.
    """

    _: KW_ONLY
    path: Path | Sequence[Path]
    features: Mapping[str, Feature]
    index_path: Path | Sequence[Path] | None = None

    tuning_hints = frozenset({"use_o_direct"})

    @property
    def output_count(self) -> int:
        return len(self.features)

    def check(self) -> None:
        super().check()
        self.features = checked_features(self.features)
        if not self.features:
            raise ArgumentError("`features` is empty. Name at least one.")

    def open(self) -> TFRecordSource:
        return TFRecordSource(
            self.constant("path") or (),
            self.constant("index_path") or None,
            self.features,
            self.index,
            self.streaming,
        )

    def as_dataset(self) -> data.Dataset:
        return data.tfrecord(self.path, index_path=self.index_path, index=self.index)


class Webdataset(ShardReader, name="readers.webdataset"):
    """Reads tar archives, plain or compressed, in which the members that share a name are one sample.

    A name counts up to its first dot, and its members may lie anywhere in the archive. A name that comes
    again, as in merged shards, is another sample. Files with no image and none of `ext` are no samples.
    Outputs are bytes, so a `cls` member is text.

    Args:
        paths: A file, a folder, a glob, a brace range, or a list of these.
        ext: For each output, the extension of its member, or several separated by ";".
        index_paths: One of DALI's index files for each archive. Without them, an index is built and cached.
        missing_component_behavior: What a sample that lacks a member gives: an "empty" output, no sample at
            all ("skip"), or an "error". By default it is an error if the pipeline uses that output,
            and stray files such as a `README.md` are no samples.
        dtypes: For each output, the type as which its bytes are read. By default `UINT8`.
        case_sensitive_extensions: Whether `ext` tells capitals apart.
        dotted_names: Whether `a.1.jpg` beside `a.jpg` is a sample of its own, or a member of `a` that is not
            read. It is needed only where the archive leaves that in doubt.
    """

    _: KW_ONLY
    paths: Path | Sequence[Path]
    ext: str | Sequence[str]
    index_paths: Path | Sequence[Path] | None = None
    missing_component_behavior: str | None = None
    dtypes: DALIDataType | Sequence[DALIDataType] | None = None
    case_sensitive_extensions: bool = True
    dotted_names: bool | None = None

    argument_aliases: ClassVar[Mapping[str, str]] = {"path": "paths", "index_path": "index_paths"}

    @property
    def output_count(self) -> int:
        return len(self.constant("ext") or ())

    def check(self) -> None:
        super().check()
        if not self.output_count:
            raise ArgumentError("`ext` is empty. Name at least one extension.")
        self.require_length("dtypes", self.output_count)
        self.missing_component_behavior = (self.missing_component_behavior or "").lower() or None
        if self.missing_component_behavior not in (None, "empty", "skip", "error"):
            raise ArgumentError('`missing_component_behavior` must be "empty", "skip" or "error".')

    def open(self) -> WebdatasetSource:
        extensions = extensions_in(self.constant("ext") or ())
        components = Components(
            extensions, self.case_sensitive_extensions, self.missing_component_behavior, self.dotted_names
        )
        dtypes = [dtype.numpy for dtype in self.constant("dtypes") or [DALIDataType.UINT8] * len(extensions)]
        index_paths = self.constant("index_paths") or None
        return WebdatasetSource(
            locate_archives(self.constant("paths") or ()),
            index_paths,
            components,
            dtypes,
            self.index,
            self.streaming,
        )

    def as_dataset(self) -> data.Dataset:
        return data.webdataset(
            self.paths, index_paths=self.index_paths, dotted_names=self.dotted_names, index=self.index
        )


class MXNet(ShardReader, name="readers.mxnet"):
    """Reads MXNet RecordIO files, and returns each record's image bytes and its labels as 1-D float32.

    Args:
        path: A file, a folder, a glob, a brace range, or a list of these.
        index_path: The `.idx` file of each, or one for all. Only the records that it lists are read.
            Without it, an index is built and cached.
        keep_tables: Also reads the records without an image in which InsightFace's sets group their faces.
    """

    _: KW_ONLY
    path: Path | Sequence[Path]
    index_path: Path | Sequence[Path] | None = None
    keep_tables: bool = False

    @property
    def output_count(self) -> int:
        return 2

    def open(self) -> RecordIOSource:
        return RecordIOSource(
            self.constant("path") or (),
            self.constant("index_path") or None,
            self.keep_tables,
            self.index,
            self.streaming,
        )
