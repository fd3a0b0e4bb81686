"""Finds the reader for a path, for tools that are given nothing else."""

import itertools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np

from raydali import data
from raydali.data.dataset import insides
from raydali.errors import BadRowsError, DatasetError
from raydali.graph.node import DataNode
from raydali.operators.readers.archives import MXNet, TFRecord, Webdataset
from raydali.operators.readers.coco import Coco
from raydali.operators.readers.fields import Fields
from raydali.operators.readers.file import File
from raydali.operators.readers.lmdb import Caffe, Caffe2, Lmdb
from raydali.operators.readers.nemo import NemoAsr
from raydali.operators.readers.numpy import Numpy
from raydali.operators.readers.reader import Reader
from raydali.operators.readers.tables import Arrow, Parquet
from raydali.printable import log
from raydali.sources.files.file_list import has_labels
from raydali.sources.files.folders import Tree
from raydali.sources.files.manifest import is_manifest
from raydali.sources.files.media import Media, media_of
from raydali.sources.records.caffe import CaffeSource
from raydali.sources.records.example import Feature, FeatureType
from raydali.sources.records.lmdb_keys import MixedKeysError
from raydali.sources.records.mds import is_index as is_mds_index
from raydali.sources.records.tar_samples import Components
from raydali.sources.records.tfrecord import TFRecordSource
from raydali.sources.records.webdataset import WebdatasetSource, locate_archives
from raydali.sources.storage.compression import compression_of, decompressed
from raydali.sources.storage.faults import identify
from raydali.sources.storage.locations import Location, children, is_partition, locate, look_up
from raydali.sources.storage.ragged import host_bytes
from raydali.sources.storage.remote import absolute
from raydali.sources.tables import files as table_files
from raydali.sources.tables.columns import is_bytes, is_file
from raydali.sources.tables.partitions import partitions_of

IMAGE_FOLDER = "image folder"
_IMAGE_NAMES = ("image/encoded", "image", "img", "image_raw", "jpg", "jpeg", "png", "webp", "data", "audio")
_VIDEO_NAMES = ("video", "mp4")
_LABEL_NAMES = ("image/class/label", "label", "labels", "fine_label", "class", "cls", "target")
_COCO_NAME = re.compile(r"(instances|coco)[^/]*\.json$")
_VOTING_FILES = 64
_SNIFFED_FILES = 8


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

    def mostly_starts(self, matches: Callable[[bytes], bool]) -> bool:
        """Whether most of the first samples are files whose first bytes match."""
        source, votes = self.reader.open_for([self.image.index]), []
        for index in range(min(len(source), _SNIFFED_FILES)):
            with suppress(BadRowsError):
                file = source.read(np.array([index]), host_bytes)[self.image.index]
                votes.append(file.ndim == 1 and file.dtype == np.uint8 and matches(file.data[:16].tobytes()))
        return 2 * sum(votes) > len(votes)


class _ShapedCaffe(Caffe, name="_shaped_caffe"):
    """Gives raw pixels the shape that their records state, so that they are not taken for files."""

    def open(self) -> CaffeSource:
        return CaffeSource(self.constant("path") or (), has_image=True, has_label=True, shapes_pixels=True)


def detect(path: str | os.PathLike[str] | data.Dataset, **arguments: Any) -> Detected:
    """Tells the format at `path` from its content. Further `arguments` go to the reader."""
    if isinstance(path, data.Dataset):
        return _dataset("raydali.data", path, arguments)
    path = absolute(os.fspath(path))
    if look_up(path) is True:
        return _folder(path, arguments)
    file = locate([path], bool, "data files")[0]
    if is_mds_index(file):
        return _dataset("MDS", data.mds(path), arguments)
    if found := _container(path, file, arguments):
        return found
    if is_manifest(file):
        return _found(
            "NeMo manifest", NemoAsr.create(manifest_filepaths=path, **arguments), is_labelled=False
        )
    if path.lower().endswith(".json"):
        return _coco(path, arguments)
    name = os.fsencode(file.path)
    if identify(file.head()) == "an image" or media_of(name) not in (None, Media.ARRAYS):
        files = [file.path for file in locate([path], bool, "images")]
        return _found("image file", File.create(files=files, **arguments), is_labelled=False)
    return _found("file list", File.create(file_list=path, **arguments), is_labelled=has_labels(path))


def _found(form: str, reader: Reader, is_labelled: bool = True) -> Detected:
    """The file reader numbers files that have no labels, and those numbers are not classes."""
    label = DataNode(reader, 1) if is_labelled and reader.output_count > 1 else None
    return Detected(form, reader, DataNode(reader, 0), label)


def _dataset(form: str, dataset: data.Dataset, arguments: dict[str, Any]) -> Detected:
    fields = {name: insides(dataset)[0].fields[name] for name in dataset.fields}
    images = [name for name, it in fields.items() if it.rank == 3 or (it.is_bytes and not it.is_text)]
    names = _choose("the dataset", images, dataset.fields, dataset.fields)
    return _found(form, Fields.create(source=dataset, fields=names, **arguments))


