"""How the readers cut videos into clips, and what they read for one."""

import json
import logging
import shutil

import numpy as np
import pytest
from PIL import Image

from raydali import DistributedIterator, fn, pipeline_def, types
from raydali.errors import ArgumentError, DatasetError, SampleError, StateError
from raydali.pipeline import program_of
from raydali.sources.video import files
from support.clusters import shared_ray  # noqa: F401
from support.running import assert_same, real_dali, run, run_dali
from support.store_server import StoreServer
from support.videos import epoch_of, numbers_in, scene, write

CUTS = [
    ("", {"sequence_length": 2, "stride": 3}),
    ("", {"sequence_length": 2, "stride": 3, "step": 1}),
    ("", {"sequence_length": 2, "stride": 3, "step": 1, "pad_mode": "edge"}),
    ("", {"sequence_length": 3, "stride": 2, "step": 3, "pad_mode": "constant"}),
    ("", {"sequence_length": 12, "pad_mode": "reflect_1001"}),
    ("", {"sequence_length": 4, "uniform_sample": True}),
    ("0.2 0.6", {"sequence_length": 3, "uniform_sample": True}),
    ("0.2 0.7", {"sequence_length": 4, "pad_mode": "reflect_101"}),
    ("0.25 0.65", {"sequence_length": 1}),
    ("0.25 0.65", {"sequence_length": 1, "file_list_rounding": "start_up_end_down"}),
    ("0.25 0.65", {"sequence_length": 1, "file_list_rounding": "all_up"}),
    ("-4 -2", {"sequence_length": 1, "file_list_format": "frames"}),
]


@pytest.mark.parametrize(("bounds", "arguments"), CUTS)
def test_the_experimental_reader_cuts_as_dalis_does(ten, tmp_path, bounds, arguments):
    (listed := tmp_path / "list.txt").write_text(f"{ten} 7 {bounds}\n")

    def define(dali):
        options = {"enable_frame_num": "sequence", "enable_timestamps": True, "name": "videos"}
        return tuple(
            dali.fn.experimental.readers.video(file_list=str(listed), device="cpu", **options, **arguments)
        )

    dali = real_dali()
    theirs = dali.pipeline_def(lambda: define(dali), batch_size=1, num_threads=1, device_id=None)()
    theirs.build()
    expected = [[np.array(it[0]) for it in theirs.run()] for _ in range(theirs.epoch_size("videos"))]
    ours = epoch_of(define)
    assert_same([sample[:1] for sample in ours], [sample[:1] for sample in expected], tolerance=2)
    assert_same([sample[1:] for sample in ours], [sample[1:] for sample in expected], tolerance=1e-9)


def clips_of(**arguments):
    return [numbers_in(sample[0]) for sample in epoch_of(lambda _: fn.readers.video(**arguments))]


def test_the_older_reader_needs_no_stride_after_the_last_frame(ten):
    assert clips_of(filenames=ten, sequence_length=2, stride=3) == [[0, 3], [6, 9]]
    padded = clips_of(filenames=[ten], file_root="", sequence_length=3, step=4, stride=3, pad_sequences=True)
    assert padded == [[0, 3, 6], [4, 7, -1], [8, -1, -1]]
    assert clips_of(filenames=[ten], sequence_length=2, frame_rate=4) == [[0, 2], [5, 7]]


def test_outputs_and_their_types(ten, device):
    def define(_):
        options = {"enable_frame_num": True, "enable_timestamps": True, "device": device}
        outputs = fn.readers.video(
            filenames=[ten, ten], labels=[], sequence_length=5, dtype=types.FLOAT, normalized=True, **options
        )
        return *outputs, fn.readers.video(filenames=[ten, ten], sequence_length=5, skip_vfr_check=True)

    frames, labels, firsts, times, as_bytes = map(np.array, run(define, 4))
    np.testing.assert_array_equal(frames, as_bytes * np.float32(1 / 255))
    assert (labels.tolist(), firsts.tolist()) == ([[0], [0], [1], [1]], [[0], [5], [0], [5]])
    assert (labels.dtype, firsts.dtype, times.dtype) == (np.int32, np.int32, np.float64)
    np.testing.assert_allclose(times[1], [0.5, 0.6, 0.7, 0.8, 0.9])


