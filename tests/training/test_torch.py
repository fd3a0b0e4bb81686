"""The PyTorch iterator, and the check that ranks agree."""

import threading
from pathlib import Path

import numpy as np
import pytest

from raydali import fn, pipeline_def, types
from raydali.loading import agreement
from raydali.plugin.pytorch import DALIGenericIterator
from support.numbered import NAMES, iterate, numbered, numbers
from support.programs import run_ranks

torch = pytest.importorskip("torch")
from raydali.integrations.torch import DistributedIterator  # noqa: E402
from raydali.integrations.torch.trainers import Layout  # noqa: E402


def test_tensors_hold_what_the_plain_iterator_gives(device):
    pipeline = numbered(10, gpu=device == "gpu", batch_size=4)
    with DistributedIterator(pipeline, NAMES, actors=0, sample_info=True) as batches:
        kept = list(batches)
        list(batches)
    for batch, expected in zip(kept, iterate(10, 4, sample_info=True), strict=True):
        assert [tensor.is_cuda for tensor in batch.values()] == [device == "gpu"] * 2 + [False] * 2
        for name, array in expected.items():
            torch.testing.assert_close(batch[name].cpu(), torch.from_numpy(array), rtol=0, atol=0)
        batch["noise"].mul_(2)


def test_every_dtype_crosses_over(device):
    dtypes = list(types.DALIDataType)

    @pipeline_def(batch_size=8)
    def pipeline():
        coins = fn.random.coin_flip()
        outputs = [fn.cast(coins, dtype=dtype) for dtype in dtypes]
        return [output.gpu() if device == "gpu" else output for output in outputs]

    with DistributedIterator(pipeline(), [dtype.name for dtype in dtypes], size=8, actors=0) as batches:
        (batch,) = batches
    for dtype in dtypes:
        array = batch[dtype.name].cpu().numpy()
        assert (array.dtype, array.tolist()) == (dtype.numpy, batch["INT32"].tolist())


def test_a_torch_device_can_keep_gpu_operators_on_the_cpu():
    pipeline = numbered(4, gpu=True, batch_size=4)
    with DistributedIterator(pipeline, NAMES, actors=0, device=torch.device("cpu")) as batches:
        assert [batch["noise"].device.type for batch in batches] == ["cpu"]


def test_scaling_lasts_when_a_framework_takes_the_iterator_over():
    with iterate(8, 4, DistributedIterator) as batches:
        batches.scale(1)
        batches._lay_out(Layout("partial", contiguous=False))  # As Lightning and Accelerate have it do.
        assert batches.stats()["actors"] == 1


def test_the_sampler_sets_the_epoch():
    with iterate(10, 4, DistributedIterator) as batches, iterate(10, 4) as plain:
        batches.sampler.set_epoch(np.int64(3))
        plain.set_epoch(3)
        assert (batches.epoch, numbers(batches)) == (3, numbers(plain))


@pytest.mark.gpu
@pytest.mark.parametrize("actors", [0, 1])
def test_a_busy_stream_reads_each_batch_before_it_is_reused(actors):
    with torch.cuda.stream(torch.cuda.Stream()):
        with DistributedIterator(numbered(400, gpu=True, batch_size=4), NAMES, actors=actors) as batches:
            copies = []
            for batch in batches:
                torch.cuda._sleep(10_000_000)
                copies.append(batch["number"].clone())
        assert torch.cat(copies).tolist() == numbers(iterate(400, 4))


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["distributed", "dali"])
@pytest.mark.parametrize("waits", [False, True], ids=["at once", "after the current stream"])
@pytest.mark.parametrize("actors", [0, 1])
def test_no_batch_changes_under_a_side_stream(actors, waits, kind):
    def load(gpu):
        pipeline = numbered(500, gpu=gpu, batch_size=4, name="reader")
        if kind == "distributed":
            return DistributedIterator(pipeline, NAMES, actors=actors)
        return (step[0] for step in DALIGenericIterator(pipeline, NAMES, reader_name="reader", actors=actors))

    side, copies = torch.cuda.Stream(), []
    for batch in load(gpu=True):
        if waits:
            side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(10_000_000)
            copies.append(batch["number"].clone())
        batch["number"].record_stream(side)
    side.synchronize()
    assert torch.cat(copies).tolist() == numbers(load(gpu=False))


def test_ranks_are_detected_and_told_when_they_disagree(tmp_path):
    outputs = run_ranks(Path(__file__).parent / "ranks/torch_ranks.py", 2, f"file://{tmp_path}/ranks")
    assert all("checked" in output for output in outputs)


def test_a_store_that_never_answers_does_not_hang_the_check(monkeypatch, caplog):
    released = threading.Event()
    monkeypatch.setattr(agreement, "_torch_board", lambda: lambda key, value: released.wait())
    monkeypatch.setattr(agreement, "_PATIENCE_SECONDS", 0.05)
    try:
        assert len(numbers(iterate(8, 2, rank=0, world_size=2))) == 4
    finally:
        released.set()
    assert "Could not check that the ranks agree" in caplog.text
