"""COCO's images, boxes and masks. The annotations are parsed once, and kept as arrays."""

from __future__ import annotations

import itertools
import json
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.errors import BadRowsError, DatasetError
from raydali.sources import coco_masks
from raydali.sources.faults import FormatError, identify, wrong_format
from raydali.sources.files import FileSource
from raydali.sources.indexes import Index, index_each
from raydali.sources.labels import Labels, narrowed
from raydali.sources.locations import Location, locate_one
from raydali.sources.names import Names
from raydali.sources.ragged import runs, starts_of
from raydali.sources.source import Allocate

_NOT_COCO = "It should hold the lists `images`, `annotations` and `categories` of COCO's instances format."


@dataclass(frozen=True)
class CocoOptions:
    """The arguments of `fn.readers.coco`, which describes them."""

    images: Sequence[str] | None
    ltrb: bool
    ratio: bool
    size_threshold: float
    skip_empty: bool
    include_iscrowd: bool
    remap_classes: bool
    masks: Literal["polygons", "coordinates", "pixels"] | None
    image_ids: bool


class CocoSource(FileSource):
    """Each image's bytes, boxes and labels, then its polygons and vertices or its mask, then its id."""

    def __init__(self, root: str, annotations: str, options: CocoOptions) -> None:
        if options.masks == "pixels":
            coco_masks.require_rasteriser()
        location, with_masks = locate_one(annotations, "annotations file"), options.masks is not None
        (index,) = index_each([location], f"coco:{with_masks}", lambda _: _parse(location, with_masks))
        names = Names(index["text"], index["text_starts"])
        is_large = (index["boxes"][:, 2:] >= np.float32(options.size_threshold)).all(axis=1)
        kept = np.flatnonzero(is_large & (options.include_iscrowd | ~index["crowds"]))
        kept = kept[index["owners"][kept].argsort(kind="stable")]
        counts = np.bincount(index["owners"][kept], minlength=len(names))
        images = _chosen(names, index["ids"], options.images, location.path)
        if options.skip_empty:
            images = images[counts[images] > 0]
        objects = kept[runs(starts_of(counts)[images], counts[images])]
        firsts, sizes = starts_of(counts[images]), index["sizes"][images]
        if (options.ratio or options.masks == "pixels") and (sizes <= 0).any():
            name = names[images[(sizes <= 0).any(axis=1).argmax()]]
            raise DatasetError(
                f"In {location.path}, {name} needs a width and a height, for `ratio` and masks."
            )

        boxes, scales = (
            index["boxes"][objects],
            sizes[:, ::-1].repeat(counts[images], axis=0).astype(np.float32),
        )
        if options.ltrb:
            boxes[:, 2:] += boxes[:, :2]
        if options.ratio:
            boxes /= np.tile(scales, 2)
        numbers = np.arange(1, len(index["class_ids"]) + 1) if options.remap_classes else index["class_ids"]
        classes = narrowed(numbers)[index["classes"][objects]]
        labels = [Labels(boxes, firsts), Labels(classes, firsts)]
        self._masks = None
        if options.masks is not None:
            shapes = coco_masks.Shapes.of(index, objects, firsts)
            if options.masks == "pixels":
                self._masks = shapes, classes, sizes
            else:
                if options.ratio:
                    shapes = replace(shapes, vertices=shapes.vertices / scales[shapes.vertex_owners()])
                labels += shapes.as_labels(2 if options.masks == "coordinates" else 1)
        if options.image_ids:
            labels.append(Labels(narrowed(index["ids"][images])[:, None]))
        super().__init__(root, names.take(images), labels, _class_names(numbers, index["class_names"]))

    def read(self, indices: Ints, allocate: Allocate) -> tuple[Batch, ...]:
        outputs = super().read(indices, allocate)
        if self._masks is None:
            return outputs
        shapes, classes, sizes = self._masks
        masks, reasons = [], {}
        for row, index in enumerate(indices.tolist()):
            try:
                masks.append(shapes.draw(index, classes, *sizes[index].tolist()))
            except ValueError as error:
                reasons[row] = str(error)
        if reasons:
            raise BadRowsError(reasons)
        return *outputs[:3], Batch.from_samples(masks, "HWC"), *outputs[3:]


