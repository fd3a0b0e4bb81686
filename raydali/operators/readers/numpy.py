"""`fn.readers.numpy`."""

import os
from collections.abc import Sequence
from dataclasses import KW_ONLY
from fnmatch import fnmatchcase
from typing import Literal

import numpy as np

from raydali.batch import Batch, HostArray, Ints, saturate
from raydali.counters import timed
from raydali.errors import ArgumentError, OperatorError
from raydali.operators.base import FloatsArgument, IntsArgument
from raydali.operators.context import Context
from raydali.operators.readers.file import FilesReader
from raydali.operators.tensors.axes import distinct_axes
from raydali.sources.files.class_folders import list_all
from raydali.sources.files.folders import Tree
from raydali.sources.files.npy import NumpySource
from raydali.sources.storage.names import Names

_ALL_FILES = "*.npy"
_STARTS = ("roi_start", "rel_roi_start")
_ENDS = ("roi_end", "rel_roi_end", "roi_shape", "rel_roi_shape")


class Numpy(FilesReader, name="readers.numpy"):
    """Reads one `.npy` file a sample, whole or a region of it. All must have one dtype and rank.

    Args:
        device: "gpu" copies the arrays to the GPU.
        file_filter: The pattern that the names of files under `file_root` must match.
        roi_start: Where the region starts. By default 0.
        rel_roi_start: Where it starts, as a fraction of each extent.
        roi_end: Where it ends. By default at the array's end.
        rel_roi_end: Where it ends, as a fraction of each extent.
        roi_shape: Its extents, in place of its end.
        rel_roi_shape: Its extents, as fractions of the array's.
        roi_axes: The axes that those coordinates refer to. By default all of them.
        out_of_bounds_policy: What becomes of a region that overhangs: an "error", "pad" or "trim_to_shape".
        fill_value: What "pad" fills in.
    """

    _: KW_ONLY
    device: Literal["cpu", "gpu"] | None = None  # type: ignore[assignment]
    file_filter: str = _ALL_FILES
    roi_start: IntsArgument | None = None
    rel_roi_start: FloatsArgument | None = None
    roi_end: IntsArgument | None = None
    rel_roi_end: FloatsArgument | None = None
    roi_shape: IntsArgument | None = None
    rel_roi_shape: FloatsArgument | None = None
    roi_axes: int | Sequence[int] | None = None
    out_of_bounds_policy: Literal["error", "pad", "trim_to_shape"] = "error"
    fill_value: float = 0.0

    tuning_hints = frozenset({"cache_header_information", "register_buffers", "use_o_direct"})

    def check(self) -> None:
        super().check()
        self.leave_out((), *_STARTS, *_ENDS)
        self.require_at_most_one(*_STARTS)
        self.require_at_most_one(*_ENDS)

    def open(self) -> NumpySource:
        if self.listed is not None:
            return NumpySource(self.root(), self._matching(self.listed))
        if self.file_list is not None:
            listing = self.read_list(self.file_list, label_columns=())
            return NumpySource(listing.root, self._matching(listing.names))
        patterns = self.constant("dir_filters")
        listing = list_all(Tree(self.root(), [self.file_filter], False, patterns or ()), patterns)
        source = NumpySource(listing.root, listing.names)
        source.pairs_by_name = self.pair_by_name
        source.version_1_listing = ", ".join(listing.version_1_files) or None
        return source

    def _matching(self, names: Names) -> Names:
        """DALI ignores the filter for listed files, so it is accepted only where it would drop none."""
        for row in range(len(names) if self.file_filter != _ALL_FILES else 0):
            if not fnmatchcase(os.path.basename(names[row]).lower(), self.file_filter.lower()):
                raise ArgumentError(
                    f"{self}: `file_filter` filters a folder's listing, not `file_list` or `files`, and "
                    f"{names[row]} does not match it. Leave one of them out."
                )
        return names

    def run(self, context: Context) -> tuple[Batch, ...]:
        if not self.given(*_STARTS, *_ENDS):
            return super().run(context)
        source = context.sources[self]
        assert isinstance(source, NumpySource)
        with timed("read"):
            arrays = source.arrays(self.indices(context))
        shapes = np.array([array.shape for array in arrays], np.int64)
        starts, ends = self._regions(context, shapes)
        inner_starts, inner_ends = starts.clip(0, shapes), ends.clip(0, shapes)
        overhangs = ((inner_starts != starts) | (inner_ends != ends)).any(axis=1)
        regions = []
        for row, array in enumerate(arrays):
            region = array[tuple(map(slice, inner_starts[row], inner_ends[row]))]
            if overhangs[row] and self.out_of_bounds_policy == "error":
                raise OperatorError(
                    f"The region from {starts[row].tolist()} to {ends[row].tolist()} overhangs the shape "
                    f"{array.shape} of {self.sample_name(context, row)}. Set `out_of_bounds_policy`."
                )
            if overhangs[row] and self.out_of_bounds_policy == "pad":
                padded = np.full(
                    ends[row] - starts[row], saturate(np.array([self.fill_value]), array.dtype)[0]
                )
                corner = (inner_starts[row] - starts[row]).clip(0)
                padded[tuple(map(slice, corner, corner + region.shape))], region = region, padded
            regions.append(region)
        return (Batch.from_samples(regions),)

    def _regions(self, context: Context, shapes: Ints) -> tuple[Ints, Ints]:
        rank = shapes.shape[1]
        axes = distinct_axes(self.constant("roi_axes") or range(rank), rank)
        whole = shapes[:, axes]

        def coordinates(name: str) -> HostArray:
            is_relative = name.startswith("rel_")
            values = context.per_sample(name, np.float32 if is_relative else np.float64)
            if values.shape[1] not in (1, len(axes)) or not np.isfinite(values).all():
                raise OperatorError(
                    f"`{name}` needs {len(axes)} finite value(s), one for each of `roi_axes`."
                )
            return np.asarray(values * (whole if is_relative else np.ones_like(whole)).astype(values.dtype))

        first, last = np.zeros(whole.shape), whole.astype(np.float64)
        for name in self.given(*_STARTS):
            first = coordinates(name)
        for name in self.given(*_ENDS):
            last = coordinates(name) + (first if "shape" in name else 0)
        if (last < first).any():
            raise OperatorError("The region ends before it starts.")
        starts, ends = np.zeros_like(shapes), shapes.copy()
        starts[:, axes], ends[:, axes] = saturate(first, np.int64), saturate(last, np.int64)
        return starts, ends
