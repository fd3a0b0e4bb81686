"""What the PyTorch and JAX iterators hand out, in process and through Ray actors."""

import json
import math
import os
import pickle
import threading

import jax
import numpy as np
import pytest
import torch

import raydali
from raydali import SampleError, fn, pipeline_def
from raydali.errors import ArgumentError, OperatorError
from raydali.plugin import jax as dax
from raydali.plugin import pytorch
from raydali.plugin.base_iterator import LastBatchPolicy
from raydali.plugin.pytorch import DALIClassificationIterator, DALIGenericIterator, DALIRaggedIterator
from support.clusters import shared_ray  # noqa: F401
from support.numbered import NAMES, numbered
from support.programs import run_python
from support.running import real_dali


def test_a_subclass_may_read_dalis_private_attributes_and_wrap_next(device):
    class Pairs(DALIClassificationIterator):
        def __len__(self):
            assert (self._reader_name, self._last_batch_policy, self._num_gpus) == (
                "R",
                LastBatchPolicy.PARTIAL,
                1,
            )
            return math.ceil(self._size_no_pad / self._shards_num / self.batch_size)

        def __next__(self):
            (step,) = super().__next__()
            return step["data"], step["label"]

    pipeline = numbered(10, False, device == "gpu", batch_size=2, name="R", shard_id=1, num_shards=2)
    pairs = Pairs(pipeline, reader_name="R", last_batch_policy=LastBatchPolicy.PARTIAL, actors=0)
    kept = [numbers for numbers, _ in pairs]
    pairs.close()
    assert (len(pairs), kept[0].is_cuda) == (3, device == "gpu")
    assert [numbers.tolist() for numbers in kept] == [[5, 6], [7, 8], [9]]


def test_ragged_outputs_equal_dalis(device):
    rows = [
        np.arange(math.prod(shape), dtype=np.float32).reshape(shape) + 1 for shape in [(2, 3), (1, 4), (3, 1)]
    ]

    def first_step(dali, plugin, device):
        @dali.pipeline_def(batch_size=3, num_threads=1, device_id=None)
        def define():
            sources = rows, [row.ravel() for row in rows], [row[0, :1] for row in rows]
            return tuple(dali.fn.external_source([source], cycle=True, device=device) for source in sources)

        tags = ["sparse_list", "sparse_coo", "dense"]
        (step,) = next(plugin.DALIRaggedIterator(define(), tags, size=3, output_types=tags))
        return (
            [t.tolist() for t in step["sparse_list"]],
            step["sparse_coo"].to_dense().tolist(),
            step["dense"].tolist(),
        )

    reference = raydali, pytorch
    if device == "cpu":
        reference = real_dali(), pytest.importorskip("nvidia.dali.plugin.pytorch")
    assert first_step(raydali, pytorch, device) == first_step(*reference, "cpu")


def test_sparse_tensors_of_any_rank_and_the_advice_to_use_them():
    rows = [np.ones((2, 1)), np.full((1, 3), 2.0)]
    make = pipeline_def(lambda: fn.external_source([rows]), batch_size=2)
    (step,) = next(
        DALIRaggedIterator(make(), ["x"], output_types=[DALIRaggedIterator.SPARSE_COO_TAG], actors=0)
    )
    assert step["x"].to_dense().tolist() == [[[1, 0, 0], [1, 0, 0]], [[2, 2, 2], [0, 0, 0]]]
    with pytest.raises(OperatorError, match=r"'x'.*different shapes.*DALIRaggedIterator"):
        next(DALIGenericIterator(make(), ["x"], actors=0))


def test_threads_end_with_the_iterator_though_its_pipeline_lives_on():
    before, pipeline = set(threading.enumerate()), numbered(8, batch_size=2)
    steps = DALIGenericIterator(pipeline, NAMES, actors=0)
    next(steps)
    started = set(threading.enumerate()) - before
    del steps
    assert started and not any(thread.is_alive() for thread in started)
    assert json.loads(pipeline.checkpoint())["offset"] == 2
    assert len(pickle.loads(pickle.dumps(pipeline)).run()[0]) == 2


def test_feed_ndarray(device):
    numbers, noise = numbered(4, False, device == "gpu", batch_size=3).run()
    target = torch.empty(3, dtype=torch.int32, device=device.replace("gpu", "cuda"))
    stream = torch.cuda.Stream() if device == "gpu" else None
    assert pytorch.feed_ndarray(numbers, target, stream) is target
    assert target.tolist() == [0, 1, 2]
    assert pytorch.feed_ndarray(noise[1], torch.empty(2)).tolist() == noise.as_cpu().at(1).tolist()
    with pytest.raises(ArgumentError, match="must match"):
        pytorch.feed_ndarray(noise.as_tensor(), target)


