"""Dynamic mode's readers, which prefetch through the same loader as DALI's iterators."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any, ClassVar

from raydali.experimental.dynamic._engine import Cell
from raydali.experimental.dynamic._values import Batch, Tensor
from raydali.graph.arguments import require_integer
from raydali.graph.node import DataNode
from raydali.pipeline import Pipeline, program_of
from raydali.plugin.base_iterator import LastBatchPolicy, _DaliBaseIterator


class _Steps(_DaliBaseIterator):
    """Delivers the cells of each step, and passes over a last step that has no rows."""

    _delivers_empty_batches = False

    def __next__(self) -> list[Cell]:
        while not (delivery := self._advance()[0]).rows:
            pass
        source, indices = next(iter(program_of(self._pipes[0]).sources.values())), delivery.request.indices

        def origin(row: int) -> tuple[str, int]:
            return source.describe(int(indices[row])), int(indices[row])

        self.identity = (delivery.request.seed, delivery.request.epoch, int(delivery.request.positions[0]))
        return [Cell(output, None, origin) for output in delivery.outputs]


class Reader:
    """A dataset that is read an epoch at a time. It takes the arguments of its function in `fn.readers`.

    Args:
        last_batch_policy: `FILL` and `DROP` give every shard the same number of steps. `PARTIAL` gives each
            sample exactly once, as validation needs.
        max_batch_size: Has no effect.
    """

    _function: ClassVar[Callable[..., Any]]

    def __init__(
        self,
        *,
        last_batch_policy: LastBatchPolicy = LastBatchPolicy.FILL,
        max_batch_size: int | None = None,
        name: str = "reader",
        **arguments: Any,
    ) -> None:
        nodes = type(self)._function(name=name, **arguments)
        self.keys: list[str] | None = list(nodes) if isinstance(nodes, dict) else None
        if isinstance(nodes, dict | DataNode):
            nodes = list(nodes.values()) if isinstance(nodes, dict) else [nodes]
        self._pipeline, self._name, self._policy = Pipeline(batch_size=1), name, last_batch_policy
        self._pipeline.set_outputs(*nodes)
        self.output_count = len(nodes)
        self._steps = self._open(self._pipeline)
        self._is_restored = False

    def next_epoch(self, batch_size: int | None = None) -> Iterator[Any]:
        """Begins the next epoch, or after `set_state` the rest of one.

        Yields:
            A tuple of batches for each step, or of tensors for each sample where `batch_size` is None.
            Readers with named outputs yield dicts.
        """
        outputs = self.begin_epoch(batch_size)
        return (dict(zip(self.keys, step, strict=True)) if self.keys else step for step, _ in outputs)

    def begin_epoch(
        self, batch_size: int | None, whole: bool = True
    ) -> Iterator[tuple[tuple[Any, ...], Any]]:
        """Each step's outputs and identity. Unless `whole` is set, a finished epoch stays finished."""
        rows = 1 if batch_size is None else require_integer("batch_size", batch_size, 1)
        if not self._is_restored:
            self._steps.reset()
        if rows != self._pipeline.batch_size:
            self._pipeline.batch_size = rows
            self._steps = self._open(self._steps)
        steps, self._is_restored = iter(self._steps) if whole else self._steps, False
        kind = Tensor if batch_size is None else Batch
        return ((tuple(map(kind._of, cells)), steps.identity) for cells in iter(steps.__next__, None))

    def get_metadata(self, batch_size: int | None = None) -> dict[str, Any]:
        """The dataset's size and sharding, as `Pipeline.reader_meta` gives them for any batch size."""
        return self._pipeline.reader_meta(self._name)

    def get_state(self) -> str:
        """Where the reader stands, as JSON."""
        return self._steps.checkpoints()[0].decode()

    def set_state(self, state: str) -> None:
        """Makes `next_epoch` carry on from what `get_state` returned."""
        self._steps._streams[0].restore(state)
        self._is_restored = True

    def _open(self, source: Pipeline | _Steps) -> _Steps:
        names = [str(number) for number in range(self.output_count)]
        return _Steps(source, names, reader_name=self._name, last_batch_policy=self._policy, actors=0)
