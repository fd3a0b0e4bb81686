"""Every reader's `bucket_by`."""

import statistics

import numpy as np
import pytest

from raydali import DistributedIterator, data, fn
from raydali.errors import ArgumentError, OperatorError, StateError
from support import formats
from support.numbered import NAMES, numbered

SAMPLES = formats.samples(32)


def labels_by_step(read, batch_size=4):
    pipeline = formats.pipeline_of(lambda: read()[1], batch_size)
    with DistributedIterator(pipeline, ["labels"], actors=0) as batches:
        return [{*batch["labels"].ravel().tolist()} for batch in batches]


@pytest.mark.parametrize("name", [name for name, it in formats.FORMATS.items() if it.has_labels])
def test_every_reader_buckets_by_an_array_and_by_its_fields(name, tmp_path):
    root = formats.written(name, tmp_path, SAMPLES)
    fields = {"tar": "cls", "tfrecord": "label", "parquet": "label", "arrow": "label", "file_list": "label"}
    for by in [label for _, label in SAMPLES], *([fields[name]] if name in fields else []):
        arguments = {"random_shuffle": True, "bucket_by": by, "bucket_size": 8}
        steps = labels_by_step(lambda arguments=arguments: formats.FORMATS[name].read(root, **arguments))
        assert [len(labels) for labels in steps] == [1] * 8
        assert steps[0::2] == steps[1::2]


def test_a_python_dataset_buckets_by_a_key():
    items = [{"n": n, "side": n % 2} for n in range(16)]
    arguments = {"source": items, "fields": ["n", "side"], "bucket_size": 4}
    assert labels_by_step(lambda: fn.readers.dataset(bucket_by="side", **arguments)) == [{0}, {0}, {1}, {1}]


def with_bucket_value(values, batch_size, **reader):
    def define():
        numbers = fn.readers.dataset(source=range(len(values)), bucket_by=values, bucket_size=6, **reader)
        return numbers, fn.bucket_value()

    return formats.pipeline_of(define, batch_size)


@pytest.mark.parametrize(("world_size", "batch_size"), [(1, 6), (1, 2), (3, 1), (2, 3)])
def test_the_bucket_value_is_the_median_of_a_run_on_any_ranks(world_size, batch_size):
    values, found = np.random.default_rng(0).permutation(40) / 4, {}
    for rank in range(world_size):
        pipeline = with_bucket_value(values, batch_size, random_shuffle=True)
        with DistributedIterator(pipeline, ["n", "bucket"], rank=rank, world_size=world_size, actors=0) as it:
            for batch in it:
                (bucket,) = set(batch["bucket"].tolist())
                found.setdefault(bucket, set()).update(values[batch["n"]].tolist())
    assert sorted(map(len, found.values())) == [4, *[6] * 6]
    assert all(bucket == statistics.median_low(run) for bucket, run in found.items())


@pytest.mark.parametrize("shards", [{}, {"shard_id": 1, "num_shards": 2}])
def test_each_of_dalis_shards_has_its_own_bucket_values(shards):
    pipeline = with_bucket_value(np.arange(40), 6, random_shuffle=True, pad_last_batch=True, **shards)
    for _ in range(16):
        numbers, buckets = (output.as_array().tolist() for output in pipeline.run())
        assert buckets == [statistics.median_low(set(numbers))] * 6


def test_a_bucket_value_needs_buckets():
    with pytest.raises(OperatorError, match="`bucket_by`"):
        formats.pipeline_of(lambda: (fn.readers.dataset(source=range(4)), fn.bucket_value()), 2).run()


def test_a_pipeline_that_runs_on_keeps_its_buckets_in_every_epoch():
    arguments = {"bucket_by": np.arange(14) // 2, "bucket_size": 2, "batch_size": 2}
    pipeline = numbered(14, **arguments)
    assert all(np.ptp(pipeline.run()[0].as_array() // 2) == 0 for _ in range(21))

    arguments = {"bucket_by": np.arange(14), "bucket_size": 4, "batch_size": 4}
    pipeline = numbered(14, pad_last_batch=True, **arguments)
    assert all(np.ptp(pipeline.run()[0].as_array()) < 4 for _ in range(12))
    with pytest.raises(ArgumentError, match="pad_last_batch=True"):
        numbered(14, **arguments).run()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"bucket_by": range(12)}, "need each other"),
        ({"bucket_by": range(12), "bucket_size": 6}, "takes 4 samples.*multiple of 4"),
        ({"bucket_by": range(11), "bucket_size": 4}, "11 values in `bucket_by` for its 12"),
        ({"bucket_by": [np.nan] * 12, "bucket_size": 4}, "not a number for .*__init__"),
        ({"bucket_by": ["a"] * 12, "bucket_size": 4}, "one number a sample"),
        ({"bucket_by": "size", "bucket_size": 4}, "cannot look up the field 'size'"),
    ],
)
def test_bad_buckets_are_refused(arguments, message):
    with pytest.raises(ArgumentError, match=message):
        DistributedIterator(numbered(12, batch_size=2, **arguments), NAMES, rank=0, world_size=2)


def test_a_mix_is_bucketed_only_by_a_field_of_numbers(image_folder):
    mixed = data.folder(image_folder).balanced()
    with pytest.raises(ArgumentError, match="must be a field"):
        fn.readers.dataset(source=mixed, bucket_by=range(24), bucket_size=4)
    with pytest.raises(ArgumentError, match="'name' is text, where one number"):
        labels_by_step(lambda: fn.readers.dataset(source=mixed, bucket_by="name", bucket_size=4))


def test_an_external_source_beside_buckets_resumes_only_at_a_whole_step():
    def define():
        numbers = fn.readers.dataset(source=range(16), bucket_by=range(16), bucket_size=8)
        return numbers, fn.external_source(lambda info: np.array(info.idx_in_epoch), batch=False)

    before, after = (DistributedIterator(formats.pipeline_of(define, n), NAMES, actors=0) for n in (2, 4))
    with before, after:
        next(iter(before))
        after.load_state_dict(before.state_dict())
        with pytest.raises(StateError, match="whole steps"):
            next(iter(after))
