"""How an epoch is divided among ranks and resumed, for any size, ranks, batch and `last_batch`."""

import json
import shutil
from contextlib import ExitStack, contextmanager
from itertools import islice

import numpy as np
import pytest
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st

from raydali import DistributedIterator, RaydaliError, fn, pipeline_def
from support.numbered import NAMES, iterate, numbered, numbers

counts, last_batches = st.integers(1, 40), st.sampled_from(["pad", "drop", "partial"])
layouts = st.tuples(st.integers(1, 4), st.integers(1, 5))


@contextmanager
def job(count, world_size, batch_size, state=None, **options):
    """An iterator for every rank."""
    options |= {"world_size": world_size, "sample_info": True}
    with ExitStack() as stack:
        ranks = [
            stack.enter_context(iterate(count, batch_size, rank=r, **options)) for r in range(world_size)
        ]
        for batches in ranks if state else []:
            batches.load_state_dict(json.loads(json.dumps(state)))
        yield ranks


def valid_rows(step):
    """The (sample, noise) pairs in one step of all ranks, by position."""
    rows = [
        (rank + row * len(step), int(batch["number"][row]), *batch["noise"][row].tolist())
        for rank, batch in enumerate(step)
        for row in np.flatnonzero(batch["valid"])
    ]
    return [row[1:] for row in sorted(rows)]


def deliver(ranks, steps=None):
    return [row for step in islice(zip(*ranks, strict=True), steps) for row in valid_rows(step)]


def whole_epoch(count, **options):
    with job(count, 1, count, **options) as ranks:
        return deliver(ranks)


@given(counts, layouts, last_batches, st.integers(0, 2**64))
@example(1, (4, 3), "partial", 0)
@example(2, (4, 1), "pad", 0)
def test_ranks_take_equal_steps_and_see_each_sample_once(count, layout, last_batch, seed):
    world_size, batch_size = layout
    global_batch = world_size * batch_size
    if last_batch == "drop" and count < global_batch:
        with pytest.raises(RaydaliError, match="leaves no step"):
            iterate(count, batch_size, rank=0, world_size=world_size, last_batch="drop")
        return
    reference = whole_epoch(count, seed=seed)
    assert sorted(row[0] for row in reference) == list(range(count))
    with job(count, *layout, last_batch=last_batch, seed=seed) as ranks:
        steps = list(zip(*ranks, strict=True))
    kept = count - count % global_batch if last_batch == "drop" else count
    assert {len(batches) for batches in ranks} == {len(steps)} == {-(-kept // global_batch)}
    assert [row for step in steps for row in valid_rows(step)] == reference[:kept]

    for number, step in enumerate(steps):
        for rank, batch in enumerate(step):
            positions = number * global_batch + rank + world_size * np.arange(batch_size)
            if last_batch == "partial":
                positions = positions[: max((positions < count).sum(), 1)]
            expected = [reference[position % count][0] for position in positions]
            assert batch["number"].tolist() == batch["index"].tolist() == expected
            assert batch["valid"].tolist() == (positions < count).tolist()


@settings(max_examples=40)
@given(st.integers(1, 24), layouts, layouts, last_batches)
@example(9, (2, 2), (3, 3), "drop")
def test_a_state_from_any_step_resumes_under_any_ranks(count, before, after, last_batch):
    assume(last_batch != "drop" or count >= max(np.prod(before), np.prod(after)))
    with job(count, 1, count, seed=5) as ranks:
        first_epoch, second_epoch = deliver(ranks), deliver(ranks)

    def without_tail(rows):
        return rows[: len(rows) - len(rows) % np.prod(after)] if last_batch == "drop" else rows

    with job(count, *before, last_batch=last_batch, seed=5) as ranks:
        states = [ranks[0].state_dict()]
        for _ in zip(*ranks, strict=True):
            states.append(ranks[0].state_dict())
            assert all(batches.state_dict() == states[-1] for batches in ranks)
    for steps, state in enumerate(states):
        with job(count, *after, state, last_batch=last_batch) as ranks:
            if state is not states[-1]:
                assert deliver(ranks) == without_tail(first_epoch[steps * np.prod(before) :])
                assert ranks[0].state_dict() == states[-1]
            assert deliver(ranks) == without_tail(second_epoch)


def test_a_run_on_four_then_three_then_two_ranks_sees_each_sample_once():
    seen, state = [], None
    for world_size, steps in (4, 11), (3, 13), (2, None):
        with job(1003, world_size, 8, state) as ranks:
            seen += deliver(ranks, steps)
            state = ranks[-1].state_dict()
    assert sorted(row[0] for row in seen) == list(range(1003))
    assert seen == whole_epoch(1003)


@pipeline_def(batch_size=5)
def augmented(root):
    jpegs, labels = fn.readers.file(file_root=root, random_shuffle=True)
    images = fn.resize(fn.decoders.image_random_crop(jpegs), size=(24, 24))
    return fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip(), std=[58.0]), labels


@settings(max_examples=10)
@given(st.integers(2, 9), st.integers(1, 7), st.integers(0, 99))
def test_no_byte_depends_on_threads_or_prefetch(image_folder, threads, prefetch, seed):
    def two_epochs(threads, prefetch):
        pipeline = augmented(image_folder, num_threads=threads)
        with DistributedIterator(pipeline, ["x", "y"], actors=0, prefetch=prefetch, seed=seed) as batches:
            return [array.tobytes() for _ in range(2) for batch in batches for array in batch.values()]

    assert two_epochs(threads, prefetch) == two_epochs(1, 1)


def test_a_state_survives_moving_the_data_but_not_changing_it(image_folder, tmp_path):
    def open_at(root):
        return DistributedIterator(augmented(root), ["x", "y"], actors=0)

    with open_at(image_folder) as batches:
        loop = iter(batches)
        next(loop)
        state, expected = batches.state_dict(), next(loop)
    moved = shutil.copytree(image_folder, tmp_path / "moved")
    with open_at(moved) as batches:
        batches.load_state_dict(state)
        np.testing.assert_array_equal(next(iter(batches))["x"], expected["x"])
    (moved / "class000/00000.jpg").rename(moved / "class000/other.jpg")
    with pytest.raises(RaydaliError, match=r"another dataset or order: names was '\w+' and is now"):
        open_at(moved).load_state_dict(state)


def test_a_reader_that_does_not_shuffle_keeps_its_order():
    with DistributedIterator(numbered(5, shuffle=False, batch_size=2), NAMES, actors=0, seed=3) as batches:
        assert numbers(batches) == numbers(batches) == [0, 1, 2, 3, 4, 0]
        with pytest.raises(RaydaliError, match="shuffle was True and is now False"):
            batches.load_state_dict(iterate(5, 2).state_dict())


def test_the_pipelines_seed_keys_augmentation_but_not_the_order():
    def first(pipeline_seed, seed):
        with DistributedIterator(
            numbered(30, batch_size=30, seed=pipeline_seed), NAMES, actors=0, seed=seed
        ) as it:
            return {name: array.tolist() for name, array in next(iter(it)).items()}

    assert first(1, 0)["number"] == first(2, 0)["number"] != first(1, 3)["number"]
    assert first(1, 0)["noise"] == first(1, 3)["noise"] != first(2, 0)["noise"]
