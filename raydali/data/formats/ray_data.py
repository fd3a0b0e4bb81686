"""A Ray Dataset, whose rows can only be streamed, written to a file in which they are reached by number."""

import atexit
import hashlib
import os
import shutil
import tempfile
from collections.abc import Iterator
from typing import Any

import numpy as np

from raydali.batch import Batch
from raydali.data.dataset import Dataset
from raydali.data.fields import Field, to_arrow
from raydali.data.formats.outputs import Path
from raydali.data.formats.tables import arrow
from raydali.errors import ArgumentError, DatasetError
from raydali.graph.arguments import conform
from raydali.sources.storage.cache import Cache
from raydali.sources.storage.remote import is_remote

_ROWS_A_BATCH = 256
_FILE = "rows.arrow"  # A split goes by this name and the row's number.


def from_ray(dataset: Any, path: Path | None = None) -> Dataset:
    """Runs a Ray Dataset once, in order, and keeps its rows on disk. Each column is a field.

    Args:
        dataset: A `ray.data.Dataset`.
        path: A folder for the rows, which every node that loads must see. Equal rows are kept there once. By
            default they go in this node's cache folder, until this process ends.
    """
    if not (hasattr(dataset, "iter_batches") and hasattr(dataset, "map_batches")):
        raise ArgumentError(f"from_ray() takes a ray.data.Dataset, not a {type(dataset).__name__}.")
    if path is None:
        folder = tempfile.mkdtemp(dir=Cache("ray").folder())
        atexit.register(shutil.rmtree, folder, ignore_errors=True)
    elif is_remote(folder := conform("path", path, Path)):
        raise ArgumentError("`path` must be on a disk. For a bucket, use write_parquet() and data.parquet().")
    os.makedirs(folder, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as drafts:
        os.mkdir(draft := os.path.join(drafts, "draft"))
        target = os.path.join(folder, _write(dataset, os.path.join(draft, _FILE)))
        try:
            os.rename(draft, target)
        except OSError:  # Another rank, or an earlier run, has written the same rows.
            if not os.path.isfile(os.path.join(target, _FILE)):
                raise
    return arrow(os.path.join(target, _FILE))


def _write(dataset: Any, file: str) -> str:
    """Returns a digest of what it wrote."""
    import pyarrow as pa

    if (first := next(tables := _tables(dataset), None)) is None:
        raise DatasetError("The Ray Dataset has no rows.")
    with pa.ipc.new_stream(file, first.schema) as writer:
        writer.write_table(first)
        for table in tables:
            try:
                writer.write_table(table.select(first.column_names).cast(first.schema))
            except (pa.ArrowException, KeyError) as error:
                raise DatasetError(f"The Ray Dataset's rows must all have one schema: {error}") from None
    with pa.memory_map(file) as written:
        return hashlib.sha256(written.read_buffer()).hexdigest()[:32]


def _tables(dataset: Any) -> Iterator[Any]:
    import pyarrow as pa

    ordered = dataset.copy(dataset, _deep_copy=True)  # It has settings of its own.
    ordered.context.execution_options.preserve_order = True
    for table in ordered.iter_batches(batch_size=_ROWS_A_BATCH, batch_format="pyarrow"):
        yield pa.table([_plain(column.combine_chunks()) for column in table.columns], table.column_names)


def _plain(array: Any) -> Any:
    """Ray's tensors as nested lists."""
    if "tensor" not in getattr(array.type, "extension_name", ""):
        return array
    is_canonical = hasattr(array, "to_numpy_ndarray")
    batch = Batch.from_samples(list(array.to_numpy_ndarray() if is_canonical else array.to_numpy(False)))
    return to_arrow(batch, Field(np.dtype(batch.dtype), batch.ndim))
