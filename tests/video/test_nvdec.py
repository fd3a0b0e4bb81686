"""NVDEC gives the CPU's bytes, or leaves the clip to the CPU."""

import contextlib
import os

import numpy as np
import pytest

from raydali import SampleError, fn, pipeline_def
from raydali.engine.engine import Settings
from raydali.fusion.verdicts import Verdicts
from raydali.order.schedule import Step, rank_schedule
from raydali.pipeline import program_of
from raydali.sources.storage.locations import look_up
from raydali.sources.video.files import VideoFile
from support.running import compute
from support.video_kinds import REAL, VIDEOS, some_clips, written
from support.video_planes import frames_of, planes_of
from support.videos import plain_frames, remux, write

pytestmark = pytest.mark.gpu

SIZE = 150, 202  # NVDEC takes no tiny pictures, and these fill no whole blocks.
KINDS = {name: make for name, make in VIDEOS.items() if name.startswith(("h264", "hevc", "vp9 mp4"))} | {
    "h264 bt709 full range": written("mp4", colorspace=1, color_range=2),
    "h264 slices": written("mp4", options={"x264-params": "slices=3:ref=8:cabac=0"}),
    "hevc ts": written("ts", "libx265"),
}
DOUBTFUL = "open group", "intra refresh", "all called keys", "changing size"
UNSUPPORTED = "h264 10 bits", "h264_10bits", "h264 4:", "rgb", "interlaced", "vp9", "av1", ".avi"


def loaded(paths, lists, gpu, **arguments):
    """Clips, and how many of them NVDEC decoded."""

    def define():
        frames = fn.external_source(lambda: [np.array(numbers, np.int32) for numbers in lists])
        files, _ = fn.readers.file(files=list(map(str, paths)))
        return fn.decoders.video(files, frames=frames, device="mixed", **arguments)

    program = program_of(pipeline_def(define)(batch_size=len(lists)))
    request = rank_schedule(program.ordering(len(lists)), 0, 1, len(lists)).request(Step(0, 0))
    result = compute(program, request, gpu, Settings(2))
    return result.outputs[0], result.counters.get("clips.nvdec", 0)


def share_on_nvdec(paths, lists):
    (ours, taken), (expected, _) = loaded(paths, lists, 0), loaded(paths, lists, None)
    for row, numbers in enumerate(lists):
        assert np.array_equal(ours.sample(row), expected.sample(row)), (paths[row], numbers)
    return taken / len(lists)


def assert_routes(kind, share):
    """Of those that are not supported, a newer GPU may take H.264 of 10 bits."""
    if any(word in kind for word in UNSUPPORTED):
        assert share == 0 or "10" in kind
    else:
        assert share < 1 if any(word in kind for word in DOUBTFUL) else share == 1


@pytest.fixture(autouse=True)
def engines_alone(monkeypatch):
    monkeypatch.setattr("raydali.cuda.nvdec.engines.Nvdec.has_backlog", False)
    monkeypatch.setitem(write.__kwdefaults__, "size", SIZE)


@pytest.mark.parametrize("kind", KINDS)
def test_clips_are_the_cpus(kind, tmp_path):
    count = len(plain_frames(path := KINDS[kind](tmp_path)))
    lists = [range(count), *some_clips(count), *([number] for number in range(0, count, 3))]
    assert_routes(kind, share_on_nvdec([path] * len(lists), lists))


@pytest.mark.parametrize("name", REAL)
def test_real_files(name, real_data):
    lists = some_clips(len(plain_frames(path := real_data(f"formats/video/{name}"))))
    assert_routes(name, share_on_nvdec([path] * len(lists), lists))


def test_decoders_serve_other_sizes_and_codecs_within_their_memory(tmp_path, monkeypatch):
    monkeypatch.setattr("raydali.cuda.nvdec.decoders.MEMORY", 24 << 20)
    rng = np.random.default_rng(0)
    paths = [
        write(tmp_path / f"{number}.mp4", codec, 8, size=(2 * rng.integers(75, 200, 2)).tolist())
        for number, codec in enumerate(["libx264", "libx265"] * 6)
    ]
    assert share_on_nvdec(rng.choice(paths, 30), [[1, 4, 7]] * 30) == 1


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
def test_lost_packets_change_nothing(codec, tmp_path):
    whole, paths = write(tmp_path / "whole.mp4", codec, 24), []
    for lost in range(1, 20):
        path = remux(whole, tmp_path / f"{lost}.mp4", lost=lost)
        try:
            loaded([path], [range(22)], None)
            paths.append(path)
        except SampleError:
            with pytest.raises(SampleError):
                loaded([path], [range(22)], 0)
    assert share_on_nvdec(paths, [range(22)] * len(paths)) < 1


def test_it_can_be_left_unused(tmp_path):
    path = write(tmp_path / "a.mp4", frames=2)
    assert [loaded([path], [[1]], 0, decoder=decoder)[1] for decoder in ("auto", "cpu")] == [1, 0]


@pytest.mark.parametrize("kind", ["h264 mp4", "hevc mp4"])
def test_a_damaged_clip_has_one_outcome_whoever_gets_to_it(kind, tmp_path, monkeypatch):
    """RAYDALI_TEST_VIDEOS sets how many are tried. A third of them are sound."""
    from raydali.cuda.lane import pinned_bytes
    from raydali.cuda.nvdec.engines import Nvdec

    file, rng = VideoFile.at(look_up(str(KINDS[kind](tmp_path)))), np.random.default_rng(0)
    whole, clips = file.clip(file.index(), np.array([2, 5, 8])), []
    for _ in range(int(os.environ.get("RAYDALI_TEST_VIDEOS", 100))):
        data, size = np.frombuffer(whole.runs[0].data, np.uint8).copy(), rng.choice([0, 1, 16])
        data[rng.integers(len(data) - size) :][:size] = rng.integers(256, size=size)
        clips.append(whole._replace(runs=[whole.runs[0]._replace(data=data.tobytes())]))

    def outcome(has_backlog):
        monkeypatch.setattr(Nvdec, "has_backlog", has_backlog)
        with contextlib.closing(Nvdec(0)) as engines:
            planes, counted = planes_of(frames_of(clips, verdicts := Verdicts()), engines, pinned_bytes)
        return verdicts.failed(), planes, counted.get("clips.nvdec", 0)

    (bad, planes, taken), (bad_too, planes_too, _) = outcome(False), outcome(True)
    assert bad == bad_too and np.array_equal(planes, planes_too)
    assert bad and taken > len(clips) // 5
