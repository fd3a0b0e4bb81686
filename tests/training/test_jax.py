"""The JAX iterator."""

from pathlib import Path

import numpy as np
import pytest

from raydali import RaydaliError, fn, pipeline_def, types
from support.numbered import NAMES, iterate, numbered, numbers
from support.programs import free_port, run_ranks

jax = pytest.importorskip("jax")
from raydali.integrations.jax import DistributedIterator  # noqa: E402


def sharded(*spec):
    mesh = jax.sharding.Mesh(np.array(jax.devices()[:1]), ["data"])
    return jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*spec))


@pytest.mark.parametrize("is_sharded", [False, True])
def test_arrays_hold_what_the_plain_iterator_gives(device, is_sharded):
    options = {"actors": 0, "sample_info": True, "sharding": sharded("data") if is_sharded else None}
    with DistributedIterator(numbered(10, gpu=device == "gpu", batch_size=4), NAMES, **options) as batches:
        kept = list(batches)
        list(batches)
    for batch, expected in zip(kept, iterate(10, 4, sample_info=True), strict=True):
        for name, array in expected.items():
            assert batch[name].devices() == {jax.devices()[0]}
            np.testing.assert_array_equal(batch[name], array)


def test_wide_integers_are_narrowed_unless_they_would_wrap(device):
    def first(value):
        @pipeline_def(batch_size=2)
        def pipeline():
            wide = fn.cast(fn.random.uniform(values=[value]), dtype=types.INT64)
            return wide.gpu() if device == "gpu" else wide

        with DistributedIterator(pipeline(), ["wide"], size=2, actors=0) as batches:
            return next(iter(batches))["wide"]

    assert (first(-(2**31)).dtype, first(-(2**31)).tolist()) == (np.int32, [-(2**31)] * 2)
    with pytest.raises(RaydaliError, match=r"Output 'wide'.*wrap the int64 value 2147483648.*jax_enable_x64"):
        first(2**31)
    jax.config.update("jax_enable_x64", True)
    try:
        assert first(2**31).tolist() == [2**31] * 2
    finally:
        jax.config.update("jax_enable_x64", False)


def test_what_cannot_be_sharded_is_refused():
    for options, message in [
        ({"sharding": sharded("data"), "last_batch": "partial"}, '"partial" cannot be sharded'),
        ({"sharding": sharded("data"), "device": 0}, "leave out `device`"),
        ({"sharding": [sharded("data")]}, "one for each of number, noise"),
        ({"sharding": {"number": sharded("data")}}, "one for each of number, noise"),
        ({"sharding": jax.devices()[0]}, "takes NamedShardings"),
    ]:
        with pytest.raises(RaydaliError, match=message):
            iterate(8, 4, DistributedIterator, **options)
    with pytest.raises(RaydaliError, match=r"Output 'number'.*\(4,\), does not fit"):
        list(iterate(8, 4, DistributedIterator, sharding=sharded(None, "data")))


@pytest.mark.gpu
@pytest.mark.parametrize("actors", [0, 1])
def test_a_busy_gpu_reads_each_batch_before_it_is_reused(actors):
    @jax.jit
    def work(matrix):
        return jax.lax.fori_loop(0, 8, lambda _, product: jax.numpy.tanh(product @ matrix), matrix)

    read = jax.jit(lambda matrix, number: number + (matrix[0, 0] > 2), donate_argnums=1)
    matrix, copies = jax.numpy.ones((4096, 4096)), []
    with DistributedIterator(numbered(400, gpu=True, batch_size=4), NAMES, actors=actors) as batches:
        for batch in batches:
            matrix = work(matrix)
            copies.append(read(matrix, batch["number"]))
    assert np.concatenate(copies).tolist() == numbers(iterate(400, 4))


def test_global_arrays_of_two_processes_equal_what_one_would_load():
    script = Path(__file__).parent / "ranks/jax_ranks.py"
    outputs = run_ranks(script, 2, f"127.0.0.1:{free_port()}", JAX_PLATFORMS="cpu", XLA_FLAGS="")
    assert all("checked" in output for output in outputs)