@pytest.mark.parametrize("typed", [{}, {"dtype": types.FLOAT, "normalized": True}])
def test_video_resize_is_the_reader_and_the_resize(video_folder, device, typed):
    options = {"file_root": video_folder, "sequence_length": 9, "device": device, "image_type": types.YCbCr}

    def apart(_):
        frames, labels = fn.readers.video(**options)
        frames = fn.resize(frames, resize_shorter=20, dtype=typed.get("dtype"))
        return frames / 255 if typed else frames, labels

    together = run(
        lambda _: fn.readers.video_resize(resize_shorter=20, minibatch_size=4, **options, **typed), 8
    )
    assert_same(together, run(apart, 8))


LISTS = {
    "spaces": "a b.mp4 0 0.2 0.5\nc.mp4 1\n\n# later\nc.mp4 1 0.7\n",
    "clock": "a b.mp4  cat 0:00.2 00:00:00,5\r\nc.mp4 big dog\r\nc.mp4 big dog 700ms end\r\n",
    "quoted": '"a b.mp4" 0 0.2s 0.5s\nc.mp4 1 0 0\nc.mp4 1 -0.3\n',
    "tabs": "a b.mp4\t0\t0.2\t-0.5\nc.mp4\t1\nc.mp4\t1\t0.7\t99\n",
    "kinetics": 'label,file,time_start,time_end,split\n"a, cat",a b.mp4,0.2,0.5,train\n'
    "dog,c.mp4,,,train\ndog,c.mp4,0.7,,train\n",
    "spreadsheet": "\ufeffVideo;End (s);Start (s);Class\na b.mp4;0,5;0,2;cat\n"
    "c.mp4;-;-;dog\nc.mp4;1;0,7;dog\n",
    "durations": "file,label,start_ms,duration\na b.mp4,0,200,0.3\nc.mp4,1,0,1\nc.mp4,1,700,0.3\n",
    "both units": "file,start_frame,stop_frame,start_timestamp,stop_timestamp,verb\n"
    "a b.mp4,1,2,00:00:00.20,00:00:00.50,cut\nc.mp4,1,2,0:00,0:01,mix\nc.mp4,1,2,0:00.7,0:01,mix\n",
    "words": 'a b.mp4 dead 0.2 0.5\nc.mp4 dead end\nc.mp4 "dead end" 0.7\n',
    "spans": "a b.mp4 0 0:00.2-0:00.5\nc.mp4 1\nc.mp4 1 0:00.7 \u2013 0:01\n",
    "gaps": "file,label,video_start [s],end,duration\na b.mp4,0,,0.5,0.3\nc.mp4,1,,,1\nc.mp4,1,0.7,,0.3\n",
    "headed spaces": "# path label start end\na b.mp4 0 0.2 0.5\nc.mp4 1\nc.mp4 1 0.7 1\n",
}


@pytest.mark.parametrize("dialect", LISTS)
def test_lists_as_people_type_them(ten, tmp_path, dialect):
    for name in ("a b.mp4", "c.mp4"):
        shutil.copy(ten, tmp_path / name)
    (tmp_path / "list").write_bytes(LISTS[dialect].encode())
    found = epoch_of(
        lambda _: fn.readers.video(file_list=tmp_path / "list", sequence_length=2, uniform_sample=True)
    )
    assert [numbers_in(clip) for clip, _ in found] == [[2, 4], [0, 9], [7, 9]]
    assert [label.item() for _, label in found] == ([1, 0, 0] if dialect == "clock" else [0, 1, 1])