def _container(path: str, file: Location, arguments: dict[str, Any]) -> Detected | None:
    head = file.head()
    kind = identify(next(decompressed(file), b"")[:512] if compression_of(head) else head)
    if kind == "an LMDB":
        for form, declaration in (("Caffe LMDB", _ShapedCaffe), ("Caffe2 LMDB", Caffe2)):
            try:
                (reader := declaration.create(path=path, **arguments)).open()
            except DatasetError:
                continue
            return _found(form, reader)
        try:
            (plain := Lmdb.create(path=path, **arguments)).open()
        except MixedKeysError as error:
            if error.images is None:
                raise
            plain = Lmdb.create(path=path, keys=error.images, **arguments)
        return _found("LMDB", plain)
    if kind == "a RecordIO file":
        return _found("RecordIO", MXNet.create(path=path, **arguments))
    if kind == "a tar archive":
        names = WebdatasetSource(locate_archives([path]), None, Components(()), ()).found_extensions
        kinds = {name: media_of(os.fsencode(f".{name}")) for name in names if "." not in name}
        # Beside videos or sounds, images are their thumbnails and covers.
        best = next((it for it in (Media.VIDEOS, Media.SOUNDS) if it in kinds.values()), Media.IMAGES)
        images = [name for name, media in kinds.items() if media is best]
        ext = _choose(file.path, [";".join(images)] if images else [], names, names)
        return _found("WebDataset", Webdataset.create(paths=path, ext=ext, **arguments))
    if kind == "a TFRecord file":
        found = TFRecordSource([file.path], None, {}).found_features
        strings, numbers = (
            [n for n in found if found[n] is t] for t in (FeatureType.STRING, FeatureType.INT64)
        )
        image, *label = _choose(file.path, strings, numbers, found)
        features = {image: Feature.checked((), FeatureType.STRING, None, is_fixed=True)}
        features.update(
            {name: Feature.checked((), FeatureType.INT64, None, is_fixed=False) for name in label}
        )
        return _found("TFRecord", TFRecord.create(path=path, features=features, **arguments))
    if kind in ("a Parquet file", "an Arrow file"):
        schema = table_files.schema_of(file)
        images = [f.name for f in schema if is_file(f.type)] or [f.name for f in schema if is_bytes(f.type)]
        labels = [f.name for f in schema if re.search("int|string", str(f.type))] + [
            *partitions_of(file.path)
        ]
        columns = _choose(file.path, images, labels, schema.names)
        form, table = ("Parquet", Parquet) if kind == "a Parquet file" else ("Arrow", Arrow)
        return _found(form, table.create(path=path, columns=columns, **arguments))
    return None


def _choose(where: str, images: Sequence[str], labels: Sequence[str], held: Iterable[str]) -> list[str]:
    """The likeliest image, and the label if one has a usual name."""
    named = [name for name in _IMAGE_NAMES + _VIDEO_NAMES if name in images] or [
        n for n in images if re.search("ima?ge?", n)
    ]
    if not images:
        raise DatasetError(f"Cannot tell what in {where} is the image. It holds: {', '.join(held)}.")
    return [(named or images)[0], *[name for name in _LABEL_NAMES if name in labels][:1]]


def _folder(path: str, arguments: dict[str, Any]) -> Detected:
    files = _files_in(path)
    if any(map(is_mds_index, files)):
        return _dataset("MDS", data.mds(path), arguments)
    for file in sorted(files, key=lambda file: -file.size)[:_SNIFFED_FILES]:
        if found := _container(path, file, arguments):
            classes = _count_image_folders(path)
            if classes:
                ignored = f"{file.path}. To read that, name it" if classes > 1 else "the images in its folder"
                log.warning("%s holds both images and a %s. Passing over %s.", path, found.format, ignored)
            if classes < 2:
                return found
            break
    if look_up(below := os.path.join(path, "annotations")) is True:
        files += _files_in(below)
    if annotations := sorted(file.path for file in files if _COCO_NAME.search(file.path)):
        if annotations[1:]:
            log.warning("Reading %s. For another, such as %s, name that file.", *annotations[:2])
        return _coco(annotations[0], arguments)
    tree = Tree(path, Media.UNKNOWN, False)
    if not tree.search(lambda: _holds(tree)) and _holds(Tree(path, Media.ARRAYS, False)):
        return _found("NumPy files", Numpy.create(file_root=path, **arguments))
    reader = File.create(file_root=path, **arguments)
    reader.media = _commonest_media(path)
    return _found(IMAGE_FOLDER, reader)


def _commonest_media(path: str) -> Media:
    """Goes by the first files. Images that do not outnumber the others are thumbnails or covers."""
    kinds = Media.VIDEOS, Media.SOUNDS, Media.IMAGES
    parts = Tree(path, [pattern for media in kinds for pattern in media.value], False).walk()
    names = (os.fsencode(part[row]) for part in parts for row in range(len(part)))
    votes = Counter(map(media_of, itertools.islice(names, _VOTING_FILES)))
    return max(kinds, key=votes.__getitem__) if votes else Media.UNKNOWN


def _files_in(folder: str) -> list[Location]:
    """Its own files, and those of its first partition that has any."""
    entries = children(folder)
    partitions = (_files_in(path) for path, found in entries.items() if found is True and is_partition(path))
    return [found for found in entries.values() if isinstance(found, Location)] + next(
        filter(None, partitions), []
    )


def _count_image_folders(path: str) -> int:
    tree = Tree(path, Media.UNKNOWN, False)
    folders = [name + b"/" for name in tree.folders() if not name.startswith(b".")]
    return tree.search(lambda: sum(_holds(tree, folder) for folder in folders))


def _holds(tree: Tree, folder: bytes = b"") -> bool:
    return any(map(len, tree.walk(folder)))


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
