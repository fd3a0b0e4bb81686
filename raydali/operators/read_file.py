"""`fn.io.file.read`."""

import os
import weakref
from dataclasses import KW_ONLY
from typing import Literal

import numpy as np

from raydali.batch import Batch
from raydali.counters import timed
from raydali.errors import ArgumentError, BadRowsError, OperatorError
from raydali.graph.node import DataNode
from raydali.operators.base import Op
from raydali.operators.context import Context
from raydali.sources.files.whole import WholeFiles
from raydali.sources.storage.names import Names

_names_read: weakref.WeakKeyDictionary[Context, dict[Op, Names]] = weakref.WeakKeyDictionary()
"""The paths that each `io.file.read` was given, as a later operator may fail after they have been freed."""


class ReadFile(Op, name="io.file.read"):
    """Returns the bytes of the file that each sample names.

    Args:
        filepaths: Each path or URL, as 1-D uint8. Paths count from the folder in which this was defined.
        device: Files are read on the host.
    """

    filepaths: DataNode
    _: KW_ONLY
    device: Literal["cpu"] | None = None

    tuning_hints = frozenset({"dont_use_mmap", "use_o_direct"})

    reads_storage = True

    def check(self) -> None:
        if self.filepaths.device == "gpu":
            raise ArgumentError("the paths must be on the host. Pass the node from before `.gpu()`.")
        self._files = WholeFiles(os.getcwd())

    def run(self, context: Context) -> Batch:
        paths = context.host(self.filepaths)
        if paths.dtype.name not in ("uint8", "int8") or paths.ndim != 1:
            raise OperatorError(
                f"It takes each path as 1-D uint8, but got {paths.ndim}-D {paths.dtype}. "
                "Make them with np.frombuffer(path.encode(), np.uint8)."
            )
        names = Names.cut_from(np.ascontiguousarray(paths.data), paths.offsets[:-1], paths.shapes[:, 0])
        _names_read.setdefault(context, {})[self] = names
        if not paths.data.all():  # Paths padded to one length are fine, but nothing may follow the padding.
            cut = [row for row in range(len(names)) if "\0" in names[row].rstrip("\0")]
            if cut:
                raise BadRowsError(dict.fromkeys(cut, "its path holds a NUL character"))
        with timed("read"):
            rows = np.arange(len(names))
            return self._files.read(names, rows, context.allocate, self._files.any_remote(names))

    def sample_name(self, context: Context, row: int) -> str | None:
        names = _names_read.get(context, {}).get(self)
        if names is None or len(names) != len(context.request.indices):
            return None
        return self._files.path(names[row].rstrip("\0"))
