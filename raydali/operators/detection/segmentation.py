"""`fn.segmentation`: choices among the pixels, objects and polygons of masks. They are made on the host."""

from dataclasses import KW_ONLY
from typing import Literal

import numpy as np

from raydali.batch import Batch, HostArray, Ints, strides_of
from raydali.cpu.detection.objects import find_objects
from raydali.cpu.threads import for_each_row
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.node import DataNode
from raydali.operators.base import FloatArgument, FloatsArgument, IntArgument, IntsArgument, Op, RandomOp
from raydali.operators.context import Context


class RandomMaskPixel(RandomOp, name="segmentation.random_mask_pixel"):
    """Draws the coordinates of one element of each mask, as int64.

    Args:
        masks: Any batch of numbers.
        foreground: Where it is not 0, only the foreground is drawn from, if the mask has any.
        threshold: Elements above it are foreground. By default 0.
        value: Elements equal to it are foreground, in place of `threshold`.
    """

    masks: DataNode
    _: KW_ONLY
    foreground: IntArgument = 0
    threshold: FloatArgument | None = None
    value: IntArgument | None = None

    def check(self) -> None:
        self.require_at_most_one("threshold", "value")

    def run(self, context: Context) -> Batch:
        shapes = context.peek(self.masks).shapes
        if not (shapes.shape[1] and shapes.all()):
            raise OperatorError("A mask must have at least one axis, and at least one element.")
        shares = context.draws(self.seed).uniform(1)[:, 0]
        chosen = (shares * shapes.prod(axis=1)).astype(np.int64)
        if rows := np.flatnonzero(context.scalars("foreground", np.bool_)).tolist():
            masks, thresholds = context.host(self.masks), context.scalars("threshold", default=0)
            values = context.scalars("value", np.int64, default=0)

            def choose(row: int) -> None:
                mask = masks.sample(row)
                found = np.flatnonzero(mask > thresholds[row] if self.value is None else mask == values[row])
                if len(found):
                    chosen[row] = found[int(shares[row] * len(found))]

            for_each_row(choose, rows)
        return Batch.from_dense(chosen[:, None] // strides_of(shapes) % shapes)


class RandomObjectBbox(RandomOp, name="segmentation.random_object_bbox"):
    """Draws a class and then one of its objects from each label map, and gives that object's box as int32.

    An object is a set of elements that have one label and are joined by their faces. Where none is drawn, or
    none qualifies, the box is the whole map. DALI's `cache_objects` has no effect.

    Args:
        labels: Maps of integers or bools, with any number of axes.
        foreground_prob: The chance that an object is drawn.
        background: The label that is no object. By default 0, or where `classes` has 0, the label below all
            of them.
        classes: The labels to draw from. By default all that the map holds.
        class_weights: The relative chance of each of `classes`, or without those, of each label from 0 up
            that is not the background.
        ignore_class: Gives all objects the same chance, whatever their classes.
        threshold: The least extent of a box on each axis, or on all.
        k_largest: Keeps only so many objects, those with the largest boxes: of the class that was drawn, or
            with `ignore_class`, of all.
        format: The outputs: the first corner and the extents, the first and the one-past-last corner, or
            those two corners in one vector.
        output_class: Adds an output with the object's label, or the background's for the whole map.
    """

    labels: DataNode
    _: KW_ONLY
    foreground_prob: FloatArgument = 1.0
    background: IntArgument | None = None
    classes: IntsArgument | None = None
    class_weights: FloatsArgument | None = None
    ignore_class: bool = False
    threshold: IntsArgument | None = None
    k_largest: int | None = None
    format: Literal["anchor_shape", "start_end", "box"] = "anchor_shape"
    output_class: bool = False

    tuning_hints = frozenset({"cache_objects"})

    @property
    def output_count(self) -> int:
        return (1 if self.format == "box" else 2) + self.output_class

    def check(self) -> None:
        if self.ignore_class and (self.output_class or self.given("classes", "class_weights")):
            raise ArgumentError("`ignore_class` excludes `classes`, `class_weights` and `output_class`.")
        self.require_within("foreground_prob", 0, 1)
        self.require_within("k_largest", 1)
        self.require_within("class_weights", 0)

    def run(self, context: Context) -> tuple[Batch, ...]:
        maps = context.host(self.labels)
        if maps.dtype.kind not in "iub" or not maps.ndim:
            raise OperatorError(
                f"It takes maps of integers, but got {maps.ndim}-D {maps.dtype}. Convert them with fn.cast."
            )
        least = context.per_sample("threshold", np.int64, default=1)
        if least.shape[1] not in (1, maps.ndim):
            raise OperatorError(f"`threshold` has {least.shape[1]} values for {maps.ndim} axes.")
        labels, classes, weights = self._classes(context)
        shares = context.draws(self.seed).uniform(3)
        starts, ends = np.zeros_like(maps.shapes), maps.shapes.copy()

        def choose(row: int) -> None:
            found, first, last = find_objects(maps.sample(row), int(labels[row]))
            objects = np.flatnonzero((last - first >= least[row]).all(axis=1))
            if not self.ignore_class:
                objects = objects[_of_one_class(found[objects], classes[row], weights[row], shares[row, 1])]
            if self.k_largest is not None:
                volumes = (last - first)[objects].prod(axis=1)
                objects = objects[np.argsort(-volumes, kind="stable")[: self.k_largest]]
            if len(objects):
                one = objects[int(shares[row, 2] * len(objects))]
                labels[row], starts[row], ends[row] = found[one], first[one], last[one]

        is_drawn = shares[:, 0] < context.scalars_within("foreground_prob", 0, 1)
        for_each_row(choose, np.flatnonzero(is_drawn).tolist())
        formats = {"anchor_shape": [starts, ends - starts], "start_end": [starts, ends]}
        tables = formats.get(self.format) or [np.hstack([starts, ends])]
        if self.output_class:
            if (wrong := labels != labels.astype(np.int32)).any():
                raise OperatorError(f"`output_class` gives int32, which cannot hold {labels[wrong][0]}.")
            tables.append(labels)
        return tuple(Batch.from_dense(table.astype(np.int32)) for table in tables)

    def _classes(self, context: Context) -> tuple[Ints, list[Ints | None], list[HostArray | None]]:
        """Each sample's background, and its classes and their weights where those are given."""
        backgrounds = context.scalars("background", np.int64, default=0).copy()
        classes, weights = self._lists(context, "classes"), self._lists(context, "class_weights")
        for row, (own, chances) in enumerate(zip(classes, weights, strict=True)):
            if own is not None and backgrounds[row] in own:
                if self.background is not None:
                    raise OperatorError(f"The background, {backgrounds[row]}, cannot be one of `classes`.")
                backgrounds[row] = int(own.min()) - 1
            if chances is None:
                continue
            if own is None:
                foreground = np.setdiff1d(np.arange(len(chances) + 1), backgrounds[row])
                own = classes[row] = foreground[: len(chances)]
            if len(own) != len(chances) or not ((chances >= 0) & np.isfinite(chances)).all():
                raise OperatorError(
                    f"`class_weights` needs a weight of 0 or more for each of the {len(own)} classes, but is "
                    f"{chances.tolist()}."
                )
        return backgrounds, classes, weights

    def _lists(self, context: Context, name: str) -> list[HostArray | None]:
        if isinstance(argument := getattr(self, name), DataNode):
            return [sample.ravel() for sample in context.host(argument).samples()]
        return [None if argument is None else np.ravel(argument)] * context.batch_size


class SelectMasks(Op, name="segmentation.select_masks"):
    """Keeps the polygons of some masks, in the order of `mask_ids`, and gives them and their vertices.

    All of a mask's polygons are kept, where DALI keeps only the last.

    Args:
        mask_ids: The masks to keep, each once.
        polygons: A row a polygon, as `fn.readers.coco` gives them: its mask, its first vertex, and one past
            its last.
        vertices: A row a vertex.
        reindex_masks: Numbers the masks by their places in `mask_ids`.
    """

    mask_ids: DataNode
    polygons: DataNode
    vertices: DataNode
    _: KW_ONLY
    reindex_masks: bool = False

    @property
    def output_count(self) -> int:
        return 2

    def run(self, context: Context) -> tuple[Batch, Batch]:
        ids, polygons, vertices = map(context.host, (self.mask_ids, self.polygons, self.vertices))
        if ids.dtype.kind not in "iu" or ids.ndim > 1:
            raise OperatorError(f"`mask_ids` must be a list of integers, but is {ids.ndim}-D {ids.dtype}.")
        if polygons.dtype.kind not in "iu" or polygons.ndim != 2 or (polygons.shapes[:, 1] != 3).any():
            raise OperatorError("`polygons` must have three integers a row.")
        if vertices.ndim != 2:
            raise OperatorError(f"`vertices` must have a row a vertex, but is {vertices.ndim}-D.")
        kept = list(map(self._select, ids.samples(), polygons.samples(), vertices.samples()))
        return Batch.from_samples([pair[0] for pair in kept]), Batch.from_samples([pair[1] for pair in kept])

    def _select(
        self, ids: HostArray, polygons: HostArray, vertices: HostArray
    ) -> tuple[HostArray, HostArray]:
        matches = ids.reshape(-1, 1) == polygons[:, 0]
        if not matches.any(axis=1).all() or (matches.sum(axis=0) > 1).any():
            raise OperatorError(
                f"`mask_ids` must name masks that have polygons, each once, but is {ids.tolist()} where the "
                f"masks are {np.unique(polygons[:, 0]).tolist()}."
            )
        places, rows = matches.nonzero()
        masks, firsts, lasts = polygons[rows].astype(np.int64).T
        if ((firsts < 0) | (lasts < firsts) | (lasts > len(vertices))).any():
            raise OperatorError(f"A polygon's vertices lie outside the {len(vertices)} that there are.")
        counts = lasts - firsts
        ends = counts.cumsum()
        chosen = np.arange(counts.sum()) + (lasts - ends).repeat(counts)
        table = np.column_stack([places if self.reindex_masks else masks, ends - counts, ends])
        return table.astype(polygons.dtype), vertices[chosen]


def _of_one_class(labels: Ints, classes: Ints | None, weights: HostArray | None, share: float) -> HostArray:
    """Which of these objects have the class that `share` picks among those that have any."""
    classes = np.unique(labels) if classes is None else classes
    bounds = (np.isin(classes, labels) * (1.0 if weights is None else weights.astype(np.float64))).cumsum()
    if not bounds.any():
        return np.zeros(len(labels), np.bool_)
    return np.asarray(labels == classes[bounds.searchsorted(share * bounds[-1], side="right")])