def test_to_torch_type():
    numbers, noise = numbered(4, False, batch_size=3).run()
    assert pytorch.to_torch_type[numbers.dtype] is torch.int32
    assert pytorch.to_torch_type[noise.dtype] is torch.float32


def test_a_failed_step_moves_no_pipeline(tmp_path):
    files = [tmp_path / name for name in "abcd"]
    for file in files[:2]:
        file.write_bytes(b"x")
    make = pipeline_def(lambda shard: fn.readers.file(files=files, shard_id=shard, num_shards=2, name="R")[1])
    steps = DALIGenericIterator(
        [make(shard, batch_size=2) for shard in range(2)], ["x"], reader_name="R", actors=0
    )
    with pytest.raises(SampleError, match="sample 2"):
        next(steps)
    for file in files[2:]:
        file.write_bytes(b"x")
    assert [part["x"].flatten().tolist() for part in next(steps)] == [[0, 1], [2, 3]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"output_map": ["x"]}, "1 name"),
        ({"output_map": ["x", "x"]}, "must differ"),
        ({"size": 4, "reader_name": "R"}, "exclude each other"),
        ({"size": 0}, "`size` must be at least 1"),
        ({"reader_name": "Reader"}, "named readers: 'R'"),
        ({"auto_reset": "maybe"}, "`auto_reset` must be"),
        ({"last_batch_policy": "drop"}, "must be a LastBatchPolicy"),
        ({"actors": -1}, "`actors` must be at least 0"),
        ({"pipelines": numbered}, "Call it"),
        ({"pipelines": [numbered(8, batch_size=2), numbered(8, batch_size=4)]}, "one batch size"),
    ],
)
def test_bad_arguments_are_named(arguments, message):
    with pytest.raises(ArgumentError, match=message):
        DALIGenericIterator(
            **{"pipelines": numbered(8, batch_size=2, name="R"), "output_map": NAMES, **arguments}
        )


def test_jax_stacks_pipelines_and_refuses_partial(device):
    pipelines = [
        numbered(8, False, device == "gpu", batch_size=2, shard_id=s, num_shards=2) for s in range(2)
    ]
    step = next(dax.DALIGenericIterator(pipelines, NAMES, 8, actors=0))
    assert isinstance(step["number"], jax.Array)
    assert (step["number"].tolist(), step["noise"].shape) == ([[0, 1], [4, 5]], (2, 2, 2))
    with pytest.raises(ArgumentError, match="FILL or DROP"):
        dax.DALIGenericIterator(pipelines, NAMES, last_batch_policy=LastBatchPolicy.PARTIAL)


def test_peeking_uses_nothing_up():
    make = dax.clu.peekable_data_iterator(numbered.__wrapped__, NAMES, reader_name="R", actors=0)
    steps = make(5, False, batch_size=2, name="R")
    assert steps.peek_async().result() is steps.reset().peek() is next(iter(steps))
    assert steps.peek()["number"].tolist() == [2, 3]
    resumed = make(5, False, batch_size=2, name="R", checkpoints=steps.checkpoints())
    for iterator in steps, resumed:
        found = [(step["number"].tolist(), iterator.is_nonpadding.tolist()) for step in iterator]
        assert found == [([2, 3], [True, True]), ([4, 0], [True, False])]


def test_an_iterator_that_takes_over_gets_the_batch_that_was_peeked_at():
    make = dax.clu.peekable_data_iterator(numbered.__wrapped__, NAMES, reader_name="R", actors=0)
    steps = make(6, False, batch_size=2, name="R")
    next(steps)
    assert steps.peek()["number"].tolist() == [2, 3]
    successor = dax.DALIGenericIterator(steps, NAMES, reader_name="R", actors=0)
    assert [step["number"].tolist() for step in successor] == [[2, 3], [4, 5]]


