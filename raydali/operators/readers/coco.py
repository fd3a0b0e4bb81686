"""`fn.readers.coco`."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY
from typing import ClassVar, Literal

from raydali import data
from raydali.batch import Batch
from raydali.counters import timed
from raydali.errors import ArgumentError
from raydali.operators.base import Path
from raydali.operators.context import Context
from raydali.operators.readers.reader import Reader
from raydali.sources.coco.instances import CocoOptions, CocoSource
from raydali.sources.storage.locations import locate_folder


class Coco(Reader, name="readers.coco"):
    """Reads a COCO dataset, and returns each image's bytes, its boxes (M, 4) and their labels (M,).

    On request, the polygons and their vertices or else the mask follow, and last the image's id.
    Boxes, vertices and masks are turned to fit the image as the pipeline decodes it, which by default is
    upright, as its EXIF data says. Where your own code decodes the images, they stay as annotated.

    Args:
        file_root: The folder of the images.
        annotations_file: The JSON file of instances. It is parsed once, and the result is cached.
        images: The file names to read, in order. By default all, in the order of their ids.
        ltrb: Gives boxes as left, top, right and bottom, rather than x, y, width and height.
        ratio: Gives boxes and vertices as fractions of the image's size.
        size_threshold: Objects whose width or height is less than this many pixels are left out.
        skip_empty: Leaves out images without objects.
        include_iscrowd: Whether to keep the objects that are marked as crowds.
        avoid_class_remapping: Keeps the categories' ids, rather than numbering them from 1 as listed.
        polygon_masks: Also returns each polygon's (object, first vertex, last vertex + 1), and the vertices.
        masks: Like `polygon_masks`, but counts coordinates rather than vertices, as old versions of DALI did.
        pixelwise_masks: Also returns each pixel's label, int32 in HWC order. It needs pycocotools.
        image_ids: Also returns the image's id, which is 1-D uint8 where the ids are text.
        annotation_frame: Whether images with an EXIF orientation were annotated as "stored" or "upright".
            By default the widths and heights in the annotations tell, and an image is a bad sample where
            they cannot.
    """

    _: KW_ONLY
    file_root: Path
    annotations_file: Path
    images: Sequence[str] | None = None
    ltrb: bool = False
    ratio: bool = False
    size_threshold: float = 0.1
    skip_empty: bool = False
    include_iscrowd: bool = True
    avoid_class_remapping: bool = False
    polygon_masks: bool = False
    masks: bool = False
    pixelwise_masks: bool = False
    image_ids: bool = False
    annotation_frame: Literal["stored", "upright"] | None = None

    argument_aliases: ClassVar[Mapping[str, str]] = {"save_img_ids": "image_ids"}

    @property
    def output_count(self) -> int:
        return 3 + 2 * (self.polygon_masks or self.masks) + self.pixelwise_masks + self.image_ids

    def check(self) -> None:
        super().check()
        if self.polygon_masks + self.masks + self.pixelwise_masks > 1:
            raise ArgumentError("`polygon_masks`, `masks` and `pixelwise_masks` exclude each other.")

    def open(self) -> CocoSource:
        root = locate_folder(os.fspath(self.file_root), "file_root")
        masks: Literal["polygons", "coordinates", "pixels"] | None = None
        if self.polygon_masks or self.masks or self.pixelwise_masks:
            masks = "polygons" if self.polygon_masks else "coordinates" if self.masks else "pixels"
        options = CocoOptions(
            images=self.images,
            ltrb=self.ltrb,
            ratio=self.ratio,
            size_threshold=self.size_threshold,
            skip_empty=self.skip_empty,
            include_iscrowd=self.include_iscrowd,
            remap_classes=not self.avoid_class_remapping,
            masks=masks,
            image_ids=self.image_ids,
            annotation_frame=self.annotation_frame,
        )
        return CocoSource(root, os.fspath(self.annotations_file), options)

    def as_dataset(self) -> data.Dataset:
        kept = {name: getattr(self, name) for name in ("size_threshold", "skip_empty", "include_iscrowd")}
        return data.coco(self.annotations_file, self.file_root, **kept)

    def run(self, context: Context) -> tuple[Batch, ...]:
        source = context.sources[self]
        assert isinstance(source, CocoSource)
        with timed("read"):
            return source.read_fitting(self.indices(context), context.allocate, self.is_upright(context))
