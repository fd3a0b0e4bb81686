"""raydali for Hugging Face's Accelerate."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from accelerate import Accelerator
from accelerate.data_loader import DataLoaderStateMixin
from accelerate.state import GradientState
from accelerate.utils import send_to_device

from raydali.errors import ArgumentError
from raydali.integrations.torch.trainers import Layout, TrainerIterator

__all__ = ["PreparedLoader", "prepare"]


def prepare(accelerator: Accelerator, batches: TrainerIterator) -> PreparedLoader:
    """Does for one of `raydali.integrations.torch`'s loaders what `accelerator.prepare` does for PyTorch's.

    `gather_for_metrics` then gives each sample once and in the epoch's order, `accumulate` knows the epoch's
    end, `save_state` and `load_state` keep the position, and `skip_first_batches` reads none that it skips.

    The last step is short on one rank and padded on several. After `load_state`, continue with `for epoch in
    range(batches.epoch, epochs)`. `skip_first_batches` counts from the epoch's start, and is then allowed but
    not needed.
    """
    is_alone = accelerator.num_processes == 1
    loader = PreparedLoader(accelerator, batches, Layout("partial" if is_alone else "pad", contiguous=True))
    if batches._given_last_batch == "partial" and not is_alone:
        raise ArgumentError(
            'Accelerate gathers only batches of one size, so leave last_batch="partial" out. '
            "gather_for_metrics removes the padding."
        )
    accelerator.register_for_checkpointing(loader)
    return loader


class PreparedLoader:
    """What `prepare` returns. It has the iterator's members too, such as `epoch`, `stats` and `close`."""

    def __init__(self, accelerator: Accelerator, batches: TrainerIterator, layout: Layout) -> None:
        if not isinstance(batches, TrainerIterator):
            raise ArgumentError(
                f"Expected a loader from raydali.integrations.torch, but got a {type(batches).__name__}."
            )
        _check_division(accelerator, batches)
        self._accelerator, self._batches, self._layout = accelerator, batches, layout
        batches._lay_out(layout)
        self.batch_size = batches._batch_size
        self.total_batch_size = self.batch_size * batches._resolved_ranks().world_size

        # `skip_first_batches` builds a `DataLoader` of these. Its own generator spares the model's a draw.
        self.dataset, self.batch_sampler = _Dataset(batches.dataset), _Steps(self)
        self.collate_fn, self.generator = self.batch_sampler.take, torch.Generator()
        self.sampler = self.prefetch_factor = None
        self.num_workers, self.pin_memory = 0, False

    def __getattr__(self, name: str) -> Any:
        return getattr(super().__getattribute__("_batches"), name)

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        batches, accelerator = self._batches, self._accelerator
        batches._lay_out(self._layout)  # The same iterator may serve for training and for evaluation.
        loop, delivered = _ActiveLoop(), batches._cursor.next_loop.delivered
        loop.begin()
        try:
            for batch in batches:
                left, delivered = batches._ordering.length - delivered, batches._cursor.place.step.delivered
                if not delivered:
                    loop.end_of_dataloader = True
                    loop.remainder = left if left < self.total_batch_size else 0
                if accelerator.device_placement:
                    batch = send_to_device(batch, accelerator.device, non_blocking=accelerator.non_blocking)
                yield batch
        finally:
            loop.end()

    def state_dict(self) -> dict[str, Any]:
        return self._batches.state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        self._batches.load_state_dict(state)


class _ActiveLoop(DataLoaderStateMixin):  # type: ignore[misc, unused-ignore]
    """Tells Accelerate when the last step has come, and how many of its rows are samples."""

    def __init__(self) -> None:
        self.gradient_state = GradientState()


class _Dataset:
    """The loader's dataset, less the `__getitems__` that PyTorch would call with `_Steps`' empty batches."""

    __getitems__ = None

    def __init__(self, dataset: Any) -> None:
        self._dataset = dataset

    def __getattr__(self, name: str) -> Any:
        return getattr(super().__getattribute__("_dataset"), name)

    def __getitem__(self, index: Any) -> Any:
        return self._dataset[index]

    def __len__(self) -> int:
        return len(self._dataset)


class _Steps:
    """A batch sampler whose batches name no sample, with a `collate_fn` that takes the current step."""

    def __init__(self, loader: PreparedLoader) -> None:
        self._loader, self.set_epoch = loader, loader.set_epoch
        self._loop: Iterator[Any] | None = None
        self._number = 0

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[list[int]]:
        self._loop = None
        try:
            for number in range(len(self)):
                self._number = number
                yield []
            next(self._loop or iter(()), None)  # Only a loop that has run out is sure to use its epoch.
        finally:
            self._loop = None

    def take(self, samples: list[Any]) -> Any:
        if self._loop is None:
            self._loader._batches._lay_out(self._loader._layout)
            self._loader._batches._skip(self._number)
            self._loop = iter(self._loader)
        return next(self._loop)


def _check_division(accelerator: Accelerator, batches: TrainerIterator) -> None:
    for name, default in ("split_batches", False), ("dispatch_batches", False), ("even_batches", True):
        if getattr(accelerator, name) not in (None, default):
            raise ArgumentError(
                f"Each rank loads its own batches, so leave Accelerate's {name}={not default} out."
            )
    parallelism = accelerator.parallelism_config
    expected = accelerator.num_processes // (parallelism.non_data_parallel_size if parallelism else 1)
    if (world_size := batches._resolved_ranks().world_size) != expected:
        raise ArgumentError(
            f"The iterator divides the dataset among {world_size} ranks, but Accelerate has {expected} "
            "data-parallel ones. Leave `rank` and `world_size` out, or with model parallelism pass the "
            "data-parallel ones."
        )
