"""Evaluates a pointwise formula in one launch. Each formula is compiled once, whatever its numbers."""

import cupy
import numpy as np

from raydali.batch import Array, Ints, offsets_of
from raydali.cuda.compiler import C_TYPES, kernel
from raydali.cuda.lane import upload
from raydali.cuda.rows import launch_over_rows
from raydali.fusion.terms import Leaf, Step, Term


def evaluate(term: Term, shapes: Ints, out: Array | None) -> Array:
    offsets = offsets_of(shapes)
    out = cupy.empty(int(offsets[-1]), term.dtype) if out is None else out
    sizes, operands = np.diff(offsets), _Operands(shapes)
    launch = kernel("pointwise.cu", "evaluate", FORMULA=operands.code_for(term), OUT=term.dtype)
    entries = np.column_stack([sizes, offsets[:-1], shapes, *operands.views])
    table = upload(np.concatenate([np.array(operands.words, np.int64), entries.ravel()]))
    counts = map(np.int32, (len(operands.words), len(operands.views), shapes.shape[1]))
    launch_over_rows(launch, sizes, (table, *counts), out)
    return out


class _Operands:
    """Writes a formula as C++, and gathers the tables from which the kernel's `Reader` reads."""

    def __init__(self, shapes: Ints) -> None:
        self.words: list[int] = []
        self.views: list[Ints] = []
        self._shapes = shapes
        self._buffers: list[Array] = []  # Their addresses are in use until the kernel is queued.

    def code_for(self, term: Term) -> str:
        kind = f"<{C_TYPES[term.dtype.name]}>"
        if isinstance(term, Step):
            explicit = kind if term.function in ("convert", "saturated") else ""
            return f"formula::{term.function}{explicit}({', '.join(map(self.code_for, term.operands))})"
        if isinstance(term, Leaf):
            return f"read.{self._access(term)}{kind}({self._address(term.batch.data)}, {self._view(term)})"
        if isinstance(term, np.generic):
            self.words.append(int.from_bytes(term.tobytes().ljust(8, b"\0"), "little", signed=True))
            return f"read.scalar{kind}({len(self.words) - 1})"
        return f"read.table{kind}({self._address(term)})"

    def _access(self, leaf: Leaf) -> str:
        sizes = np.diff(leaf.batch.offsets)[leaf.rows]
        if (sizes == self._shapes.prod(axis=1)).all():
            return "aligned"
        return "single" if (sizes == 1).all() else "broadcast"

    def _address(self, data: Array) -> int:
        self._buffers.append(upload(data) if isinstance(data, np.ndarray) else data)
        self.words.append(self._buffers[-1].data.ptr)
        return len(self.words) - 1

    def _view(self, leaf: Leaf) -> int:
        starts = leaf.batch.offsets[leaf.rows]
        self.views.append(np.column_stack([starts, leaf.strides_within(self._shapes.shape[1])]))
        return len(self.views) - 1