SEVERAL_DEVICES = """
import jax, numpy as np, pytest
from jax.sharding import Mesh, NamedSharding, PartitionSpec as P
from raydali.plugin.jax import DALIGenericIterator, clu, data_iterator
from support.numbered import NAMES, numbered

def iterate(decorator=data_iterator, batch_size=8, **placement):
    return decorator(numbered.__wrapped__, NAMES, reader_name="R", **placement)(
        40, False, batch_size=batch_size, name="R"
    )

devices = jax.devices()
flat = NamedSharding(Mesh(np.array(devices[::-1]), ("data",)), P("data"))
step = next(iterate(sharding=flat))
assert step["number"].tolist() == [0, 1, 10, 11, 20, 21, 30, 31] and step["noise"].sharding == flat
assert iterate(clu.peekable_data_iterator, sharding=flat).is_nonpadding.sharding == flat

mesh = Mesh(np.array(devices).reshape(2, 2), ("data", "model"))
steps = [next(iterate(sharding=NamedSharding(mesh, spec))) for spec in (P("data"), P("data", "model"))]
assert steps[0]["number"].tolist() == steps[1]["number"].tolist() == [0, 1, 2, 3, 20, 21, 22, 23]
assert steps[0]["noise"].tolist() == steps[1]["noise"].tolist()
assert steps[1]["noise"].addressable_shards[0].data.shape == (4, 1)

step = next(DALIGenericIterator(iterate(devices=devices[1:3]), NAMES, reader_name="R"))
assert step["number"].tolist() == [[0, 1, 2, 3], [20, 21, 22, 23]]
assert step["number"].devices() == set(devices[1:3])
assert jax.pmap(lambda numbers: numbers.sum(), devices=devices[1:3])(step["number"]).tolist() == [6, 86]
assert next(iterate(devices=devices[:1]))["number"].shape == (1, 8)
with pytest.raises(ValueError, match="4 shards cannot share"):
    iterate(batch_size=6, sharding=flat)
"""


def test_jax_shardings_and_devices_take_a_global_batch_size():
    flags = "--xla_force_host_platform_device_count=4"
    run_python("-c", SEVERAL_DEVICES, JAX_PLATFORMS="cpu", XLA_FLAGS=flags)


WITHOUT_CUDA_PLUGIN = """
from raydali.plugin.jax import DALIGenericIterator
from support.numbered import NAMES, numbered

step = next(DALIGenericIterator(numbered(10, shuffle=False, gpu=True, batch_size=4), NAMES))
print(step["number"].tolist(), *(device.platform for device in step["number"].devices()))
"""


@pytest.mark.gpu
def test_a_jax_without_a_gpu_gets_copies_of_the_gpus_batches():
    printed = run_python("-c", WITHOUT_CUDA_PLUGIN, JAX_PLATFORMS="cpu")
    assert "copied from the pipeline's GPU to the host" in printed
    assert "[0, 1, 2, 3] cpu" in printed


@pytest.mark.usefixtures("shared_ray")
class TestWithRay:
    def test_each_pipeline_gets_an_actor_and_the_same_bytes(self, device):
        @pipeline_def(batch_size=3, seed=1)
        def define(shard):
            outputs = numbered.__wrapped__(20, gpu=device == "gpu", name="R", shard_id=shard, num_shards=2)
            return *outputs, fn.python_function(function=lambda: os.getpid())

        def run(**actors):
            steps = DALIGenericIterator([define(0), define(1)], [*NAMES, "pid"], reader_name="R", **actors)
            parts = [part for _ in range(2) for step in steps for part in step]
            steps.close()
            return [[part[name].tolist() for name in NAMES] for part in parts], {
                int(p["pid"][0]) for p in parts
            }

        (remote, pids), (local, own) = run(), run(actors=0)
        assert remote == local
        assert (own, len(pids - own)) == ({os.getpid()}, 2)

    def test_jax_runs_in_an_actor_behind_an_iterable(self, device):
        @dax.fn.jax_function(num_outputs=2)
        def negate(numbers):
            spares_memory = os.environ.get("XLA_PYTHON_CLIENT_PREALLOCATE") == "false"
            return jax.jit(jax.vmap(lambda n: -n))(numbers), numbers * 0 + os.getpid() * spares_memory

        @dax.data_iterator(output_map=["x", "pid"])
        def define():
            return negate(fn.external_source([[1, 2], [3, 4], [5]], cycle="raise", device=device))

        steps = define(batch_size=2)
        for _ in range(2):
            epoch = list(steps)
            assert [step["x"].tolist() for step in epoch] == [[-1, -2], [-3, -4], [-5]]
        steps.close()
        assert int(epoch[0]["pid"][0]) not in (0, os.getpid())

    def test_a_generator_stays_in_this_process(self):
        pipeline = pipeline_def(lambda: fn.external_source([n] for n in range(3)))(batch_size=1)
        assert [step[0]["x"].item() for step in DALIGenericIterator(pipeline, ["x"])] == [0, 1, 2]