def _chosen(names: Names, ids: Ints, wanted: Sequence[str] | None, path: str) -> Ints:
    if wanted is None:
        return ids.argsort(kind="stable")
    places = {names[place]: place for place in range(len(names))}
    for name in wanted:
        if name not in places:
            raise DatasetError(f"{path} has no image {name!r}. `images` must match its `file_name`s exactly.")
    return np.array([places[name] for name in wanted], np.int64)


def _class_names(numbers: Ints, names: HostArray) -> list[str] | None:
    """By label, with "" for the background and for gaps."""
    if not len(numbers) or numbers.min() < 0 or numbers.max() > 1 << 20:
        return None
    named = dict(zip(numbers.tolist(), names.tolist(), strict=True))
    return [named.get(label, "") for label in range(numbers.max() + 1)]


def _parse(location: Location, with_masks: bool) -> Index:
    if not (head := location.head()) or identify(head):
        raise wrong_format(head, "a JSON file")
    try:
        with location.open() as file:
            document = json.loads(file.read())
    except (ValueError, RecursionError) as error:
        raise FormatError(f"it is not valid JSON, or is truncated ({error})") from None
    if not isinstance(document, dict) or "images" not in document:
        raise FormatError("it has no list of `images`", _NOT_COCO)

    def each(section: str, read: Any, dtype: Any = None) -> Any:
        """`read` of every entry of a section, with any failure traced to its entry."""
        values: list[Any] = []
        try:
            for entry in document.get(section, ()):
                values.append(read(entry))
            return values if dtype is None else np.array(values, dtype)
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            problem = f"it lacks or cannot find {error}" if isinstance(error, KeyError) else str(error)
            raise FormatError(f"entry {len(values)} of `{section}` is wrong: {problem}", _NOT_COCO) from None

    ids = each("images", lambda image: _integer(image["id"]), np.int64)
    class_ids = each("categories", lambda category: _integer(category["id"]), np.int64)
    image_of, class_of = ({key: at for at, key in enumerate(keys.tolist())} for keys in (ids, class_ids))
    if len(image_of) < len(ids):
        raise FormatError("two of its images have the same id", "Give each its own.")
    names = Names.of(each("images", lambda image: _file_name(image["file_name"])))
    index = {
        "ids": ids,
        "text": names.text,
        "text_starts": names.starts,
        "sizes": each(
            "images", lambda i: [_integer(i.get(k) or 0) for k in ("height", "width")], np.int64
        ).reshape(-1, 2),
        "class_ids": class_ids,
        "class_names": each("categories", lambda category: str(category.get("name", "")), np.str_),
        "owners": each("annotations", lambda item: _place(image_of, item, "image_id"), np.int64),
        "classes": each("annotations", lambda item: _place(class_of, item, "category_id"), np.int64),
        "boxes": each("annotations", lambda item: _box(*item["bbox"]), np.float32).reshape(-1, 4),
        "crowds": each("annotations", lambda item: bool(item.get("iscrowd")), np.bool_),
    }
    if with_masks:
        parsed = each("annotations", lambda item: coco_masks.parse(item.get("segmentation")))
        polygons = list(itertools.chain.from_iterable(own for own, _ in parsed))
        index["polygon_counts"] = np.array([len(own) for own, _ in parsed], np.int64)
        index["vertex_counts"] = np.array([len(polygon) for polygon in polygons], np.int64)
        index["vertices"] = np.concatenate([np.empty((0, 2), np.float32), *polygons])
        index["run_counts"] = np.array([len(own) for _, own in parsed], np.int64)
        index["runs"] = np.concatenate([np.empty(0, np.int32), *(own for _, own in parsed)])
    return index


def _integer(value: Any) -> int:
    if abs(number := int(value)) >= 1 << 63:
        raise ValueError(f"{value} is too large")
    return number


def _file_name(name: str) -> bytes:
    if "\0" in name:
        raise ValueError("its name holds a NUL")
    return os.fsencode(name.replace("\\", "/"))


def _place(places: dict[int, int], annotation: dict[str, Any], key: str) -> int:
    if (place := places.get(int(annotation[key]))) is None:
        raise ValueError(f"its {key} {annotation[key]} is not listed")
    return place


def _box(*numbers: Any) -> list[float]:
    if len(numbers) != 4 or not all(abs(float(number)) < 1e30 for number in numbers):
        raise ValueError(f"its bbox {list(numbers)} is not four finite numbers")
    return [float(number) for number in numbers]
