"""The private attributes of DALI's iterators that wrappers for Lightning read and set."""

import importlib
import itertools

import pytest

import raydali
from raydali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy
from support.numbered import NAMES, numbered
from support.running import real_dali


def iterator(count=10, kind=DALIGenericIterator, **options):
    pipeline = numbered(count, False, batch_size=4, name="R")
    return kind(pipeline, NAMES, **{"reader_name": "R", "actors": 0, **options})


def numbers(steps):
    return [number for (step,) in steps for number in step["number"].tolist()]


@pytest.mark.filterwarnings("ignore:Please set `reader_name`")
@pytest.mark.parametrize("policy", ["FILL", "DROP", "PARTIAL"])
@pytest.mark.parametrize("epoch", [{"reader_name": "R"}, {"size": 20.0, "last_batch_padded": True}])
def test_the_counter_and_the_shards_are_dalis(policy, epoch):
    def observe(dali):
        @dali.pipeline_def(batch_size=4, num_threads=1, device_id=None)
        def labels(shard):
            reader = {"shard_id": shard, "num_shards": 2, "pad_last_batch": True, "name": "R"}
            return dali.fn.readers.file(files=[__file__] * 19, **reader)[1]

        plugin = importlib.import_module(f"{dali.__name__}.plugin.pytorch")
        options = {"last_batch_policy": plugin.LastBatchPolicy[policy], **epoch}
        steps = plugin.DALIGenericIterator([labels(0), labels(1)], ["label"], **options)
        seen = [steps._size, steps._last_batch_padded, steps._pipes[1].epoch_size("R")]
        if "reader_name" in epoch:
            seen += [steps._shard_sizes_per_gpu.tolist(), steps._shards_id.tolist(), steps._is_stick_to_shard]
        return [*seen, [[steps._counter for _ in steps] + [steps._counter] for _ in range(2)]]

    assert observe(raydali) == observe(real_dali())


@pytest.mark.parametrize("policy", list(LastBatchPolicy))
@pytest.mark.parametrize("auto_reset", [False, True])
def test_a_subclass_that_resets_by_the_counter_gets_the_same_epochs(policy, auto_reset):
    class Resetting(DALIGenericIterator):
        def reset(self):
            assert self._counter >= self._size
            self._counter %= self._size
            for pipeline in self._pipes:
                pipeline.reset()
                if pipeline.empty():
                    with pipeline._check_api_type_scope(raydali.types.PipelineAPIType.ITERATOR):
                        pipeline.schedule_run()

    def epochs(kind):
        pipeline = numbered(10, batch_size=4, name="R")
        steps = kind(pipeline, NAMES, -1, "R", auto_reset, last_batch_policy=policy, actors=0)
        return [numbers(steps), numbers(itertools.islice(steps, len(steps))), numbers(steps)]

    assert epochs(Resetting) == epochs(DALIGenericIterator)


def test_setting_the_counter_moves_within_the_epoch_or_out_of_it():
    steps = iterator(12)
    steps._counter = 8
    assert numbers(steps) == [8, 9, 10, 11]
    steps._counter = 0
    assert numbers([next(steps)]) == [0, 1, 2, 3]
    steps._counter = steps._size
    assert (next(steps, None), steps._counter) == (None, 12)
    assert numbers(steps) == list(range(12))


def test_setting_the_size_or_the_pipelines():
    steps = iterator(12, reader_name=None, size=12)
    next(steps)
    steps._size = 8
    assert (len(steps), numbers(steps), numbers(steps)) == (2, [4, 5, 6, 7], [8, 9, 10, 11, 0, 1, 2, 3])
    steps = iterator(12)
    steps._pipes = [numbered(6, False, batch_size=2, name="R")]
    assert (len(steps), numbers(steps)) == (3, list(range(6)))
    del steps._pipes
    assert steps._pipes == []
