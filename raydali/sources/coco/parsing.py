"""Parses COCO's instances file, as its many converters write it, into arrays."""

import itertools
import json
import os
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from raydali.batch import HostArray
from raydali.sources.coco import masks as coco_masks
from raydali.sources.storage.faults import FormatError, identify, wrong_format
from raydali.sources.storage.indexes import Index
from raydali.sources.storage.locations import Location
from raydali.sources.storage.names import Names

_NOT_COCO = "It should hold the lists `images`, `annotations` and `categories` of COCO's instances format."
_TRUTHS = {"": False, "0": False, "0.0": False, "false": False, "1": True, "1.0": True, "true": True}


class _Ids:
    """The ids of a section: whole numbers, however they are spelt, or else text."""

    def __init__(self, given: Sequence[Any]) -> None:
        self._key: Callable[[Any], int | str] = _number_or_text
        keys = list(map(self._key, given))
        if len(set(keys)) < len(set(map(str, given))):  # Such as "1_10" and "11_0".
            self._key = str
            keys = list(map(str, given))
        self.places = {key: at for at, key in enumerate(keys)}
        are_numbers = all(isinstance(key, int) for key in keys)
        self.values: HostArray = (
            np.array(keys, np.int64)
            if are_numbers
            else np.array([str(key).encode() for key in given], np.bytes_)
        )

    def place(self, given: Any) -> int | None:
        return self.places.get(self._key(given))


def parse(location: Location, with_masks: bool) -> Index:
    document = _load(location)

    def each(section: str, read: Callable[[Any], Any]) -> list[Any]:
        """`read` of every entry of a section, with any failure traced to its entry."""
        values: list[Any] = []
        try:
            for entry in document.get(section) or ():
                values.append(read(entry))
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            problem = f"it lacks or cannot find {error}" if isinstance(error, KeyError) else str(error)
            raise FormatError(f"entry {len(values)} of `{section}` is wrong: {problem}", _NOT_COCO) from None
        return values

    images, categories = (_Ids(each(section, _id_of)) for section in ("images", "categories"))
    if len(images.places) < len(images.values):
        raise FormatError("two of its images have the same id", "Give each its own.")
    names = Names.of(each("images", lambda image: _file_name(image["file_name"])))
    sizes = each("images", lambda image: [_extent(image.get(key)) for key in ("height", "width")])

    def read_object(item: dict[str, Any]) -> tuple[Any, ...] | None:
        """None for an annotation of an image that was taken off the list, or for a tag on a whole image."""
        owner = images.place(item["image_id"])
        if owner is None or (box := _box(item)) is None:
            return None
        if (category := categories.place(item["category_id"])) is None:
            raise ValueError(f"its category_id {item['category_id']} is not listed")
        outline = coco_masks.parse(item.get("segmentation")) if with_masks else None
        return owner, category, box, _truth(item.get("iscrowd")), outline

    objects = each("annotations", read_object)
    if objects and not (objects := list(filter(None, objects))):
        raise FormatError("none of its annotations has both a bbox and the id of a listed image", _NOT_COCO)
    owners, classes, boxes, crowds, outlines = ([item[part] for item in objects] for part in range(5))
    index = {
        "ids": images.values,
        "text": names.text,
        "text_starts": names.starts,
        "sizes": np.array(sizes, np.int64).reshape(-1, 2),
        "class_ids": categories.values,
        "class_names": np.array(each("categories", lambda category: _name(category.get("name"))), np.str_),
        "owners": np.array(owners, np.int64),
        "classes": np.array(classes, np.int64),
        "boxes": np.array(boxes, np.float32).reshape(-1, 4),
        "crowds": np.array(crowds, np.bool_),
    }
    if with_masks:
        polygons = list(itertools.chain.from_iterable(own for own, _ in outlines))
        index["polygon_counts"] = np.array([len(own) for own, _ in outlines], np.int64)
        index["vertex_counts"] = np.array([len(polygon) for polygon in polygons], np.int64)
        index["vertices"] = np.concatenate([np.empty((0, 2), np.float32), *polygons])
        index["run_counts"] = np.array([len(own) for _, own in outlines], np.int64)
        index["runs"] = np.concatenate([np.empty(0, np.int32), *(own for _, own in outlines)])
    return index


def _load(location: Location) -> dict[str, Any]:
    if not (head := location.head()) or identify(head):
        raise wrong_format(head, "a JSON file")
    try:
        with location.open() as file:
            document = json.loads(file.read())
    except UnicodeDecodeError as error:
        raise FormatError(
            f"byte {error.start:,} is not {error.encoding.upper()}", "Save it as UTF-8."
        ) from None
    except (ValueError, RecursionError) as error:
        raise FormatError(f"it is not valid JSON, or is truncated ({error})") from None
    if not isinstance(document, dict) or "images" not in document:
        raise FormatError("it has no list of `images`", _NOT_COCO)
    return document


def _id_of(entry: dict[str, Any]) -> Any:
    if not isinstance(entry["id"], int | float | str):
        raise ValueError(f"its id {entry['id']} is neither a number nor text")
    return entry["id"]


def _number_or_text(value: Any) -> int | str:
    try:
        number = int(value)
    except (ValueError, OverflowError):
        return str(value)
    return number if abs(number) < 1 << 63 else str(value)


def _extent(value: Any) -> int:
    if abs(number := int(float(value or 0))) >= 1 << 31:
        raise ValueError(f"{value} pixels are too many")
    return number


def _name(value: Any) -> str:
    return "" if value is None else str(value)


def _truth(value: Any) -> bool:
    if not isinstance(value, str):
        return bool(value)
    if (truth := _TRUTHS.get(value.strip().lower())) is None:
        raise ValueError(f"its iscrowd {value!r} is neither 0 nor 1")
    return truth


def _file_name(name: str) -> bytes:
    if "\0" in name:
        raise ValueError("its name holds a NUL")
    return os.fsencode(name.replace("\\", "/"))


def _box(item: dict[str, Any]) -> list[float] | None:
    if not (numbers := item.get("bbox")):
        return coco_masks.box_around(item.get("segmentation"))
    if not isinstance(numbers, list) or len(numbers) != 4 or not all(abs(float(n)) < 1e30 for n in numbers):
        raise ValueError(f"its bbox {numbers!r} is not four finite numbers")
    x, y, width, height = map(float, numbers)
    return [x, y, width, height]
