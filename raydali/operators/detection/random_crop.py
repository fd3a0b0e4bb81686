"""`fn.random_bbox_crop`."""

from collections.abc import Sequence
from dataclasses import KW_ONLY
from typing import Literal

import numpy as np

from raydali.batch import Batch, HostArray, Ints, offsets_of
from raydali.counters import timed
from raydali.cpu.detection.crop_search import NO_CROP, Search, find_windows
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.node import DataNode
from raydali.operators.base import Floats, IntsArgument, RandomOp
from raydali.operators.context import Context
from raydali.operators.detection.boxes import count_boxes, require_label_counts
from raydali.printable import log

_BOX_LAYOUTS = ("xyXY", "xyWH", "xyzXYZ", "xyzWHD")
_MOST_ATTEMPTS = 1_000_000
_ROUNDING = 1e-5  # Boxes that were computed in float32 pass the image's edge by about this much.


class RandomBboxCrop(RandomOp, name="random_bbox_crop"):
    """Draws a crop window that suits a sample's boxes, as SSD does, and moves the boxes into it.

    It returns the window's corner (x, y) and extents (width, height), which `fn.slice` and
    `fn.decoders.image_slice` take; the boxes that stay; their labels, if given; and their indices, if asked
    for. Where there are boxes, a window must keep one and reach a threshold drawn from `thresholds`.

    Unlike in DALI, a window is never rejected for the fixed `aspect_ratio` that was just imposed on it, so
    `allow_no_crop` keeps the whole image less often. Where no window can suit the boxes, it raises after a
    million attempts, unless `total_num_attempts` settles for the best.

    Args:
        boxes: float32 rows of four coordinates, or six for volumes, as fractions of the image. On the host.
        labels: One label, or one row of them, a box.
        thresholds: The overlaps to choose from.
        threshold_type: Whether an overlap is the intersection over the union, or over the box's area.
        all_boxes_above_threshold: Whether every box must reach the threshold, rather than one.
        allow_no_crop: Adds the whole image to the choices, as one more threshold. Not with `crop_shape`.
        scaling: The range of each of the window's extents, as a fraction of the image's. By default (1, 1).
        aspect_ratio: The range of its width over its height: in pixels if `input_shape` is given, and else
            in fractions of the image. By default (1, 1). Volumes can have three: x/y, x/z and y/z. A ratio
            with no range is imposed on the longest extent, even where the window then overhangs.
        crop_shape: The window's extents in pixels, in place of `scaling` and `aspect_ratio`. The window is
            then returned in pixels too. It needs `input_shape`.
        input_shape: The image's extents in pixels.
        shape_layout: The order of those extents. By default "WH" or "WHD".
        bbox_layout: The order of a box's coordinates: x, y and z for its start, then X, Y and Z for its end
            or W, H and D for its extents. By default "xyXY".
        ltrb: False is short for `bbox_layout="xyWH"`.
        bbox_prune_threshold: The share of a box that must lie inside the window for the box to stay. By
            default it stays if its centre does.
        num_attempts: How many windows to try before drawing another threshold.
        total_num_attempts: How many to try before settling for the best. By default a million are tried,
            and then an error is raised.
        quiet: Settles for the best without logging a warning.
        output_bbox_indices: Also returns where each box that stays was in the input.
    """

    boxes: DataNode
    labels: DataNode | None = None
    _: KW_ONLY
    thresholds: Floats = 0.0
    threshold_type: Literal["iou", "overlap"] = "iou"
    all_boxes_above_threshold: bool = True
    allow_no_crop: bool = True
    scaling: Sequence[float] | None = None
    aspect_ratio: Sequence[float] | None = None
    crop_shape: IntsArgument | None = None
    input_shape: IntsArgument | None = None
    shape_layout: str | None = None
    bbox_layout: str | None = None
    ltrb: bool | None = None
    bbox_prune_threshold: float | None = None
    num_attempts: int = 1
    total_num_attempts: int = -1
    quiet: bool = False
    output_bbox_indices: bool = False

    @property
    def output_count(self) -> int:
        return 3 + (self.labels is not None) + self.output_bbox_indices

    @property
    def sees_whole_batch(self) -> bool:
        return not self.bbox_layout  # A sample without boxes takes its number of axes from the others.

    def check(self) -> None:
        if self.on_gpu:
            raise ArgumentError("it runs on the host. Call .gpu() on its results instead.")
        for pair in (("crop_shape", "scaling"), ("crop_shape", "aspect_ratio"), ("bbox_layout", "ltrb")):
            self.require_at_most_one(*pair)
        if self.crop_shape is not None and self.input_shape is None:
            raise ArgumentError("`crop_shape` needs `input_shape`, to scale the boxes.")
        if not self.constant("thresholds") or not self.total_num_attempts:
            raise ArgumentError("`thresholds` must not be empty, and `total_num_attempts` must not be 0.")
        self.require_within("thresholds", 0, 1)
        self.require_within("bbox_prune_threshold", 0, 1)
        self.require_within("num_attempts", 1)
        self.require_length("scaling", 2)
        self.require_length("aspect_ratio", 2, 6)
        for name in self.given("scaling", "aspect_ratio"):
            low, high = np.reshape(getattr(self, name), (-1, 2)).T
            if not ((low >= 0) & (low <= high) & (high > 0)).all():
                raise ArgumentError(f"`{name}` must be (low, high) with 0 <= low <= high, and high above 0.")
        if self.bbox_layout and sorted(self.bbox_layout) not in map(sorted, _BOX_LAYOUTS):
            raise ArgumentError(f"`bbox_layout` must hold the letters of one of {', '.join(_BOX_LAYOUTS)}.")
        if self.shape_layout and sorted(self.shape_layout) not in map(sorted, ("WH", "WHD")):
            raise ArgumentError("`shape_layout` must hold the letters of WH or WHD.")

    def run(self, context: Context) -> tuple[Batch, ...]:
        batch = context.host(self.boxes)
        ndim = len(self.bbox_layout) // 2 if self.bbox_layout else 2 + bool((batch.shapes[:, 1:] == 6).any())
        counts, (columns, has_extents) = count_boxes(batch, 2 * ndim), self._box_format(ndim)
        corners = _corners(batch.data.reshape(-1, 2 * ndim)[:, columns], has_extents)
        firsts, rows = offsets_of(counts[:, None]), np.repeat(np.arange(len(batch)), counts)
        sizes, fixed = (
            self._extents(context, "input_shape", ndim, 1),
            self._extents(context, "crop_shape", ndim, 0),
        )
        may_skip = self.allow_no_crop and self.crop_shape is None
        thresholds = np.array([*(self.constant("thresholds") or ()), *[NO_CROP] * may_skip])
        draws = context.draws(self.seed)
        search, key = self._search(ndim), np.uint64(draws.key)
        with timed("search"):
            windows, found, kept = find_windows(
                search, thresholds, key, draws.positions, corners, firsts, sizes, fixed
            )
        self._report(found)

        starts, extents, rows = windows[:, 0], windows[:, 1] - windows[:, 0], rows[kept]
        moved = ((corners[kept] - starts[rows, None]) / extents[rows, None]).clip(0, 1)
        moved[:, 1] -= moved[:, 0] * has_extents
        boxes = np.empty((len(rows), 2 * ndim), np.float32)
        boxes[:, columns] = moved.reshape(boxes.shape)
        if self.crop_shape is not None:
            starts, extents = np.rint(starts * sizes), np.rint(extents * sizes)
        left = np.bincount(rows, minlength=len(batch))
        outputs = [Batch.from_dense(part.astype(np.float32)) for part in (starts, extents)]
        outputs.append(Batch(boxes.ravel(), np.column_stack([left, np.full_like(left, 2 * ndim)])))
        if self.labels is not None:
            outputs.append(kept_labels(context.host(self.labels), counts, kept, left))
        if self.output_bbox_indices:
            outputs.append(Batch((np.flatnonzero(kept) - firsts[rows]).astype(np.int32), left[:, None]))
        return tuple(outputs)

    def _box_format(self, ndim: int) -> tuple[list[int], bool]:
        """The columns that hold a box's start and then the rest, and whether the rest is its extents."""
        has_extents = "W" in self.bbox_layout if self.bbox_layout else self.ltrb is False
        letters = "xyz"[:ndim] + ("WHD" if has_extents else "XYZ")[:ndim]
        return [(self.bbox_layout or letters).index(letter) for letter in letters], has_extents

    def _extents(self, context: Context, name: str, ndim: int, absent: float) -> HostArray:
        if not self.given(name):
            return np.full((context.batch_size, ndim), absent, np.float64)
        extents, letters = context.per_sample(name, np.float64), "WHD"[:ndim]
        layout = self.shape_layout or letters
        if not extents.shape[1] == len(layout) == ndim or not (extents >= 1).all():
            raise OperatorError(
                f"`{name}` needs {ndim} extents of at least 1 in the order {layout!r}, without the channels."
            )
        return np.ascontiguousarray(extents[:, [layout.index(letter) for letter in letters]])

    def _search(self, ndim: int) -> Search:
        ratios, (low, high) = tuple(self.aspect_ratio or (1.0, 1.0)), self.scaling or (1.0, 1.0)
        if len(ratios) > 2 and ndim == 2:
            raise OperatorError("`aspect_ratio` has three ranges, but the boxes are 2-D.")
        ratios *= 6 // len(ratios)
        return Search(
            scaling=(low, high),
            ratios=tuple(zip(ratios[::2], ratios[1::2], strict=True)),
            attempts=self.num_attempts,
            limit=self.total_num_attempts if self.total_num_attempts > 0 else _MOST_ATTEMPTS,
            by_union=self.threshold_type == "iou",
            all_boxes=self.all_boxes_above_threshold,
            prune=-1.0 if self.bbox_prune_threshold is None else self.bbox_prune_threshold,
            settles=self.total_num_attempts > 0,
        )

    def _report(self, found: HostArray) -> None:
        if found.all():
            return
        if self.total_num_attempts < 0:
            raise OperatorError(
                f"None of {_MOST_ATTEMPTS:,} windows suited a sample's boxes. Lower `thresholds`, set "
                "`allow_no_crop`, or set `total_num_attempts` to settle for the best."
            )
        if not self.quiet:
            log.warning(
                "%s: no window suited %d sample(s), which got the best one tried. quiet=True hides this.",
                self,
                np.count_nonzero(~found),
            )


def _corners(rows: HostArray, has_extents: bool) -> HostArray:
    corners = np.array(rows, np.float64, order="C").reshape(len(rows), 2, rows.shape[1] // 2)
    corners[:, 1] += corners[:, 0] * has_extents
    start, end = corners[:, 0], corners[:, 1]
    wrong = ~((start >= -_ROUNDING) & (start <= end) & (end <= 1 + _ROUNDING)).all(axis=1)
    if wrong.any():
        raise OperatorError(
            f"The box {rows[wrong][0].tolist()} does not lie inside [0, 1] from start to end. Give boxes as "
            "fractions of the image (`ratio=True` in fn.readers.coco), and check `bbox_layout`."
        )
    return corners


def kept_labels(labels: Batch, counts: Ints, kept: HostArray, left: Ints) -> Batch:
    shapes = labels.shapes.copy() if labels.ndim else np.ones((len(labels), 1), np.int64)
    require_label_counts(shapes[:, 0], counts)
    shapes[:, 0] = left
    return Batch(labels.data[kept.repeat(shapes[:, 1:].prod(axis=1).repeat(counts))], shapes)
