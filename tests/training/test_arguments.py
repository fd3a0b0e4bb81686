"""What the iterator refuses, and how it finds its rank."""

import pickle
import subprocess
import sys

import pytest

from raydali import DistributedIterator, RaydaliError, fn, pipeline_def
from raydali.loading import ranks
from support.numbered import NAMES, iterate, numbered, numbers


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rank": 1}, "both `rank` and `world_size`"),
        ({"world_size": 2}, "both `rank` and `world_size`"),
        ({"rank": 2, "world_size": 2}, "below `world_size`"),
        ({"rank": -1, "world_size": 2}, "`rank` must be at least 0"),
        ({"seed": -1}, "`seed` must be at least 0"),
        ({"seed": None}, "`seed` must be an integer"),
        ({"last_batch": "fill"}, "'pad' or 'drop' or 'partial'"),
        ({"on_error": "skip"}, "'raise' or 'replace'"),
        ({"max_errors": -1}, "`max_errors` must be at least 0"),
        ({"device": "tpu"}, "`device` must be"),
        ({"size": 7}, "the reader has 8 samples"),
        ({"actors": -1}, "`actors`"),
        ({"placement": "remote"}, "`placement`"),
        ({"prefetch": 0}, "`prefetch`"),
    ],
)
def test_a_wrong_keyword_is_refused_at_construction(options, message):
    with pytest.raises(RaydaliError, match=message):
        iterate(8, 2, **options)


@pytest.mark.parametrize(
    ("names", "message"),
    [
        ("ab", "must be a list"),
        (["a"], "1 name.*2 output"),
        (["a", "a"], "twice"),
        (["a", "index"], "rename"),
    ],
)
def test_a_wrong_output_map_is_refused(names, message):
    with pytest.raises(RaydaliError, match=message):
        DistributedIterator(numbered(8, batch_size=2), names, sample_info=True)


def test_missing_data_is_reported_at_construction(tmp_path):
    pipeline = pipeline_def(lambda: fn.readers.file(file_root=tmp_path / "absent"))(batch_size=2)
    with pytest.raises(RaydaliError, match="absent"):
        DistributedIterator(pipeline, ["bytes", "label"])


def test_a_pipeline_without_a_reader_needs_a_size():
    pipeline = pipeline_def(lambda: fn.random.coin_flip())(batch_size=2)
    with pytest.raises(RaydaliError, match="`size`"):
        DistributedIterator(pipeline, ["coin"])
    assert len(DistributedIterator(pipeline, ["coin"], size=5)) == 3


def test_ragged_samples_name_their_output(image_folder):
    pipeline = pipeline_def(lambda: fn.readers.file(file_root=image_folder))(batch_size=4)
    with (
        DistributedIterator(pipeline, ["jpegs", "labels"], actors=0) as batches,
        pytest.raises(RaydaliError, match=r"Output 'jpegs'.*different shapes"),
    ):
        next(iter(batches))


def test_a_device_that_contradicts_the_pipelines_is_refused():
    with pytest.raises(RaydaliError, match="device_id=1"):
        DistributedIterator(numbered(8, batch_size=2, device_id=1), NAMES, device="cuda:0")


@pytest.mark.parametrize("name", ["seed", "shuffle_after_epoch_seed"])
def test_a_readers_own_seed_must_be_the_iterators(name):
    pipeline = pipeline_def(lambda: fn.readers.file(files=[__file__], **{name: 4}))(batch_size=1)
    with pytest.raises(RaydaliError, match=f"{name}=4.*Remove the reader's"):
        DistributedIterator(pipeline, NAMES)
    assert len(DistributedIterator(pipeline, NAMES, seed=4)) == 1


def test_a_readers_shards_must_be_the_iterators():
    pipeline = numbered(8, batch_size=2, shard_id=1, num_shards=2)
    with DistributedIterator(pipeline, NAMES, rank=1, world_size=2, actors=0) as batches:
        assert numbers(batches) == numbers(iterate(8, 2, rank=1, world_size=2))
    with pytest.raises(RaydaliError, match=r"shard_id=1 and num_shards=2.*rank 0 of 2"):
        DistributedIterator(pipeline, NAMES, rank=0, world_size=2)
    undetected = DistributedIterator(pipeline, NAMES)
    with pytest.raises(RaydaliError, match="rank 0 of 1"):
        len(undetected)


def test_reader_arguments_that_only_dalis_iterators_obey_are_pointed_out(caplog):
    pipeline = numbered(8, batch_size=2, stick_to_shard=True, pad_last_batch=True)
    DistributedIterator(pipeline, NAMES, last_batch="drop")
    assert "stick_to_shard has no effect" in caplog.text
    assert "pad_last_batch gives way" in caplog.text


def test_the_rank_is_read_at_first_use_and_must_not_change(monkeypatch):
    with iterate(12, 2) as batches:
        batches.set_epoch(0)
        batches.load_state_dict(batches.state_dict())
        monkeypatch.setenv("RANK", "2")
        monkeypatch.setenv("WORLD_SIZE", "3")
        assert numbers(batches) == numbers(iterate(12, 2, rank=2, world_size=3))
        assert len(iterate(12, 2, world_size=1)) == 6
        monkeypatch.setenv("WORLD_SIZE", "4")
        for use in len, numbers:
            with pytest.raises(RaydaliError, match=r"first used as rank 2 of 3.*now rank 2 of 4"):
                use(batches)


@pytest.mark.parametrize(
    "environment", [{"WORLD_SIZE": "2"}, {"RANK": "1"}, {"RANK": "x", "WORLD_SIZE": "2"}]
)
def test_an_environment_that_names_no_rank_is_an_error(monkeypatch, environment):
    for name, value in environment.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(RaydaliError, match="RANK"):
        len(iterate(8, 2))


@pytest.mark.parametrize(("visible", "expected"), [(4, 3), (1, 0)])
def test_the_gpu_follows_the_local_rank(monkeypatch, visible, expected):
    monkeypatch.setenv("LOCAL_RANK", "3")
    monkeypatch.setattr(ranks, "gpu_count", lambda: visible)
    monkeypatch.setattr(ranks, "choose_gpu", lambda number: number)
    assert ranks.launcher_gpu() == expected


def test_an_unused_iterator_can_be_sent_to_another_process():
    assert numbers(pickle.loads(pickle.dumps(iterate(8, 2, seed=3)))) == numbers(iterate(8, 2, seed=3))


def test_loading_in_process_imports_no_framework():
    script = (
        "import sys, raydali\n"
        "pipeline = raydali.pipeline_def(lambda: raydali.fn.random.coin_flip())(batch_size=2)\n"
        "assert len(list(raydali.DistributedIterator(pipeline, ['coin'], size=4, actors=0))) == 2\n"
        "assert not {'ray', 'torch', 'jax', 'cupy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, timeout=120)
