"""Fills samples with keyed random numbers."""

import numpy as np

from raydali.batch import Array, HostArray, Ints
from raydali.order.draws import Draws


def standard_numbers(draws: Draws, sizes: Ints, normal: bool) -> Array:
    """A flat float64 buffer with the first `sizes[r]` uniform or normal numbers of each position r."""
    count = int(sizes.max())
    return first_of_each(draws.normal(count) if normal else draws.uniform(count), sizes)


def first_of_each(numbers: HostArray, sizes: Ints) -> HostArray:
    """The first `sizes[r]` numbers of each row r, laid end to end."""
    count = numbers.shape[1]
    return numbers.ravel() if sizes.min() == count else numbers[np.arange(count) < sizes[:, None]]
