"""The example, and the benchmark's loaders."""

import argparse
import importlib
import re

import numpy as np
import pytest

from raydali import fn
from support.programs import EXAMPLES, ROOT, run_python
from support.running import run


@pytest.mark.slow
def test_two_ranks_learn_which_way_a_square_moves():
    output = run_python(EXAMPLES / "train_video.py", CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1")
    accuracy, videos = re.findall(r"accuracy ([\d.]+)% of (\d+) videos", output)[-1]
    assert (float(accuracy) >= 80, int(videos)) == (True, 24), output


@pytest.mark.parametrize("is_training", [True, False])
def test_the_example_takes_one_clip_of_each_video(video_folder, is_training, monkeypatch):
    pytest.importorskip("torch")
    monkeypatch.syspath_prepend(EXAMPLES)
    example, args = (
        importlib.import_module("train_video"),
        argparse.Namespace(frames=12, frame_rate=5, side=16),
    )
    pipeline = example.clips(video_folder, args, is_training, batch_size=3)
    with example.DistributedIterator(pipeline, actors=0) as batches:
        found = [(tuple(batch["clips"].shape), batch["labels"].sum().item()) for batch in batches]
    assert ([shape for shape, _ in found], sum(ones for _, ones in found)) == ([(3, 3, 12, 16, 16)] * 2, 3)


def test_the_benchmarks_peer_loads_the_same_clip(image_folder, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    benchmark, photos = importlib.import_module("video"), sorted(image_folder.glob("*/*"))
    benchmark.write_video(path := tmp_path / "a.mp4", 96, 64, 30, *photos[:2], length=100)

    def define(_):
        clips = fn.decoders.video(
            fn.readers.file(files=[path])[0], start_frame=35, sequence_length=16, stride=4
        )
        return fn.resize(clips, size=224)

    theirs = benchmark.pyav_clip(str(path), 35)
    np.testing.assert_array_equal(theirs, benchmark.pyav_clip(str(path), 35, skips=True))
    assert np.abs(run(define, 1)[0][0] - theirs.astype(int)).mean() < 4
    for in_memory in (False, True):
        (clips,) = benchmark.raydali_pipeline([path], in_memory, batch_size=1).run()
        assert clips.as_cpu().at(0).shape == theirs.shape
