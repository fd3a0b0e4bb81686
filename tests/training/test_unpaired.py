"""Readers with different seeds each go through their own dataset in their own order."""

from itertools import islice

import pytest

from raydali import DistributedIterator, RaydaliError, fn, pipeline_def
from raydali.plugin.pytorch import DALIGenericIterator


@pipeline_def(batch_size=2)
def two(lengths, seeds=(1, 2), shuffle=True, parse=int, **reader):
    first, second = (
        fn.readers.dataset(source=range(length), seed=seed, random_shuffle=shuffle, name=name, **reader)
        for length, seed, name in zip(lengths, seeds, "ab", strict=True)
    )
    return first, fn.python_function(second, function=parse)


def load(pipeline, **options):
    return DistributedIterator(pipeline, ["a", "b"], actors=0, **options)


def columns(batches):
    batches = list(batches)
    return [[value for batch in batches for value in batch[name].tolist()] for name in "ab"]


def test_one_seed_pairs_and_two_do_not():
    first, second = columns(load(two((20, 20), seeds=(0, None))))
    assert first == second
    first, second = columns(load(two((20, 20))))
    assert first != second
    assert sorted(first) == sorted(second) == list(range(20))


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("length", [6, 36])
def test_a_dataset_of_another_length_repeats_a_sample_only_after_all_the_others(length, shuffle):
    batches = load(two((12, length), shuffle=shuffle))
    seen = [value for _ in range(3) for value in columns(batches)[1]]
    assert all(sorted(seen[start : start + length]) == list(range(length)) for start in range(0, 36, length))


def test_they_are_sharded_and_resume():
    whole, before = columns(load(two((12, 30)))), load(two((12, 30)))
    columns(islice(before, 2))
    after = load(two((12, 30)), rank=1, world_size=2)
    after.load_state_dict(before.state_dict())
    assert columns(after) == [column[5::2] for column in whole]
    with pytest.raises(RaydaliError, match="unpaired"):
        load(two((12, 30), seeds=(1, 3))).load_state_dict(before.state_dict())


def test_a_bad_sample_of_the_second_is_replaced():
    def parse(number):
        return 1 // int(number != 3) * int(number)

    assert 3 not in columns(load(two((12, 6), parse=parse), on_error="replace"))[1]


def test_dalis_shards_stay_disjoint_under_a_seed_for_each_rank():
    shards = [two((12, 12), seeds=(rank, 10 + rank), shard_id=rank, num_shards=2) for rank in range(2)]
    steps = DALIGenericIterator(shards, ["a", "b"], reader_name="a", actors=0)
    first, second = columns(batch for step in steps for batch in step)
    assert first != second
    assert sorted(first) == sorted(second) == list(range(12))
    with pytest.raises(RaydaliError, match="Define that reader first"):
        DALIGenericIterator(two((12, 6)), ["a", "b"], reader_name="b")
