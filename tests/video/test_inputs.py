"""`fn.experimental.inputs.video`, beside DALI's."""

import numpy as np
import pytest

import raydali
from raydali.errors import ArgumentError, OperatorError
from support.running import real_dali
from support.videos import numbers_in


def pipeline_of(dali, **arguments):
    def define():
        return dali.fn.flip(dali.fn.experimental.inputs.video(name="in", sequence_length=4, **arguments))

    return dali.pipeline_def(define)(batch_size=2, num_threads=1, device_id=None, prefetch_queue_depth=1)


@pytest.mark.parametrize("policy", ["partial", "pad"])
def test_fed_videos_come_as_dalis_batches(ten, policy, device):
    def steps(pipeline):
        for _ in range(2):
            pipeline.feed_input("in", [np.fromfile(ten, np.uint8)])
        return [list(map(np.array, pipeline.run()[0].as_cpu())) for _ in range(4)]

    where = {"cpu": "cpu", "gpu": "mixed"}[device]
    ours = steps(pipeline := pipeline_of(raydali, last_sequence_policy=policy, device=where))
    theirs = steps(pipeline_of(real_dali(), last_sequence_policy=policy))
    assert [[clip.shape for clip in step] for step in ours] == [[it.shape for it in step] for step in theirs]
    assert [numbers_in(clip[:2]) for step in ours for clip in step] == [[0, 1], [4, 5], [8, 9]] * 2
    assert not ours[1][0][2:].any()
    with pytest.raises(OperatorError, match="it has no data"):
        pipeline.run()


def test_what_is_not_one_video_is_refused_as_it_is_fed(ten):
    with pytest.raises(ArgumentError, match="cannot read what it was fed"):
        pipeline_of(raydali).feed_input("in", [b"no video"])
    with pytest.raises(ArgumentError, match="a list of one file's bytes"):
        pipeline_of(raydali).feed_input("in", [np.fromfile(ten, np.uint8)] * 2)
