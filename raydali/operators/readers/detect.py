"""Finds the reader for a path, for tools that are given nothing else."""

import os
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from raydali.errors import DatasetError
from raydali.graph.node import DataNode
from raydali.operators.readers.archives import MXNet, TFRecord, Webdataset
from raydali.operators.readers.coco import Coco
from raydali.operators.readers.file import File
from raydali.operators.readers.lmdb import Caffe, Caffe2, Lmdb
from raydali.operators.readers.numpy import Numpy
from raydali.operators.readers.reader import Reader
from raydali.operators.readers.tables import Arrow, Parquet
from raydali.sources import table_files
from raydali.sources.columns import is_bytes, is_file
from raydali.sources.compression import compression_of, decompressed
from raydali.sources.example import Feature, FeatureType
from raydali.sources.faults import identify
from raydali.sources.folders import DEFAULT_FILTERS, Tree, matcher
from raydali.sources.locations import Location, children, locate, look_up
from raydali.sources.remote import absolute
from raydali.sources.tfrecord import TFRecordSource
from raydali.sources.webdataset import Components, WebdatasetSource

_IMAGE_NAMES = ("image/encoded", "image", "img", "image_raw", "jpg", "jpeg", "png", "webp", "data")
_LABEL_NAMES = ("image/class/label", "label", "labels", "fine_label", "class", "cls", "target")
_SNIFFED_FILES = 8
_is_image = matcher(DEFAULT_FILTERS, case_sensitive=False)


@dataclass(frozen=True)
class Detected:
    """A dataset's format, its reader, and the reader's outputs that matter.

    Attributes:
        format: A name for people, such as "Caffe LMDB".
        reader: The operator.
        image: The images: encoded if their samples are 1-D uint8, and otherwise pixels.
        label: The labels, if there are any. Those of a tar archive are text, as 1-D uint8.
        boxes: The boxes as left, top, right and bottom, in fractions of the image, if there are any.
    """

    format: str
    reader: Reader
    image: DataNode
    label: DataNode | None = None
    boxes: DataNode | None = None


def detect(path: str | os.PathLike[str], **arguments: Any) -> Detected:
    """Tells the format at `path` from its content. Further `arguments` go to the reader."""
    path = absolute(os.fspath(path))
    if look_up(path) is True:
        files = [found for found in children(path).values() if isinstance(found, Location)]
        files.sort(key=lambda file: -file.size)
    else:
        files = locate([path], bool, "data files")[:1]
    for file in files[:_SNIFFED_FILES]:
        if found := _container(path, file, arguments):
            return found
    if look_up(path) is True:
        return _folder(path, files, arguments)
    if path.lower().endswith(".json"):
        return _coco(path, arguments)
    if identify(files[0].head()) == "an image":
        return _found(
            "image file",
            File.create(files=[file.path for file in locate([path], bool, "images")], **arguments),
        )
    return _found("file list", File.create(file_list=path, **arguments))


def _found(form: str, reader: Reader) -> Detected:
    return Detected(
        form, reader, *(DataNode(reader, number) for number in range(min(reader.output_count, 2)))
    )


def _container(path: str, file: Location, arguments: dict[str, Any]) -> Detected | None:
    head = file.head()
    kind = identify(next(decompressed(file), b"")[:512] if compression_of(head) else head)
    if kind == "an LMDB":
        for form, declaration in (("Caffe LMDB", Caffe), ("Caffe2 LMDB", Caffe2)):
            try:
                (reader := declaration.create(path=path, **arguments)).open()
            except DatasetError:
                continue
            return _found(form, reader)
        return _found("LMDB", Lmdb.create(path=path, **arguments))
    if kind == "a RecordIO file":
        return _found("RecordIO", MXNet.create(path=path, **arguments))
    if kind == "a tar archive":
        names = WebdatasetSource([file.path], None, Components(()), ()).found_extensions
        images = [name for name in names if "." not in name and _is_image(os.fsencode(f".{name}"))]
        ext = _choose(file, [";".join(images)] if images else [], names, names)
        return _found("WebDataset", Webdataset.create(paths=path, ext=ext, **arguments))
    if kind == "a TFRecord file":
        found = TFRecordSource([file.path], None, {}).found_features
        strings, numbers = (
            [n for n in found if found[n] is t] for t in (FeatureType.STRING, FeatureType.INT64)
        )
        image, *label = _choose(file, strings, numbers, found)
        features = {image: Feature.checked((), FeatureType.STRING, None, is_fixed=True)}
        features.update(
            {name: Feature.checked((), FeatureType.INT64, None, is_fixed=False) for name in label}
        )
        return _found("TFRecord", TFRecord.create(path=path, features=features, **arguments))
    if kind in ("a Parquet file", "an Arrow file"):
        schema = table_files.schema_of(file)
        images = [f.name for f in schema if is_file(f.type)] or [f.name for f in schema if is_bytes(f.type)]
        columns = _choose(file, images, [f.name for f in schema if "int" in str(f.type)], schema.names)
        form, table = ("Parquet", Parquet) if kind == "a Parquet file" else ("Arrow", Arrow)
        return _found(form, table.create(path=path, columns=columns, **arguments))
    return None


def _choose(file: Location, images: Sequence[str], labels: Sequence[str], held: Iterable[str]) -> list[str]:
    """The likeliest image, and the label if one has a usual name."""
    named = [name for name in _IMAGE_NAMES if name in images] or [
        n for n in images if re.search("ima?ge?", n)
    ]
    if not images:
        raise DatasetError(f"Cannot tell what in {file.path} is the image. It holds: {', '.join(held)}.")
    return [(named or images)[0], *[name for name in _LABEL_NAMES if name in labels][:1]]


def _folder(path: str, files: Sequence[Location], arguments: dict[str, Any]) -> Detected:
    if annotations := [file.path for file in files if re.search(r"(instances|coco)[^/]*\.json$", file.path)]:
        return _coco(min(annotations), arguments)
    if not any(map(len, Tree(path, DEFAULT_FILTERS, False).walk())) and any(
        map(len, Tree(path, ["*.npy"], False).walk())
    ):
        return _found("NumPy files", Numpy.create(file_root=path, **arguments))
    return _found("image folder", File.create(file_root=path, **arguments))


def _coco(path: str, arguments: dict[str, Any]) -> Detected:
    """Looks for the images near the annotations."""
    folder = os.path.dirname(path)
    first = Coco.create(file_root=folder, annotations_file=path).open()
    name = os.path.relpath(first.describe(0), folder) if len(first) else ""
    split = os.path.splitext(os.path.basename(path))[0].rpartition("_")[2]
    roots = [folder, *(child for child, found in children(folder).items() if found is True)]
    roots += [
        os.path.join(os.path.dirname(folder), near) for near in (split, f"images/{split}", "images", "")
    ]
    for root in roots:
        if isinstance(look_up(os.path.join(root, name)), Location):
            reader = Coco.create(file_root=root, annotations_file=path, ltrb=True, ratio=True, **arguments)
            return Detected("COCO", reader, DataNode(reader, 0), DataNode(reader, 2), DataNode(reader, 1))
    raise DatasetError(f"Cannot find {name!r}, the first image of {path}, in the folders near that file.")
