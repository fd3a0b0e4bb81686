"""Nodes that join dynamic mode to `torchdata.nodes`. A loader made of them resumes exactly."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torchdata.nodes import BaseNode  # type: ignore[import-untyped, unused-ignore]

from raydali.errors import ArgumentError
from raydali.experimental.dynamic import _readers
from raydali.experimental.dynamic._device import Device
from raydali.experimental.dynamic.random import RNG, drawing_from, get_default_rng
from raydali.order.draws import derive_key

__all__ = ["DictMapper", "Reader", "ToTorch"]


class _Step(dict[str, Any]):
    """A step's values, and the key of the random numbers that are drawn for them."""

    def __init__(self, values: Any, key: int) -> None:
        super().__init__(values)
        self.key = key


class Reader(BaseNode[dict[str, Any]]):  # type: ignore[misc, unused-ignore]
    """Yields a dict of batches for each step of an epoch.

    Args:
        reader_type: A class of `ndd.readers`.
        batch_size: The samples of a step, or None to yield tensors one sample at a time.
        output_names: The dict's keys. By default the reader's own, or "data" and "label" for two outputs.
        **arguments: The reader's.
    """

    def __init__(
        self,
        reader_type: type[_readers.Reader],
        *,
        batch_size: int | None,
        output_names: Iterable[str] | None = None,
        **arguments: Any,
    ) -> None:
        super().__init__()
        if not (isinstance(reader_type, type) and issubclass(reader_type, _readers.Reader)):
            raise ArgumentError(f"Expected a class of ndd.readers, but got {reader_type!r}.")
        self._reader, self._batch_size = reader_type(**arguments), batch_size
        self._names = list(output_names or self._reader.keys or ("data", "label"))
        if len(self._names) != self._reader.output_count:
            raise ArgumentError(
                f"Pass `output_names`: a name for each of {self._reader.output_count} output(s)."
            )
        self._seed = get_default_rng().get_state()["seed"]
        self._epoch: Iterator[tuple[tuple[Any, ...], Any]] = iter(())

    def reset(self, initial_state: dict[str, Any] | None = None) -> None:
        super().reset(initial_state)
        if initial_state is not None:
            self._reader.set_state(initial_state["reader"])
            self._seed = initial_state["seed"]
        self._epoch = self._reader.begin_epoch(self._batch_size, whole=False)

    def next(self) -> dict[str, Any]:
        values, identity = next(self._epoch)
        return _Step(zip(self._names, values, strict=True), derive_key("node", self._seed, *identity))

    def get_state(self) -> dict[str, Any]:
        return {"reader": self._reader.get_state(), "seed": self._seed}

    def get_metadata(self) -> dict[str, Any]:
        """The dataset's size and sharding."""
        return self._reader.get_metadata()


class _Stage(BaseNode[Any]):  # type: ignore[misc, unused-ignore]
    """A node whose only state is its source's."""

    def __init__(self, source: BaseNode[dict[str, Any]]) -> None:
        super().__init__()
        self._source = source
        self._gpu = Device("gpu")  # A prefetcher's thread does not inherit the trainer's current GPU.

    def reset(self, initial_state: dict[str, Any] | None = None) -> None:
        super().reset(initial_state)
        self._source.reset(initial_state and initial_state["source"])

    def get_state(self) -> dict[str, Any]:
        return {"source": self._source.state_dict()}


class DictMapper(_Stage):
    """Replaces one entry of each step by what `map_fn` makes of it.

    Behind a `Reader`, the random operators in `map_fn` are keyed by the step, so they repeat after a resume.
    """

    def __init__(
        self, source: BaseNode[dict[str, Any]], map_fn: Callable[[Any], Any], key: str = "data"
    ) -> None:
        super().__init__(source)
        self._map_fn, self._key = map_fn, key

    def next(self) -> dict[str, Any]:
        step = next(self._source)
        if self._key not in step:
            raise ArgumentError(f"DictMapper: `key` is {self._key!r}, but a step has {list(step)}.")
        rng = RNG(step.key) if isinstance(step, _Step) else get_default_rng()
        with self._gpu, drawing_from(rng):
            mapped = {**step, self._key: self._map_fn(step[self._key])}
        return _Step(mapped, rng()) if isinstance(step, _Step) else mapped


class ToTorch(_Stage):
    """Turns each step into a tuple of `torch.Tensor`s. If any entry is on a GPU, all are moved there.

    Args:
        source: Yields dicts of batches or tensors.
        output_stream: The stream that will use them. By default the one that is current now.
    """

    def __init__(
        self, source: BaseNode[dict[str, Any]], output_stream: torch.cuda.Stream | None = None
    ) -> None:
        super().__init__(source)
        if not isinstance(output_stream, torch.cuda.Stream | None):
            raise ArgumentError(f"`output_stream` must be a torch.cuda.Stream, but is {output_stream!r}.")
        self._stream = output_stream
        if output_stream is None and torch.cuda.is_initialized():
            self._stream = torch.cuda.current_stream()

    def next(self) -> tuple[torch.Tensor, ...]:
        values = list(next(self._source).values())
        gpu = next((value.device for value in values if value.device.device_type == "gpu"), None)
        if gpu is None:
            return tuple(value.torch() for value in values)
        with torch.cuda.stream(self._stream):
            return tuple(value.to_device(gpu).torch() for value in values)
