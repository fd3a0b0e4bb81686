"""What a loader refuses, and what it does without Ray."""

import numpy as np
import pytest

from raydali import DistributedIterator, RaydaliError, fn, pipeline_def
from raydali.actors.options import LoaderOptions
from raydali.cpu.buffers import HostBuffers
from raydali.errors import ArgumentError
from support.images import encode, picture, write_files
from support.loading import Stream, by_step, numbered


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"actors": -1}, "`actors` must be at least 0"),
        ({"actors": 1.5}, "`actors` must be an integer"),
        ({"placement": "remote"}, "`placement` must be .*colocated"),
        ({"transport": "nccl"}, "`transport` must be .*object_store"),
        ({"prefetch": 0}, "`prefetch` must be at least 1"),
        ({"gpu_memory_limit": "2GB"}, "`gpu_memory_limit` must be an integer"),
        ({"timeout": 0}, "positive number of seconds"),
        ({"timeout": float("nan")}, "`timeout`"),
        ({"actor_options": {"num_cpus": 2}}, 'needs placement="cluster"'),
        ({"actor_options": 4, "placement": "cluster"}, "must be a dict"),
        ({"actor_options": {"max_restarts": 3}, "placement": "cluster"}, "cannot hold `max_restarts`"),
        ({"actors": 0, "placement": "cluster"}, "do not apply"),
        ({"actors": 0, "transport": "object_store"}, "do not apply"),
        ({"transport": "ipc", "placement": "cluster"}, "on the trainer's GPU"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ArgumentError, match=message):
        LoaderOptions(**options)


def test_ipc_needs_a_gpu_output():
    with pytest.raises(ArgumentError, match="there are none here"):
        Stream(by_step(numbered), transport="ipc")


def test_an_iterable_source_is_not_shared():
    with pytest.raises(ArgumentError, match="2 actors cannot share"):
        Stream(by_step([numbered(0)]), actors=2)


def test_a_closed_loader_says_so_and_keeps_its_stats():
    with Stream(by_step(numbered), actors=0) as stream:
        assert stream.numbers(3) == [0, 1, 2]
    stream.loader.close()
    assert stream.loader.stats()["batches"] == 3
    for use in (stream.__next__, lambda: stream.loader.scale(1)):
        with pytest.raises(RaydaliError, match="closed"):
            use()


def test_outputs_in_this_process_share_no_memory():
    own = numbered(7)

    @pipeline_def(batch_size=2)
    def twice():
        data = fn.external_source(lambda step: own)
        return data, data

    with Stream(twice(), actors=0) as stream:
        first, second = next(stream)
    first.data[:] = 0
    assert second.data.tolist() == own.ravel().tolist() == [7] * 6
    assert not np.shares_memory(second.data, own)


def test_a_step_that_is_tried_again_takes_no_more_memory(tmp_path, monkeypatch):
    good = encode(picture(40, 40))
    files, asked, empty = write_files(tmp_path, [good[:-100], *[good] * 7]), [], HostBuffers.empty
    monkeypatch.setattr(
        HostBuffers, "empty", lambda *arguments: asked.append(arguments[1]) or empty(*arguments)
    )

    @pipeline_def(batch_size=4)
    def decoding():
        return fn.decoders.image(fn.readers.file(files=files)[0])

    options = {"actors": 0, "on_error": "replace", "sample_info": True, "prefetch": 1}
    with DistributedIterator(decoding(), ["images"], **options) as batches:
        assert next(iter(batches))["valid"].tolist() == [False, True, True, True]
    rows = [size // (40 * 40 * 3) for size in asked]
    assert [count for count in rows if count != 1] in ([4], [4, 4])  # The step, and perhaps the next.


def test_host_memory_is_reused_only_when_no_view_is_left():
    buffers, dtype = HostBuffers(), np.dtype(np.float16)
    first = buffers.empty(1 << 20, dtype)
    address, view = first.ctypes.data, first.reshape(4, -1)[1, :3]
    del first
    second = buffers.empty(1 << 20, dtype)
    assert second.ctypes.data != address
    del view
    assert buffers.empty(1 << 20, dtype).ctypes.data == address
