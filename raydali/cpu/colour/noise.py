"""Adds random noise, keyed by each sample's position."""

from typing import Any

import numpy as np

from raydali.batch import Array, Batch, HostArray, saturate
from raydali.cpu.jobs import store
from raydali.cpu.threads import for_each_row
from raydali.jit import compiled
from raydali.order.draws import Draws, philox

_UNIT = np.float32(2.0**-24)
_TURN = np.float32(2 * np.pi)


def add_gaussian_noise(batch: Batch, draws: Draws, moments: HostArray) -> Array:
    """A flat buffer of the samples plus noise. `moments` has each one's float32 mean and deviation.

    Elements 4i to 4i + 3 of a sample take their noise from block i of its Philox sequence: two Box-Muller
    pairs, each made from the top 24 bits of two words. This is a stored format, like the draws themselves.
    """
    out = batch.with_data(np.empty_like(batch.data))

    def add(row: int) -> None:
        sample, target = batch.sample(row).ravel(), out.sample(row).ravel()
        noise = np.empty(-(-sample.size // 4) * 4, np.float32)
        mean, deviation = moments[row]
        _fill_normal(np.uint64(draws.key), np.uint64(draws.positions[row]), mean, deviation, noise)
        noisy = noise[: sample.size] + sample
        if target.dtype == np.uint8:
            store(noisy, target)
        else:
            target[:] = saturate(noisy, target.dtype)

    for_each_row(add, range(len(batch)))
    return out.data


@compiled
def _fill_normal(key: Any, position: Any, mean: Any, deviation: Any, noise: HostArray) -> None:
    for block in range(len(noise) // 4):
        for pair, bits in enumerate(philox(key, position, np.uint64(block))):
            low, high = (bits & np.uint64(0xFFFFFFFF)) >> np.uint64(8), bits >> np.uint64(40)
            radius = deviation * np.sqrt(np.float32(-2) * np.log(np.float32(low + np.uint64(1)) * _UNIT))
            angle = np.float32(high) * _UNIT * _TURN
            noise[4 * block + 2 * pair] = mean + radius * np.cos(angle)
            noise[4 * block + 2 * pair + 1] = mean + radius * np.sin(angle)
