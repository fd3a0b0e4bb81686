"""A Ray Dataset, whose rows can only be streamed, written to a file in which they are reached by number."""

import atexit
import hashlib
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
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

    The rows pass through this process, and must be the same on each rank and at a resume. For large data, use
    `write_parquet` and `data.parquet`.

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

    runs: dict[str, Any] = {}
    # Ray tells each block's types from its own rows, so a sparse column may start as all nulls.
    for schema, tables in itertools.groupby(_tables(dataset), lambda table: table.schema):
        runs[run := f"{file}.{len(runs)}"] = schema
        with pa.ipc.new_stream(run, schema) as writer:
            for table in tables:
                writer.write_table(table)
    if not runs:
        raise DatasetError("The Ray Dataset has no rows.")
    if len(runs) == 1:
        os.rename(run, file)
    else:
        _merge(runs, file)
    with pa.memory_map(file) as written:
        return hashlib.sha256(written.read_buffer()).hexdigest()[:32]


def _merge(schemas: Mapping[str, Any], file: str) -> None:
    """Moves the rows of these files into one, whose types hold them all."""
    import pyarrow as pa

    try:
        empty = pa.unify_schemas(list(schemas.values()), promote_options="permissive").empty_table()
        with pa.ipc.new_stream(file, empty.schema) as writer:
            for run in schemas:
                with pa.OSFile(run) as source:
                    for batch in pa.ipc.open_stream(source):
                        tables = [empty, pa.table(batch)]
                        writer.write_table(pa.concat_tables(tables, promote_options="permissive"))
                os.remove(run)
    except (pa.ArrowInvalid, pa.ArrowTypeError, pa.ArrowNotImplementedError) as error:
        raise DatasetError(f"The Ray Dataset's rows must all fit one schema: {error}") from None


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
