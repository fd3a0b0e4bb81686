"""COCO's images and annotations."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

import numpy as np

from raydali.batch import Batch
from raydali.data.arrays import Arrays, Column
from raydali.data.dataset import Dataset, stored
from raydali.data.fields import BYTES, INTEGER, TEXT, Field
from raydali.data.formats.outputs import Outputs, Path, named
from raydali.data.samples import Query
from raydali.data.views import Extended
from raydali.graph.arguments import conform
from raydali.sources.coco.instances import CocoOptions, CocoSource
from raydali.sources.files.labels import Labels
from raydali.sources.files.whole import FileSource
from raydali.sources.source import Unread
from raydali.sources.storage.locations import locate_folder

_POINTS = Field(np.dtype(np.float32), 2)
_MASKS = {
    None: {},
    "polygons": {"polygons": Field(np.dtype(np.int32), 2), "vertices": _POINTS},
    "pixels": {"mask": Field(np.dtype(np.int32), 3, layout="HWC")},
}


class _Annotated(Outputs[CocoSource]):
    """The fields that must fit the image as it is decoded, and so need its file."""

    def _outputs(self, query: Query) -> Mapping[str, Batch | Unread]:
        if list(query.names) == ["image"]:
            return {"image": FileSource.read(self._source, query.indices, query.allocate)[0]}
        outputs = self._source.read_fitting(query.indices, query.allocate, query.upright)
        return dict(zip(self.fields, outputs, strict=False))


def coco(
    path: Path,
    file_root: Path,
    *,
    masks: Literal["polygons", "pixels"] | None = None,
    ltrb: bool = False,
    ratio: bool = False,
    size_threshold: float = 0.1,
    skip_empty: bool = False,
    include_iscrowd: bool = True,
    avoid_class_remapping: bool = False,
    annotation_frame: Literal["stored", "upright"] | None = None,
) -> Dataset:
    """The instances in the JSON file `path`, of the images in `file_root`.

    The fields are `image`, `boxes`, `labels`, `id`, `height`, `width` and `name`. `masks` adds `polygons` and
    `vertices`, or `mask`. The other arguments are those of `fn.readers.coco`.
    """
    options = CocoOptions(
        images=None,
        ltrb=conform("ltrb", ltrb, bool),
        ratio=conform("ratio", ratio, bool),
        size_threshold=conform("size_threshold", size_threshold, float),
        skip_empty=conform("skip_empty", skip_empty, bool),
        include_iscrowd=conform("include_iscrowd", include_iscrowd, bool),
        remap_classes=not conform("avoid_class_remapping", avoid_class_remapping, bool),
        masks=conform("masks", masks, Literal["polygons", "pixels"] | None),
        image_ids=True,
        annotation_frame=conform("annotation_frame", annotation_frame, Literal["stored", "upright"] | None),
    )
    root = locate_folder(conform("file_root", file_root, Path), "file_root")
    source = CocoSource(root, conform("path", path, Path), options)
    labels, ids, sizes = source.annotations
    classes = replace(INTEGER, rank=1, class_names=source.class_names)
    fields = {"image": BYTES, "boxes": _POINTS, "labels": classes, **_MASKS[masks]}
    if "mask" in fields:  # Its pixels are labels, and are merged as those are.
        fields["mask"] = replace(fields["mask"], class_names=source.class_names)
    known = {
        "labels": Column(classes, labels),
        "id": Column(INTEGER if ids.starts is None else TEXT, ids),
        "height": Column(INTEGER, Labels(sizes[:, 0].copy())),
        "width": Column(INTEGER, Labels(sizes[:, 1].copy())),
    }
    return stored(
        Extended(_Annotated(source, fields, source.names), Arrays(known), named(source.names)), path
    )
