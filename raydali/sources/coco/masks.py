"""The outlines of COCO's objects: polygons, or run lengths down the image's columns."""

from __future__ import annotations

import importlib
import itertools
from dataclasses import dataclass
from typing import Any

import numpy as np

from raydali.batch import HostArray, Ints
from raydali.cpu.decode import MAX_PIXELS
from raydali.errors import DatasetError
from raydali.sources.files.labels import Labels
from raydali.sources.storage.indexes import Index
from raydali.sources.storage.ragged import runs, starts_of

_MAX_COORDINATE = 1 << 20


def require_rasteriser() -> Any:
    """COCO's own library, as its way of filling polygons is what masks are scored against."""
    try:
        return importlib.import_module("pycocotools.mask")
    except ImportError:
        raise DatasetError("`pixelwise_masks` needs pycocotools: pip install pycocotools") from None


def parse(segmentation: Any) -> tuple[list[HostArray], HostArray]:
    """An annotation's polygons, each of shape (vertices, 2), and its run lengths."""
    if isinstance(segmentation, dict):
        counts = segmentation["counts"]
        return [], np.array(_expand(counts) if isinstance(counts, str) else counts, np.int32).ravel()
    if segmentation and not isinstance(segmentation[0], list):  # Some converters do not nest a sole polygon.
        segmentation = [segmentation]
    polygons = [np.array(polygon, np.float32).reshape(-1, 2) for polygon in segmentation or ()]
    if not all((np.abs(polygon) < _MAX_COORDINATE).all() for polygon in polygons):
        raise ValueError("its polygon has a vertex far outside any image")
    return polygons, np.empty(0, np.int32)


def box_around(segmentation: Any) -> list[float] | None:
    """The x, y, width and height of an outline, or None where there is none."""
    polygons, lengths = parse(segmentation)
    corners = np.concatenate([np.empty((0, 2)), *polygons])
    if lengths[1::2].any():
        height, bounds = int(segmentation["size"][0]), starts_of(lengths.astype(np.int64))
        if height < 1:
            raise ValueError("its mask has no height")
        is_filled = lengths[1::2] > 0
        left, top = divmod(bounds[1:-1:2][is_filled], height)
        right, bottom = divmod(bounds[2::2][is_filled] - 1, height)
        rows = (0, height) if (right > left).any() else (top.min(), bottom.max() + 1)
        corners = np.column_stack([(left.min(), right.max() + 1), rows])
    if not len(corners):
        return None
    return [*corners.min(axis=0).tolist(), *np.ptp(corners, axis=0).tolist()]


def _expand(text: str) -> list[int]:
    """Compressed run lengths: signed groups of five bits, each a difference from the run two before."""
    lengths: list[int] = []
    value = shift = 0
    for character in text:
        group = ord(character) - 48
        value, shift = value | (group & 31) << shift, shift + 5
        if shift > 64:
            raise ValueError("its run lengths are damaged")
        if not group & 32:
            value -= (group & 16) << shift - 4
            lengths.append(value + (lengths[-2] if len(lengths) > 2 else 0))
            value = shift = 0
    return lengths


@dataclass(frozen=True, eq=False)
class Shapes:
    """The outlines of all images' objects. Each table of starts ends with the total.

    Attributes:
        objects: Where each image's objects start.
        polygons: Where each object's polygons start.
        corners: Where each polygon's vertices start.
        vertices: Their x and y.
        run_starts: Where each object's run lengths start.
        run_lengths: Runs outside and inside the object, by turns.
    """

    objects: Ints
    polygons: Ints
    corners: Ints
    vertices: HostArray
    run_starts: Ints
    run_lengths: HostArray

    @classmethod
    def of(cls, index: Index, chosen: Ints, firsts: Ints) -> Shapes:
        """The shapes of the chosen annotations."""

        def pick(counts: Ints, owners: Ints) -> tuple[Ints, Ints]:
            return starts_of(counts[owners]), runs(starts_of(counts)[owners], counts[owners])

        polygon_starts, polygons = pick(index["polygon_counts"], chosen)
        vertex_starts, vertices = pick(index["vertex_counts"], polygons)
        run_starts, lengths = pick(index["run_counts"], chosen)
        return cls(
            firsts,
            polygon_starts,
            vertex_starts,
            index["vertices"][vertices],
            run_starts,
            index["runs"][lengths],
        )

    def vertex_owners(self) -> Ints:
        return np.arange(len(self.polygons) - 1).repeat(np.diff(self.corners[self.polygons]))

    def as_labels(self, step: int) -> list[Labels]:
        """Each image's table of (object, first vertex, last vertex + 1), and its vertices."""
        firsts = self.polygons[self.objects]
        owners = np.arange(len(self.polygons) - 1).repeat(np.diff(self.polygons))
        objects, vertices = (
            starts[:-1].repeat(np.diff(firsts)) for starts in (self.objects, self.corners[firsts])
        )
        spans = [(ends - vertices) * step for ends in (self.corners[:-1], self.corners[1:])]
        table = np.column_stack([owners - objects, *spans]).astype(np.int32)
        return [Labels(table, firsts), Labels(self.vertices, self.corners[firsts])]

    def draw(self, image: int, classes: HostArray, height: int, width: int) -> HostArray:
        """The image's labels by pixel. Where objects overlap, the highest label shows, as in DALI."""
        if height * width > MAX_PIXELS:
            raise ValueError(f"its mask's {width} x {height} pixels pass the limit of {MAX_PIXELS:,}")
        rasteriser, columns = require_rasteriser(), np.zeros(width * height, np.int32)
        for item in sorted(range(self.objects[image], self.objects[image + 1]), key=classes.__getitem__):
            lengths = self.run_lengths[self.run_starts[item] : self.run_starts[item + 1]]
            ends = self.corners[self.polygons[item] : self.polygons[item + 1] + 1]
            polygons = [self.vertices[a:b].ravel().tolist() for a, b in itertools.pairwise(ends) if b - a > 2]
            if polygons:
                merged = rasteriser.merge(rasteriser.frPyObjects(polygons, height, width))
                lengths = np.array(_expand(merged["counts"].decode()))
            if len(lengths):
                if lengths.min() < 0 or lengths.sum(dtype=np.int64) != len(columns):
                    raise ValueError(
                        f"the run lengths of one of its masks do not fill {width} x {height} pixels"
                    )
                lengths = lengths.astype(np.int64)
                columns[runs(starts_of(lengths)[1:-1:2], lengths[1::2])] = classes[item]
        return columns.reshape(width, height).T[..., None]
