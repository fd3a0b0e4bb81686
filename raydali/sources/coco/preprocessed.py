"""DALI's folder of preprocessed COCO annotations, in which each `.dat` file is a count and its items."""

import os
import uuid
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.errors import DatasetError
from raydali.sources.coco.masks import Shapes
from raydali.sources.files.labels import Labels
from raydali.sources.storage.indexes import Index
from raydali.sources.storage.locations import locate_one
from raydali.sources.storage.names import Names
from raydali.sources.storage.ragged import starts_of
from raydali.sources.storage.remote import joined

_ITEMS = {
    "offsets": "<i4",
    "counts": "<i4",
    "boxes": "<f4",
    "labels": "<i4",
    "original_ids": "<i4",
    "polygon_data": "3<i4",
    "polygon_offset": "<i8",
    "polygons_count": "<i8",
    "vertices": "2<f4",
    "vertices_offset": "<i8",
    "vertices_count": "<i8",
    "masks_rles_idx": "<i4",
    "masks_offset": "<i8",
    "mask_count": "<i8",
    "heights": "<i4",
    "widths": "<i4",
}
_RUNS_HEADER = 6
"""The 32-bit words before a mask's run lengths: its height, width and their number, in 64 bits each."""


def save(
    folder: str,
    names: Names,
    boxes: Labels,
    classes: Labels,
    ids: HostArray | None,
    shapes: Shapes | None,
    sizes: Ints | None,
) -> None:
    """Writes what a reader returns. `sizes` are given for pixelwise masks, which also need run lengths."""
    assert boxes.starts is not None
    firsts = boxes.starts
    tables = {"boxes": boxes.values.ravel(), "labels": classes.values, **_spans("offsets", "counts", firsts)}
    files = {"filenames": b"".join(os.fsencode(names[image]) + b"\n" for image in range(len(names)))}
    if files["filenames"].count(b"\n") != len(names):
        raise DatasetError("An image's name holds a line break, which preprocessed annotations cannot.")
    if ids is not None:
        tables["original_ids"] = ids
    if shapes is not None:
        polygons, vertices = shapes.as_labels(1)
        assert polygons.starts is not None and vertices.starts is not None
        tables |= {"polygon_data": polygons.values, "vertices": vertices.values}
        tables |= _spans("polygon_offset", "polygons_count", polygons.starts)
        tables |= _spans("vertices_offset", "vertices_count", vertices.starts)
    if shapes is not None and sizes is not None:
        masked = np.flatnonzero(np.diff(shapes.run_starts))
        images = firsts.searchsorted(masked, "right") - 1
        tables |= {"heights": sizes[:, 0], "widths": sizes[:, 1], "masks_rles_idx": masked - firsts[images]}
        tables |= _spans("masks_offset", "mask_count", masked.searchsorted(firsts))
        runs = [shapes.run_lengths[shapes.run_starts[item] : shapes.run_starts[item + 1]] for item in masked]
        files["masks_rles"] = _count(len(runs)) + b"".join(
            np.array([*sizes[image], len(own)], "<u8").tobytes() + own.astype("<u4").tobytes()
            for image, own in zip(images, runs, strict=True)
        )
    files |= {name: _packed(name, values) for name, values in tables.items()}
    Path(folder).mkdir(parents=True, exist_ok=True)
    for name, content in files.items():  # All ranks write at once, and another may be reading.
        draft = Path(folder, f".{name}.{uuid.uuid4().hex}")
        draft.write_bytes(content)
        draft.replace(Path(folder, f"{name}.dat"))


