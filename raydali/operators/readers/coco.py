"""`fn.readers.coco`."""

import math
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
from raydali.sources.storage.remote import is_remote

_SETTLED_BY_SAVING = (
    "images",
    "ltrb",
    "ratio",
    "size_threshold",
    "skip_empty",
    "include_iscrowd",
    "avoid_class_remapping",
    "annotation_frame",
    "save_preprocessed_annotations",
)


class Coco(Reader, name="readers.coco"):
    """Reads a COCO dataset, and returns each image's bytes, its boxes (M, 4) and their labels (M,).

    On request, the polygons and their vertices or else the mask follow, and last the image's id.
    Boxes, vertices and masks are turned to fit the image as the pipeline decodes it, which by default is
    upright, as its EXIF data says. Where your own code decodes the images, they stay as annotated.

    Labelling tools show an image either upright or as stored. For a sideways image that is not square, its
    `width` and `height` in the JSON tell which. Any other follows the sideways ones among 512 images.

    An annotation without a `bbox` gets the box of its outline. One with neither, or of an image that is not
    listed, is left out. Crowds given as run lengths are drawn too.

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
        save_preprocessed_annotations: Writes what this reader returns, but the images, in DALI's format.
        save_preprocessed_annotations_dir: The local folder that it is written to.
        preprocessed_annotations: Such a folder, in place of `annotations_file`. Images, boxes and labels are
            returned as they were chosen and saved, and are never turned.
    """

    _: KW_ONLY
    file_root: Path
    annotations_file: Path | None = None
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
    save_preprocessed_annotations: bool = False
    save_preprocessed_annotations_dir: Path | None = None
    preprocessed_annotations: Path | None = None

    argument_aliases: ClassVar[Mapping[str, str]] = {
        "dump_meta_files": "save_preprocessed_annotations",
        "dump_meta_files_path": "save_preprocessed_annotations_dir",
        "meta_files_path": "preprocessed_annotations",
        "save_img_ids": "image_ids",
    }

    @property
    def output_count(self) -> int:
        return 3 + 2 * (self.polygon_masks or self.masks) + self.pixelwise_masks + self.image_ids

    def check(self) -> None:
        super().check()
        if self.polygon_masks + self.masks + self.pixelwise_masks > 1:
            raise ArgumentError("`polygon_masks`, `masks` and `pixelwise_masks` exclude each other.")
        if bool(self.annotations_file) == bool(self.preprocessed_annotations):
            raise ArgumentError("pass either `annotations_file` or `preprocessed_annotations`.")
        for name in _SETTLED_BY_SAVING if self.preprocessed_annotations else ():
            if getattr(self, name) != getattr(Coco, name):
                raise ArgumentError(
                    f"`{name}` cannot change `preprocessed_annotations`. Pass it when they are saved."
                )
        folder = os.fspath(self.save_preprocessed_annotations_dir or "")
        if self.save_preprocessed_annotations and (not folder or is_remote(folder)):
            raise ArgumentError("`save_preprocessed_annotations_dir` must name a local folder to save to.")

    def open(self) -> CocoSource:
        root = locate_folder(os.fspath(self.file_root), "file_root")
        masks: Literal["polygons", "coordinates", "pixels"] | None = None
        if self.polygon_masks or self.masks or self.pixelwise_masks:
            masks = "polygons" if self.polygon_masks else "coordinates" if self.masks else "pixels"
        is_preprocessed, folder = bool(self.preprocessed_annotations), self.save_preprocessed_annotations_dir
        options = CocoOptions(
            images=self.images,
            ltrb=self.ltrb,
            ratio=self.ratio,
            size_threshold=-math.inf if is_preprocessed else self.size_threshold,
            skip_empty=self.skip_empty,
            include_iscrowd=self.include_iscrowd,
            remap_classes=not (self.avoid_class_remapping or is_preprocessed),
            masks=masks,
            image_ids=self.image_ids,
            annotation_frame=self.annotation_frame,
            is_preprocessed=is_preprocessed,
            save_to=os.fspath(folder) if folder and self.save_preprocessed_annotations else None,
        )
        return CocoSource(
            root, os.fspath(self.annotations_file or self.preprocessed_annotations or ""), options
        )

    def as_dataset(self) -> data.Dataset | None:
        if not self.annotations_file:
            return None
        kept = {name: getattr(self, name) for name in ("size_threshold", "skip_empty", "include_iscrowd")}
        return data.coco(self.annotations_file, self.file_root, **kept)

    def run(self, context: Context) -> tuple[Batch, ...]:
        source = context.sources[self]
        assert isinstance(source, CocoSource)
        with timed("read"):
            return source.read_fitting(self.indices(context), context.allocate, self.is_upright(context))