@pytest.mark.parametrize(
    ("text", "error", "message"),
    [
        ("a.mp4 0 0 1\na.mp4 0 0.5 0.2", DatasetError, "line 2.*ends before it starts"),
        ("a.mp4 class 3", DatasetError, "3 may be its start or part of its label"),
        ("a.mp4 0 1 2 3", DatasetError, "more than a label, a start and an end"),
        ("file,label,start,end\na.mp4,0,soon,1", DatasetError, "line 2.*'soon' is not a time"),
        ("file,label,start_frame,end_frame\na.mp4,0,1,5", DatasetError, "file_list_frame_num=True"),
        ("file,label,start_frame_idx,end_frame_idx\na.mp4,0,1,5", DatasetError, "file_list_frame_num=True"),
        ("file,label,actionStart,actionEnd\na.mp4,0,0,1", DatasetError, "what the column 'actionStart'"),
        ("file,label,start,end (min)\na.mp4,0,0,1", DatasetError, r"what the column 'end \(min\)'"),
        ("file,label,t0,t1\na.mp4,0,0,1", DatasetError, "what the column 't0'"),
        ("file,label,In,Out\na.mp4,0,0,1", DatasetError, "what the column 'In'"),
        ("a.mp4 diving 1-2", DatasetError, "1-2 may be a time or part of its label"),
        ("a.mp4 0 00:00:00:05 00:00:01:00", DatasetError, "00:00:01:00 may be a time"),
        ("a.mp4 0 1:00 1:10", SampleError, r"a\.mp4.*start at 60, but it ends at 1 s"),
        ("a.mp4 0 0.2 0.25", DatasetError, "too short for one clip"),
    ],
)
def test_what_is_wrong_with_a_list_is_named(ten, tmp_path, text, error, message):
    shutil.copy(ten, tmp_path / "a.mp4")
    (tmp_path / "list").write_text(text)
    with pytest.raises(error, match=message):
        clips_of(file_list=tmp_path / "list", sequence_length=2)


def test_list_options(ten, tmp_path):
    (listed := tmp_path / "list").write_text(f"{ten} 0 0.25 0.55")
    options = {"file_list": listed, "sequence_length": 2, "uniform_sample": True}
    assert clips_of(**options) == [[3, 4]]
    assert clips_of(**options, file_list_include_preceding_frame=True) == [[2, 5]]
    listed.write_text(f"{ten} 0 2 6")
    assert clips_of(**options, file_list_frame_num=True) == [[2, 5]]
    options |= {"file_list_format": "frames", "file_list_include_end": True}
    assert numbers_in(epoch_of(lambda _: fn.experimental.readers.video(**options))[0][0]) == [2, 6]


def test_short_videos_are_left_out_with_a_word(video_folder, caplog):
    with caplog.at_level(logging.WARNING):
        assert len(clips_of(file_root=video_folder, sequence_length=24)) == 4
    assert "2 video(s) such as" in caplog.text
    with pytest.raises(ArgumentError, match="`random_start` excludes"):
        fn.readers.video(file_root=video_folder, sequence_length=2, random_start=True, step=3)


def test_arguments_that_uniform_sampling_overrides_are_named(ten, caplog):
    with caplog.at_level(logging.WARNING):
        assert clips_of(filenames=ten, sequence_length=2, uniform_sample=True, stride=2, step=3) == [[0, 9]]
    assert "`stride` has no effect" in caplog.text and "`step` has no effect" in caplog.text


def test_random_starts_keep_to_the_listed_part(ten, tmp_path):
    (listed := tmp_path / "list").write_text(f"{ten} 0 0.3 0.8\n" * 20)
    clips = clips_of(file_list=listed, sequence_length=2, stride=2, random_start=True)
    assert (len(clips), {tuple(clip) for clip in clips}) == (20, {(3, 5), (4, 6), (5, 7)})


def test_each_video_is_indexed_once(video_folder, tmp_path, monkeypatch):
    monkeypatch.setenv("RAYDALI_CACHE", str(tmp_path))
    built, build = [], files.build_index
    monkeypatch.setattr(files, "build_index", lambda content: built.append(content.size) or build(content))
    for length in (5, 6):
        files.recent_index.cache_clear()
        assert clips_of(file_root=video_folder, sequence_length=length)
    assert len(built) == 6