def load(folder: str, with_ids: bool, with_polygons: bool, with_runs: bool) -> Index:
    """What `parsing.parse` makes of a JSON file, but with the boxes and labels as they were saved."""
    names = Names.of(_read(folder, "filenames").splitlines())
    counts, labels = _by_image(folder, "counts", "labels", len(names))
    class_ids, classes = np.unique(labels, return_inverse=True)
    index = {
        "ids": _table(folder, "original_ids", len(names)) if with_ids else np.arange(len(names)),
        "text": names.text,
        "text_starts": names.starts,
        "sizes": np.zeros((len(names), 2), np.int64),
        "class_ids": class_ids,
        "owners": np.arange(len(names)).repeat(counts),
        "classes": classes,
        "boxes": _table(folder, "boxes", 4 * len(labels)).reshape(-1, 4),
        "crowds": np.zeros(len(labels), np.bool_),
    }
    if with_polygons:
        outlines, polygons = _by_image(folder, "polygons_count", "polygon_data", len(names))
        objects = _objects(folder, polygons[:, 0], outlines, counts)
        index["polygon_counts"] = np.bincount(objects, minlength=len(labels))
        index["vertex_counts"] = polygons[:, 2].astype(np.int64) - polygons[:, 1]
        _require(folder, (index["vertex_counts"] >= 0).all())
        index["vertices"] = _table(folder, "vertices", int(index["vertex_counts"].sum()))
        index["run_counts"], index["runs"] = np.zeros(len(labels), np.int64), np.empty(0, np.int32)
    if with_runs:
        index["sizes"][:] = np.column_stack(
            [_table(folder, side, len(names)) for side in ("heights", "widths")]
        )
        outlines, masked = _by_image(folder, "mask_count", "masks_rles_idx", len(names))
        objects = _objects(folder, masked, outlines, counts)
        runs = _run_lengths(folder, len(objects)) if len(objects) else []
        index["run_counts"][objects] = list(map(len, runs))
        index["runs"] = np.concatenate([index["runs"], *runs])
    return index


def _spans(offsets: str, counts: str, starts: Ints) -> Mapping[str, HostArray]:
    return {offsets: starts[:-1], counts: np.diff(starts)}


def _count(items: int) -> bytes:
    return items.to_bytes(4, "little")


def _packed(name: str, values: HostArray) -> bytes:
    item = np.dtype(_ITEMS[name]).base
    if item.kind == "i" and (values.dtype.kind != "i" or (values.astype(item) != values).any()):
        raise DatasetError(
            f"Preprocessed annotations cannot hold these {name}, which are not all {item.name}."
        )
    return _count(len(values)) + values.astype(item).tobytes()


def _read(folder: str, name: str) -> bytes:
    with locate_one(joined(folder, f"{name}.dat"), "file of preprocessed annotations").open() as file:
        content: bytes = file.read()
    return content


def _table(folder: str, name: str, length: int) -> HostArray:
    item = np.dtype(_ITEMS[name])
    if not length:  # DALI writes no file for it.
        return np.empty(0, item)
    content = _read(folder, name)
    _require(folder, len(content) == 4 + length * item.itemsize)
    return np.frombuffer(content, item, offset=4).copy()


def _by_image(folder: str, counts_name: str, name: str, images: int) -> tuple[Ints, HostArray]:
    """How many of a table's items each image has, and the table."""
    counts = _table(folder, counts_name, images).astype(np.int64)
    _require(folder, ((counts >= 0) & (counts < 1 << 31)).all())
    return counts, _table(folder, name, int(counts.sum()))


def _objects(folder: str, within_image: Ints, outline_counts: Ints, object_counts: Ints) -> Ints:
    """Turns each outline's number among its image's objects into one among all objects."""
    images = np.arange(len(outline_counts)).repeat(outline_counts)
    objects: Ints = starts_of(object_counts)[images] + within_image
    is_inside = (within_image >= 0) & (within_image < object_counts[images])
    _require(folder, is_inside.all() and (np.diff(objects) >= 0).all())
    return objects


def _run_lengths(folder: str, count: int) -> list[HostArray]:
    content = _read(folder, "masks_rles")
    words, runs, at = np.frombuffer(content, "<i4", len(content) // 4), [], 1
    for _ in range(count):
        start = at + _RUNS_HEADER
        _require(folder, start <= len(words) and 0 <= words[start - 2] <= len(words) - start)
        at = start + int(words[start - 2])
        runs.append(words[start:at])
    return runs


def _require(folder: str, is_sound: bool | np.bool_) -> None:
    if not is_sound:
        raise DatasetError(
            f"The preprocessed annotations in {folder} are damaged, or were not saved together. Save them "
            "again, with `save_preprocessed_annotations`."
        )
