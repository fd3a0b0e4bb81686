"""GPU outputs: the ring, its rules for reuse, and the other ways to the trainer's GPU."""

import gc
import itertools

import numpy as np
import pytest

from raydali.errors import DeviceError
from support.clusters import shared_ray  # noqa: F401
from support.loading import Stream, augmented, by_step, digest, gpu_bytes, numbered, on_host, undisturbed

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("shared_ray")]
WAYS = {
    "in_process": {"actors": 0},
    "ipc": {"transport": "ipc"},
    "object_store": {"transport": "object_store"},
}
SLOW_READ = """
extern "C" __global__ void slow_read(const int* batch, int* seen, int step) {
    for (long long start = clock64(); clock64() - start < 20000000;) {}
    seen[step] = *(volatile const int*)batch;
}"""


@pytest.mark.parametrize("way", WAYS)
def test_kept_batches_are_never_overwritten_and_outlive_the_loader(image_folder, way):
    pipeline = augmented(image_folder, "gpu")
    with Stream(pipeline, **WAYS[way]) as stream:
        kept = list(itertools.islice(stream, 40))
        later = stream.digests(60)
        stats = stream.loader.stats()
    del stream
    gc.collect()
    assert [digest(outputs) for outputs in kept] + later == undisturbed(pipeline, 100)
    assert all(batch.on_gpu for outputs in kept for batch in outputs)
    assert stats["transport"] == way
    images, labels = (batch.data for batch in kept[0])
    step_bytes = images.nbytes + labels.nbytes
    assert (
        stats["bytes"]
        == {
            "in_process": {"ipc": 0, "object_store": 0},
            "ipc": {"ipc": 99 * step_bytes, "object_store": step_bytes},
            "object_store": {"ipc": 0, "object_store": 100 * (images.size + labels.nbytes)},
        }[way]
    )


@pytest.mark.parametrize("way", WAYS)
def test_memory_is_reused_only_after_the_trainers_stream_has_passed_it(way):
    import cupy

    slow_read, seen = cupy.RawKernel(SLOW_READ, "slow_read"), cupy.empty(150, np.int32)
    side, addresses = cupy.cuda.Stream(non_blocking=True), set()
    with Stream(by_step(numbered, "gpu"), prefetch=3, **WAYS[way]) as stream:
        for step in range(len(seen)):
            with side:
                [batch] = next(stream)
            slow_read((1,), (1,), (batch.data, seen, np.int32(step)), stream=side)
            addresses.add(batch.data.data.ptr)
    side.synchronize()
    assert seen.get().tolist() == list(range(len(seen)))
    assert len(addresses) <= 12


def test_slots_follow_an_output_that_grows_and_outgrown_ones_are_freed():
    def growing(step):
        return [np.full(1 + 150_000 * min(step, 40), step, np.int32), np.full(step % 5, step, np.int32)]

    with Stream(by_step(lambda step: growing(step if step < 60 else step % 2), "gpu")) as stream:
        for step in range(60):
            np.testing.assert_array_equal(on_host(*next(stream)), np.concatenate(growing(step)))
        used = gpu_bytes()
        assert stream.numbers(1200) == [0, 1] * 600
        assert gpu_bytes() < used
        assert stream.loader.stats()["bytes"]["ipc"] > stream.loader.stats()["bytes"]["object_store"] / 2


def test_where_ipc_is_refused_the_object_store_is_used(monkeypatch, caplog):
    from cupy.cuda import runtime

    def refuse(pointer):
        raise runtime.CUDARuntimeError(801)

    monkeypatch.setattr(runtime, "ipcGetMemHandle", refuse)
    with Stream(by_step(numbered, "gpu")) as stream:
        assert stream.numbers(20) == list(range(20))
        assert stream.loader.stats()["transport"] == "object_store"
    assert "CUDA refuses to share memory" in caplog.text
    with (
        Stream(by_step(numbered, "gpu"), transport="ipc") as stream,
        pytest.raises(DeviceError, match="refuses"),
    ):
        stream.numbers(20)


@pytest.mark.parametrize(("gpus", "levels"), [(0, 1), (0.25, 0)])
def test_actors_placed_by_ray_feed_a_gpu_trainer(image_folder, gpus, levels):
    pipeline = augmented(image_folder, "gpu")
    with (
        Stream(pipeline, actors=2, placement="cluster", actor_options={"num_gpus": gpus}) as placed,
        Stream(pipeline, actors=0) as local,
    ):
        for ours, theirs in itertools.islice(zip(placed, local, strict=True), 20):
            for our, their in zip(ours, theirs, strict=True):
                assert (our.on_gpu, our.dtype, our.layout) == (True, their.dtype, their.layout)
                np.testing.assert_array_equal(our.shapes, their.shapes)
                np.testing.assert_allclose(on_host(our), on_host(their), 0, levels * (1 / 57 + 0.004))
        assert placed.loader.stats()["images"]["gpu" if gpus else "cpu"] == 80


def test_the_trainer_frees_the_memory_that_the_first_batch_arrived_in(image_folder):
    with Stream(augmented(image_folder, "gpu")) as stream:
        stream.digests(10)
        assert stream.loader._pool._receiver._device._outputs.total_bytes() == 0


def test_the_memory_limit_holds_or_says_what_is_needed(image_folder):
    pipeline, limit = augmented(image_folder, "gpu", side=1024, batch_size=8), 512 << 20
    expected = undisturbed(pipeline, 20)
    used = gpu_bytes()
    with Stream(pipeline, actors=0, gpu_memory_limit=limit) as stream:
        assert stream.digests(20) == expected
        assert gpu_bytes() - used <= limit
    with Stream(pipeline, gpu_memory_limit=limit) as stream:
        assert stream.digests(20) == expected
    with (
        Stream(pipeline, actors=0, gpu_memory_limit=limit // 4) as stream,
        pytest.raises(DeviceError, match="need 503,316,"),
    ):
        next(stream)


def test_a_slot_whose_lease_dies_in_a_cycle_is_reused_and_not_freed(monkeypatch):
    """The collector runs finalizers on all that a cycle holds, even on what then lives on."""
    from cupy.cuda import runtime

    from raydali.cuda.slots import SharedSlots

    ring, freed, free = SharedSlots(0), [], runtime.free
    monkeypatch.setattr(runtime, "free", lambda pointer: (freed.append(pointer), free(pointer)))
    cycle = [ring.lease(100)]
    cycle.append(cycle)
    pointer, other = cycle[0].slot.pointer, ring.lease(100)
    del cycle
    gc.collect()
    assert pointer not in freed
    assert ring.lease(100).slot.pointer == pointer
    ring.close()
    assert pointer in freed and other.slot.pointer not in freed
