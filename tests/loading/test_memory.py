"""Memory stays flat, on the host, in the object store and on the GPU."""

import gc
import os
import time

import psutil
import pytest

from support.clusters import actor_pids, shared_ray, still_running  # noqa: F401
from support.loading import Stream, augmented, bytes_left_in_store, gpu_bytes, store

pytestmark = pytest.mark.usefixtures("shared_ray")
MB = 1 << 20


def host_bytes(processes):
    return sum(info.rss - info.shared for info in map(psutil.Process.memory_info, processes))


def device_bytes(device):
    return gpu_bytes() if device == "gpu" else 0


def test_a_hundred_epochs_of_training_and_validation(image_folder, device):
    """A leak of the batches would come to 1.5 GB."""
    with (
        Stream(augmented(image_folder, device, side=256)) as training,
        Stream(augmented(image_folder, device, side=224), transport="object_store") as validation,
    ):
        processes = [psutil.Process(pid) for s in (training, validation) for pid in actor_pids(s.loader)]
        processes.append(psutil.Process())
        for epoch in range(120):
            if epoch == 20:
                warm = host_bytes(processes), device_bytes(device)
            for stream in (training, validation):
                for _ in range(6):
                    next(stream)
                    time.sleep(0.1 * (epoch in (10, 30)))  # All that is in flight arrives meanwhile.
            if epoch % 10 == 0:
                # Not the bytes used, which include dead objects until Ray's next sweep.
                assert store().object_store_bytes_primary_copy < 128 * MB
        assert host_bytes(processes) - warm[0] < 64 * MB
        assert device_bytes(device) - warm[1] < 64 * MB
    assert store().spilled_bytes_total == 0
    assert bytes_left_in_store() == 0


def test_iterators_that_are_made_and_dropped(image_folder, device):
    """Each starts a process, so this makes few unless RAYDALI_TEST_ITERATORS asks for more."""
    count = int(os.environ.get("RAYDALI_TEST_ITERATORS", 3))
    at_once = max(min(count // 5, (os.cpu_count() or 1) * 2 // 3), 1)
    me, usage = psutil.Process(), []
    for _ in range(count // at_once + 1):
        streams = [Stream(augmented(image_folder, device, side=512)) for _ in range(at_once)]
        actors = [psutil.Process(*actor_pids(stream.loader)) for stream in streams]
        assert len({stream.digests(4)[-1] for stream in streams}) == 1
        del streams
        assert not still_running(actors)
        gc.collect()
        usage.append((host_bytes([me]), device_bytes(device), me.num_fds(), me.num_threads()))
    growth = [last - first for first, last in zip(usage[0], usage[-1], strict=True)]
    assert all(grown <= most for grown, most in zip(growth, (64 * MB, 16 * MB, 8, 4), strict=True)), usage
    assert bytes_left_in_store() == 0
