"""Times a stream of batches."""

import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch

WARM_UP_SECONDS = 1.5  # For each loader's buffers to reach their sizes.


def endless(epochs: Iterable[Any]) -> Iterator[Any]:
    """The batches of one epoch after another."""
    while True:
        yield from epochs


def rate(
    batches: Iterator[Any],
    step: Callable[[Any], object] | None = None,
    *,
    seconds: float = 0.5,
    runs: int = 5,
    warm_up: int = 12,
) -> float:
    """Samples a second, as the median of `runs`. Each batch is a tensor, or anything with a `len`.

    `step` is called with each batch. The warm-up must outlast the loader's prefetch.
    """

    def consume() -> int:
        batch = next(batches)
        if step is not None:
            step(batch)
        return len(batch)

    for _ in range(warm_up):
        consume()
    rates = []
    for _ in range(runs):
        _wait_for_trainer()
        samples, start = 0, time.perf_counter()
        while time.perf_counter() < start + seconds:
            samples += consume()
        _wait_for_trainer()
        rates.append(samples / (time.perf_counter() - start))
    return statistics.median(rates)


def _wait_for_trainer() -> None:
    # Waiting for the whole device would also wait for an in-process loader's prefetch.
    if torch.cuda.is_available():
        torch.cuda.current_stream().synchronize()
