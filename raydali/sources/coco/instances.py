"""COCO's images, boxes and masks. The annotations are parsed once, and kept as arrays."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.cpu.pixels import turn_upright
from raydali.errors import BadRowsError, DatasetError
from raydali.order.digests import digest_of
from raydali.sources.coco import masks as coco_masks
from raydali.sources.coco import orientation, parsing, preprocessed
from raydali.sources.files.labels import Labels, narrowed, stored_pieces
from raydali.sources.files.whole import FileSource
from raydali.sources.source import Allocate, Unread
from raydali.sources.storage.containers import spread
from raydali.sources.storage.indexes import Index, index_each
from raydali.sources.storage.locations import locate_one
from raydali.sources.storage.names import Names
from raydali.sources.storage.ragged import host_bytes, runs, starts_of
from raydali.sources.storage.row_faults import Faults

_UNKNOWN, _STORED, _UPRIGHT = range(3)
"""The frame in which an image was annotated."""
_PROBED_IMAGES, _IMAGES_A_PROBE = 512, 8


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
    annotation_frame: Literal["stored", "upright"] | None
    is_preprocessed: bool = False
    save_to: str | None = None


class CocoSource(FileSource):
    """Each image's bytes, boxes and labels, then its polygons and vertices or its mask, then its id."""

    def __init__(self, root: str, annotations: str, options: CocoOptions) -> None:
        if options.masks == "pixels":
            coco_masks.require_rasteriser()
        index, path = _index_of(annotations, options)
        names = Names(index["text"], index["text_starts"])
        is_large = (index["boxes"][:, 2:] >= np.float32(options.size_threshold)).all(axis=1)
        kept = np.flatnonzero(is_large & (options.include_iscrowd | ~index["crowds"]))
        kept = kept[index["owners"][kept].argsort(kind="stable")]
        counts = np.bincount(index["owners"][kept], minlength=len(names))
        images = np.arange(len(names))
        if not options.is_preprocessed:
            images = _chosen(names, index["ids"], options.images, path)
        if options.skip_empty:
            images = images[counts[images] > 0]
        objects = kept[runs(starts_of(counts)[images], counts[images])]
        firsts, sizes = starts_of(counts[images]), index["sizes"][images]
        if (options.ratio or options.masks == "pixels") and (sizes <= 0).any():
            name = names[images[(sizes <= 0).any(axis=1).argmax()]]
            raise DatasetError(f"In {path}, {name} needs a width and a height, for `ratio` and masks.")

        boxes, scales = (
            index["boxes"][objects],
            sizes[:, ::-1].repeat(counts[images], axis=0).astype(np.float32),
        )
        if options.ltrb:
            boxes[:, 2:] += boxes[:, :2]
        if options.ratio:
            boxes /= np.tile(scales, 2)
        if not options.remap_classes and index["class_ids"].dtype.kind == "S":
            raise DatasetError(
                f"The categories of {path} have ids that are text, and cannot be labels. Leave out "
                "`avoid_class_remapping`."
            )
        numbers = np.arange(1, len(index["class_ids"]) + 1) if options.remap_classes else index["class_ids"]
        classes = narrowed(numbers)[index["classes"][objects]]
        labels = [Labels(boxes, firsts), Labels(classes, firsts)]
        self._options, self._sizes, self._masks, shapes = options, sizes, None, None
        if options.masks is not None:
            shapes = coco_masks.Shapes.of(index, objects, firsts)
            if options.masks == "pixels":
                self._masks = shapes, classes
            else:
                if options.ratio:
                    shapes = replace(shapes, vertices=shapes.vertices / scales[shapes.vertex_owners()])
                labels += shapes.as_labels(2 if options.masks == "coordinates" else 1)
        if options.image_ids:
            labels.append(_id_labels(index["ids"][images]))
        names = names.take(images)
        if options.save_to is not None:
            ids = index["ids"][images] if options.image_ids else None
            extents = sizes if options.masks == "pixels" else None
            preprocessed.save(options.save_to, names, labels[0], labels[1], ids, shapes, extents)
        super().__init__(root, names, labels, _class_names(numbers, index.get("class_names")))

    def read(self, indices: Ints, allocate: Allocate) -> tuple[Batch, ...]:
        return self.read_fitting(indices, allocate, upright=True)

    def locate(self, indices: Ints, allocate: Allocate) -> Sequence[Batch | Unread]:
        return self.read(indices, allocate)

    @property
    def annotations(self) -> tuple[Labels, Labels, Ints]:
        """What is known without the images: their labels, their ids if asked for, and heights and widths."""
        return self._labels[1], self._labels[-1], self._sizes

    def read_fitting(self, indices: Ints, allocate: Allocate, upright: bool | None) -> tuple[Batch, ...]:
        """With annotations that fit the images when upright, or as stored. None leaves them as written."""
        outputs = list(super().read(indices, allocate))
        if self._options.is_preprocessed:  # They do not record the form of their boxes.
            upright = None
        turns, sizes = self._turns(outputs[0], self._sizes[indices], outputs[1].shapes[:, 0] > 0, upright)
        if (turns > 1).any():
            extents = np.ones_like(sizes) if self._options.ratio else sizes[:, ::-1]
            outputs[1] = orientation.turn_boxes(outputs[1], turns, extents, self._options.ltrb)
            if self._options.masks in ("polygons", "coordinates"):
                outputs[4] = orientation.turn_points(outputs[4], turns, extents)
        if self._masks is not None:
            shapes, classes = self._masks
            masks, reasons = [], {}
            for row, index in enumerate(indices.tolist()):
                try:
                    mask = shapes.draw(index, classes, *sizes[row].tolist())
                    masks.append(turn_upright(mask, int(turns[row])))
                except ValueError as error:
                    reasons[row] = str(error)
            if reasons:
                raise BadRowsError(reasons)
            outputs.insert(3, Batch.from_samples(masks, "HWC"))
        return tuple(outputs)

    def contents(self) -> str:
        """The boxes, labels and outlines that it returns."""
        arrays = [] if self._masks is None else vars(self._masks[0]).values()
        return digest_of(
            [super().contents().encode(), *(p for array in arrays for p in stored_pieces(array))]
        )

    def _turns(
        self, files: Batch, listed: Ints, has_objects: HostArray, upright: bool | None
    ) -> tuple[Ints, Ints]:
        """The orientation to apply to each image's annotations, and the height and width of their frame."""
        orientations, stored = orientation.orientations_of(files)
        if (orientations == 1).all():
            return orientations, listed
        frames = _frames(orientations, stored, listed)
        if self._options.annotation_frame is not None:
            frames[:] = _STORED if self._options.annotation_frame == "stored" else _UPRIGHT
        elif (
            upright is not None and (is_open := (frames == _UNKNOWN) & (orientations > 1) & has_objects).any()
        ):
            frames[is_open] = self._usual_frame
            (faults := Faults()).add(
                is_open & (frames == _UNKNOWN),
                "it has an EXIF orientation, and the sizes in the annotations do not show whether it was "
                'annotated before or after that is applied. Pass annotation_frame="stored" or "upright"',
            )
            faults.raise_any()
        if upright is None:
            turns = np.ones_like(orientations)
        elif upright:
            turns = np.where(frames == _STORED, orientations, 1)
        else:
            turns = np.where(frames == _UPRIGHT, orientation.INVERSE[orientations], 1)
        own = np.where(((frames == _UPRIGHT) & (orientations > 4))[:, None], stored[:, ::-1], stored)
        return turns, np.where((listed > 0).all(axis=1, keepdims=True), listed, own)

    @cached_property
    def _usual_frame(self) -> int:
        """The frame of the dataset's sideways images, if those among a fixed sample of it agree."""
        found, probed = set(), spread(len(self), _PROBED_IMAGES)
        waiting = np.array_split(probed, -(-len(probed) // _IMAGES_A_PROBE))
        while waiting:
            some = waiting.pop()
            try:
                files = super().read(some, host_bytes)[0]
            except BadRowsError as error:  # Those are reported at their own steps.
                rest = np.delete(some, list(error.reasons))
                waiting += [rest] if len(rest) else []
            else:
                found.update(_frames(*orientation.orientations_of(files), self._sizes[some]).tolist())
        found.discard(_UNKNOWN)
        return found.pop() if len(found) == 1 else _UNKNOWN


def _index_of(annotations: str, options: CocoOptions) -> tuple[Index, str]:
    """The annotations as arrays, and the path that messages name."""
    with_masks = options.masks is not None
    if options.is_preprocessed:
        index = preprocessed.load(annotations, options.image_ids, with_masks, options.masks == "pixels")
        return index, annotations
    location = locate_one(annotations, "annotations file")
    (index,) = index_each([location], f"coco:{with_masks}", lambda _: parsing.parse(location, with_masks))
    return index, location.path


def _frames(orientations: Ints, stored: Ints, listed: Ints) -> Ints:
    """A sideways image is wider than high in only one frame, and the annotations list its size in theirs."""
    agreement = np.sign(stored[:, 0] - stored[:, 1]) * np.sign(listed[:, 0] - listed[:, 1])
    shows = (orientations > 4) & (listed > 0).all(axis=1) & (agreement != 0)
    return np.where(shows, np.where(agreement > 0, _STORED, _UPRIGHT), _UNKNOWN)


def _id_labels(ids: HostArray) -> Labels:
    """A number each, or where the ids are text, its bytes."""
    if ids.dtype.kind != "S":
        return Labels(narrowed(ids)[:, None])
    lengths = np.char.str_len(ids).astype(np.int64)
    return Labels(ids.view(np.uint8)[runs(np.arange(len(ids)) * ids.itemsize, lengths)], starts_of(lengths))


def _chosen(names: Names, ids: Ints, wanted: Sequence[str] | None, path: str) -> Ints:
    if wanted is None:
        return ids.argsort(kind="stable")
    places = {names[place]: place for place in range(len(names))}
    for name in wanted:
        if name not in places:
            raise DatasetError(f"{path} has no image {name!r}. `images` must match its `file_name`s exactly.")
    return np.array([places[name] for name in wanted], np.int64)


def _class_names(numbers: Ints, names: HostArray | None) -> list[str] | None:
    """By label, with "" for the background and for gaps."""
    if names is None or not len(numbers) or numbers.min() < 0 or numbers.max() > 1 << 20:
        return None
    named = dict(zip(numbers.tolist(), names.tolist(), strict=True))
    return [named.get(label, "") for label in range(numbers.max() + 1)]
