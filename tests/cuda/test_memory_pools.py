"""Batches differ in size, and a long run meets ever larger ones."""

import numpy as np
import pytest

pytestmark = pytest.mark.gpu
RISING_SIZES = range(20 << 20, 30 << 20, 100_000)


def test_a_lane_keeps_no_block_for_each_size():
    import cupy

    from raydali.cuda.lane import Lane

    with Lane(0).in_use() as lane:
        for size in RISING_SIZES:
            assert cupy.empty(size, np.uint8).data.mem.size >= size
    assert lane.memory.total_bytes() <= 2 * RISING_SIZES[-1]


def test_outputs_keep_no_block_for_each_size_and_stay_whole():
    from raydali.cuda.gpu import Gpu

    gpu = Gpu(0)
    with gpu.current():
        kept = gpu.empty(1000, np.dtype(np.uint8))
        kept.fill(7)
        for size in RISING_SIZES:
            gpu.empty(size, kept.dtype).fill(0)
        assert (kept.get() == 7).all()
    assert gpu._outputs.total_bytes() <= 2 * RISING_SIZES[-1]
