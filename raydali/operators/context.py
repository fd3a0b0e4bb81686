"""What an operator sees while it computes a batch."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import DTypeLike

from raydali.batch import Batch, HostArray, Ints
from raydali.cuda.video.planes import Engines
from raydali.errors import BadRowsError, OperatorError
from raydali.fusion.clips import Clips
from raydali.fusion.plan import ImagePlan
from raydali.fusion.verdicts import Verdicts
from raydali.graph.node import DataNode
from raydali.graph.operator import Operator
from raydali.graph.scopes import Scope
from raydali.operators.generators import Generators
from raydali.operators.selection import Selection
from raydali.operators.values import Value, kernel_on, move, realise
from raydali.order.draws import Draws, derive_key
from raydali.order.schedule import Request
from raydali.order.unpaired import UnpairedOrder
from raydali.sources.source import Allocate, Source

F = TypeVar("F", bound=Callable[..., Any])


@dataclass(eq=False)
class Context:
    """One batch on its way through the graph.

    Attributes:
        request: The batch's seed, epoch, positions and samples. Inside a branch, only the branch's.
        seed: Keys the draws of operators that have no seed of their own.
        ordinals: Each operator's place among those of its name.
        sources: Each reader's opened dataset.
        has_gpu: False where the GPU's operators run on the CPU.
        allocate: Makes host buffers for sources to read into.
        unpaired: The order of each reader that does not follow the request's.
        generators: Lends the global random generators to users' code.
        replaces: Whether bad samples are replaced, so that an error in the user's code can be a sample's.
        attempts: By position, how many times a row's sample has been replaced.
        digests: What tells whether each external source gives the data that it gave before.
        verdicts: Where decoders report the images that fail. Without it they wait for the GPU, and raise.
        may_work_ahead: Whether the GPU is still busy with earlier batches, and there is room for more than so
            many bytes of what the host makes in its place.
        video_engines: The GPU's decoders of video, where they may be used.
        outer: A context for more rows, whose values this one shares, and this one's rows there.
        values: The outputs of the operators that have run and are still needed.
        operator: The operator now running.
        failed: The operator whose output held bad rows, once that has happened.
    """

    request: Request
    seed: int
    ordinals: Mapping[Operator[Any], int]
    sources: Mapping[Operator[Any], Source]
    has_gpu: bool
    allocate: Allocate
    unpaired: Mapping[Operator[Any], UnpairedOrder] = field(default_factory=dict)
    generators: Generators = field(default_factory=Generators)
    replaces: bool = False
    attempts: dict[int, int] = field(default_factory=dict)
    digests: dict[str, str] = field(default_factory=dict)
    verdicts: Verdicts | None = None
    may_work_ahead: Callable[[int], bool] = lambda _: False
    video_engines: Engines | None = None
    outer: tuple[Context, range] | None = None
    values: dict[Operator[Any], list[Value]] = field(default_factory=dict)
    operator: Operator[Any] = field(init=False)
    failed: Operator[Any] | None = None
    _rows: dict[Scope, Ints] = field(default_factory=dict)

    @property
    def batch_size(self) -> int:
        return len(self.request.positions)

    @property
    def on_gpu(self) -> bool:
        """Whether the running operator's work is done on the GPU."""
        return self.has_gpu and self.operator.on_gpu

    def part(self, request: Request, rows: range) -> Context:
        """The context of one of the steps that this one has together."""
        return replace(self, request=request, outer=(self, rows), values={}, _rows={})

    def kernel(self, cpu_kernel: F) -> F:
        """`cpu_kernel`, or its CUDA twin where the running operator is on the GPU."""
        return kernel_on(self.on_gpu, cpu_kernel)

    def peek(self, node: DataNode) -> Value:
        """The node's value as it stands, which is enough for its shapes, dtype and layout."""
        if (values := self.values.get(node.source)) is None:
            values = self.values[node.source] = self._share_of(node.source)
        return values[node.index]

    def rows_of(self, scope: Scope) -> Ints:
        """A branch's rows of the whole batch, in ascending order."""
        if scope not in self._rows:
            self._rows[scope] = self._find_rows(scope)
        return self._rows[scope]

    def batch(self, node: DataNode) -> Batch:
        """The node's batch, on whichever device it is."""
        try:
            batch = self.values[node.source][node.index] = realise(self.peek(node))
        except BadRowsError:
            self.failed = node.source
            raise
        return batch

    def input(self, node: DataNode) -> Batch:
        """The node's batch, on the running operator's device."""
        return self._batch_on(self.on_gpu, node)

    def host(self, node: DataNode) -> Batch:
        return self._batch_on(False, node)

    def samples(self, node: DataNode) -> Selection:
        """The node's samples, for a kernel that can read them wherever they lie in their buffer."""
        value = self.peek(node)
        return Selection.of(value if isinstance(value, Selection) else self.batch(node))

    def per_sample(self, name: str, dtype: DTypeLike = np.float32, default: Any = None) -> HostArray:
        """The running operator's argument, constant or not, with one row of numbers a sample. Read-only."""
        argument = getattr(self.operator, name)
        if not isinstance(argument, DataNode):
            constant = np.array(default if argument is None else argument, dtype).reshape(1, -1)
            return constant.repeat(self.batch_size, axis=0)
        batch = self.host(argument)
        if not batch.is_uniform:
            raise OperatorError(f"`{name}` must have the same shape for every sample.")
        rows: HostArray = batch.data.reshape(len(batch), batch.data.size // len(batch))
        is_truncated = rows.dtype.kind == "f" and np.dtype(dtype).kind in "iu"
        if is_truncated and (wrong := ~(np.abs(rows, dtype=np.float64) < 2.0**63)).any():
            raise OperatorError(f"`{name}` must hold 64-bit integers, but holds {rows[wrong][0]:g}.")
        return rows.astype(dtype, copy=False)

    def ragged(self, name: str) -> Batch:
        """Like `per_sample`, for an argument whose length may differ from sample to sample."""
        argument = getattr(self.operator, name)
        if isinstance(argument, DataNode):
            return self.host(argument)
        return Batch.from_dense(self.per_sample(name))

    def scalars(self, name: str, dtype: DTypeLike = np.float32, default: Any = None) -> HostArray:
        """Like `per_sample`, for an argument that is one number a sample."""
        rows = self.per_sample(name, dtype, default)
        if rows.shape[1] != 1:
            raise OperatorError(f"`{name}` must be one number a sample, but has {rows.shape[1]}.")
        return rows[:, 0]

    def scalars_within(self, name: str, lowest: float, highest: float = np.inf) -> HostArray:
        """Like `scalars`, with the check that `Op.require_within` makes of a constant."""
        values = self.scalars(name)
        if (outside := ~((values >= lowest) & (values <= highest))).any():
            raise OperatorError(
                f"`{name}` must lie in [{lowest}, {highest}], but is {values[outside][0]:g} for a sample."
            )
        return values

    def draws(self, own_seed: int | None) -> Draws:
        """The running operator's random numbers. Operators that share a seed of their own draw alike."""
        if own_seed is None or own_seed < 0:
            name, ordinal = self.operator.canonical_name, self.ordinals[self.operator]
            key = derive_key("draws", self.seed, name, ordinal, self.request.epoch)
        else:
            key = derive_key("seeded", own_seed, self.request.epoch)
        return Draws(key, self.request.positions)

    def _share_of(self, operator: Operator[Any]) -> list[Value]:
        assert self.outer is not None, "An operator runs after all that it reads."
        outer, rows = self.outer
        if operator.scope is not None:
            rows = range(*outer.rows_of(operator.scope).searchsorted([rows.start, rows.stop]).tolist())
        shares: list[Value] = []
        for index in range(operator.output_count):
            value = outer.peek(node := DataNode(operator, index))
            shares.append(
                (value if isinstance(value, ImagePlan | Clips | Selection) else outer.batch(node)).part(rows)
            )
        return shares

    def _find_rows(self, scope: Scope) -> Ints:
        if self.outer is not None and scope in self.outer[0]._rows:
            found, share = self.outer[0]._rows[scope], self.outer[1]
            return found[(found >= share.start) & (found < share.stop)] - share.start
        if scope.condition is None:
            return np.sort(np.concatenate([self.rows_of(member) for member in scope.members]))
        divided = scope.condition.source.scope
        if divided is None:
            return np.flatnonzero(self.batch(scope.condition).data == scope.side)
        rows = self.rows_of(divided)
        return rows[self.batch(scope.condition).data == scope.side] if len(rows) else rows

    def _batch_on(self, gpu: bool, node: DataNode) -> Batch:
        value = self.peek(node)
        if isinstance(value, Selection) and value.on_gpu != gpu and not value.batch.on_gpu:
            return replace(value, on_gpu=gpu).render()  # A constant travels once, and not once a sample.
        return move(self.batch(node), gpu)