@pytest.mark.parametrize("suffix", ["mp4", "mkv"])
def test_a_long_file_is_not_read_whole_for_a_clip(tmp_path, suffix):
    noise = np.random.default_rng(0).integers(0, 256, (7, 96, 128, 3), np.uint8)
    options = {"preset": "ultrafast", "qp": "10"}
    path = write(
        tmp_path / f"long.{suffix}",
        frames=300,
        size=(96, 128),
        options=options,
        draw=lambda n, *_: noise[n % 7],
    )

    def define(name):
        return lambda _: fn.readers.video(filenames=[name], sequence_length=4, stride=2, random_start=True)

    with StoreServer() as store:
        url = store.put(path.name, path.read_bytes())
        if suffix == "mkv":  # Only an MP4's header lists its packets.
            run(define(url), 1)
        before = store.bytes_sent
        assert_same(run(define(url), 1, epoch=1), run(define(path), 1, epoch=1))
        assert store.bytes_sent - before < path.stat().st_size / 6


@pipeline_def
def training(root, **arguments):
    clips, labels = fn.readers.video(
        file_root=root, sequence_length=4, stride=2, random_shuffle=True, device="gpu", **arguments
    )
    return fn.crop_mirror_normalize(
        fn.random_resized_crop(clips, size=16), mirror=fn.random.coin_flip()
    ), labels


@pytest.mark.usefixtures("shared_ray")
@pytest.mark.parametrize(("arguments", "actors"), [({"step": 7}, 1), ({"random_start": True}, 0)])
def test_a_run_resumes_on_other_ranks(video_folder, arguments, actors):
    def opened(batch_size, **options):
        pipeline = training(video_folder, batch_size=batch_size, **arguments)
        return DistributedIterator(pipeline, ["clips", "labels"], device="cpu", **options)

    with opened(2, actors=actors) as batches:
        loop = iter(batches)
        next(loop)
        state = json.loads(json.dumps(batches.state_dict()))
        rest = np.concatenate([np.array(batch["clips"]) for batch in loop])
    for rank in range(2):
        with opened(1, actors=0, rank=rank, world_size=2) as batches:
            batches.load_state_dict(state)
            np.testing.assert_array_equal([np.array(batch["clips"][0]) for batch in batches], rest[rank::2])
    arguments = {"step": 3}
    with opened(2, actors=0) as batches, pytest.raises(StateError):
        batches.load_state_dict(state)


def test_the_fingerprint_is_a_stored_format(video_folder):
    (source,) = program_of(training(video_folder, batch_size=1)).sources.values()
    digests = "f960e6cb5389759a5fa86a18722a9a23", "30fb291a40323d022c990d0d156ba413"
    assert (len(source), source.fingerprint(), source.contents()) == (19, *digests)


def test_folders_of_frames_are_cut_as_in_dali(tmp_path):
    for name, count in {"a": 8, "b": 2, "c": 5}.items():
        (tmp_path / name).mkdir()
        for number in range(count):
            Image.fromarray(scene(number, 8, 4 + count)).save(tmp_path / name / f"{number}.png")

    def define(dali):
        return dali.fn.readers.sequence(file_root=str(tmp_path), sequence_length=3, stride=2, step=3)

    assert len(epoch_of(define)) == 3
    with pytest.warns(DeprecationWarning):
        assert_same(run(define, 3), run_dali(define, 3))
    Image.fromarray(scene(0)).save(tmp_path / "a/5.png")
    with pytest.raises(SampleError, match=r"from .*a/3\.png on \(sample 1\): they differ in size"):
        run(define, 3)
    (tmp_path / "a/5.png").write_bytes(b"")
    with pytest.raises(SampleError, match=r"sample 1.*empty"):
        run(define, 3)
