"""Which frames the decoders give, from any container, and what fuses with them."""

import shutil
import tarfile
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from raydali import data, fn, pipeline_def, types
from raydali.errors import ArgumentError, OperatorError, SampleError
from raydali.experimental import dynamic
from support.running import assert_same, run, run_dali
from support.videos import counting, numbers_in, write

RANGES = [
    {"start_frame": 4, "sequence_length": 9, "stride": 3},
    {"start_frame": 7, "end_frame": 13},
    {"start_frame": 3, "stride": 3},
    {"frames": [1, 9, 3, 3]},
    {},
]


@pytest.mark.parametrize("pad_mode", ["none", "constant", "edge", "symmetric", "reflect_101"])
def test_frames_are_chosen_as_in_dali(ten, pad_mode):
    def define(dali):
        files, _ = dali.fn.readers.file(files=[ten])
        cases = RANGES + [{"frames": [1, 12, 3, 25]}] * (pad_mode != "none")
        return tuple(dali.fn.decoders.video(files, pad_mode=pad_mode, **case) for case in cases)

    assert_same(run(define, 1), run_dali(define, 1), tolerance=2)


def test_arguments_vary_by_sample_and_blanks_have_their_colour(ten, device):
    def define(dali):
        files, _ = fn.readers.file(files=[ten, ten])
        starts, lengths = fn.external_source(lambda: (np.int32([1, 9]), np.int32([2, 3])), num_outputs=2)
        return fn.experimental.decoders.video(
            files, start_frame=starts, sequence_length=lengths, fill_value=[1, 2, 3], device=device
        ), fn.decoders.video(files, frames=[10], fill_value=7, device=device)

    (first, second), (blank, _) = run(define, 2)
    assert (numbers_in(first), numbers_in(second[:1])) == ([1, 2], [9])
    assert second.shape == (3, 48, 64, 3) and (second[1:] == [1, 2, 3]).all() and (blank == 7).all()


@pytest.mark.parametrize("arguments", [{"start_frame": 10}, {"frames": [10], "pad_mode": "none"}])
def test_a_frame_that_a_video_lacks_makes_it_a_bad_sample(ten, arguments):
    with pytest.raises(SampleError, match=r"ten\.mp4.*10 frames, and so no frame 10"):
        run(lambda _: fn.decoders.video(fn.readers.file(files=[ten])[0], **arguments), 1)


def test_a_title_need_not_be_utf_8(tmp_path):
    path = write(tmp_path / "a.avi", "mpeg4", 3, setup=lambda stream: stream.metadata.update(title="cafe!"))
    plain = np.fromfile(path, np.uint8)
    latin = np.frombuffer(plain.tobytes().replace(b"cafe!", "café!".encode("latin-1")), np.uint8)
    assert (plain != latin).any()
    ((first, second),) = run(lambda _: fn.decoders.video(fn.external_source(lambda: [plain, latin])), 2)
    np.testing.assert_array_equal(first, second)


def test_wrong_arguments_are_refused(ten):
    files, _ = fn.readers.file(files=[ten])
    for arguments in {"frames": [1], "stride": 2}, {"stride": 0}, {"frames": [-1]}, {"fill_value": 256}:
        with pytest.raises(ArgumentError, match=f"`{[*arguments][-1]}`"):
            fn.decoders.video(files, **arguments)
    with pytest.raises(ArgumentError, match="`frame_rate` excludes"):
        fn.decoders.video_random_clip(files, 4, 2, frame_rate=5)
    with pytest.raises(OperatorError, match="`end_frame` must lie after"):
        run(lambda _: fn.decoders.video(fn.readers.file(files=[ten])[0], start_frame=3, end_frame=3), 1)


def random_clips(path, count, *inputs, epoch=0, **arguments):
    def define(_):
        return fn.decoders.video_random_clip(fn.readers.file(files=[path] * count)[0], *inputs, **arguments)

    return [numbers_in(clip) for clip in run(define, count, epoch=epoch)[0]]


def test_random_clips_start_wherever_they_fit(ten):
    clips = random_clips(ten, 40, 3, 3)
    assert {tuple(clip) for clip in clips} == {(start, start + 3, start + 6) for start in range(4)}
    assert [clip[0] for clip in clips[:6]] == [3, 0, 3, 3, 0, 3]  # Saved states depend on it.
    assert random_clips(ten, 8, 3, 3, epoch=1) != clips[:8]
    assert random_clips(ten, 1, sequence_length=5, stride=4) == [[0, 4, 8, 9, 9]]
    assert random_clips(ten, 1, 4, uniform_sample=True) == [[0, 3, 6, 9]]


def test_a_rate_takes_the_frame_on_screen(ten, tmp_path):
    assert {tuple(clip) for clip in random_clips(ten, 20, 4, frame_rate=4)} == {
        (start, start + 2, start + 5, start + 7) for start in range(3)
    }
    assert random_clips(ten, 1, 7, frame_rate=5, pad_mode="reflect") == [[0, 2, 4, 6, 8, 8, 6]]
    uneven = counting(tmp_path / "uneven.webm", 5, ticks=[0, 1, 6, 7, 8])
    assert random_clips(uneven, 1, 5, frame_rate=5) == [[0, 1, 1, 2, 4]]
    rounded = counting(tmp_path / "rounded.webm", 12, rate=30)  # Its times are whole milliseconds.
    assert all(np.diff(clip).tolist() == [2] * 3 for clip in random_clips(rounded, 12, 4, frame_rate=15))


def test_videos_come_from_any_container(video_folder, tmp_path):
    paths = sorted(video_folder.glob("*/*"))
    pq.write_table(pa.table({"clip": [path.read_bytes() for path in paths]}), tmp_path / "a.parquet")
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for number, path in enumerate(paths):
            archive.add(path, f"{number}{path.suffix}")
    readers = [
        lambda: fn.readers.file(file_root=video_folder)[0],
        lambda: fn.readers.webdataset(paths=tmp_path / "a.tar", ext="mp4;mkv;avi"),
        lambda: fn.readers.parquet(path=tmp_path / "a.parquet", columns=["clip"]),
        lambda: fn.readers.dataset(source=data.folder(video_folder), fields=["image"]),
    ]
    expected = run(
        lambda _: fn.readers.video(file_root=video_folder, sequence_length=4, uniform_sample=True)[0], 6
    )
    for read in readers:
        found = run(lambda _, read=read: fn.decoders.video_random_clip(read(), 4, uniform_sample=True), 6)
        assert_same(found, expected)


def test_videos_beside_images_stay_strays(ten, image_folder, tmp_path):
    (tmp_path / "a.jpg").write_bytes(next(image_folder.glob("*/*")).read_bytes())
    shutil.copy(ten, tmp_path / "b.mp4")
    assert len(data.folder(tmp_path)) == 1


RECIPES = {
    "training": lambda clips: fn.crop_mirror_normalize(
        fn.random_resized_crop(clips, size=(24, 20), seed=1),
        mirror=fn.random.coin_flip(seed=2),
        mean=[100.0, 110, 120],
        std=[50.0],
        output_layout="CFHW",
    ),
    "validation": lambda clips: fn.crop(
        fn.resize(clips, resize_shorter=30, interp_type=types.INTERP_LANCZOS3), crop=(20, 20)
    ),
    "enlarged corner": lambda clips: fn.resize(
        fn.crop(clips, crop=(9, 7), crop_pos_x=1, crop_pos_y=0.1), size=(-31, 33)
    ),
    "overhanging": lambda clips: fn.crop(clips, crop=(70, 30), out_of_bounds_policy="pad", fill_values=9),
    "rearranged": lambda clips: fn.flip(fn.sequence_rearrange(clips, new_order=[2, 0, 0])),
}


@pytest.mark.parametrize("recipe", RECIPES)
def test_fusion_changes_no_byte(video_folder, recipe, device, monkeypatch):
    if device == "gpu":
        monkeypatch.setattr("raydali.cuda.workspace.BUDGET", 30_000)

    def clips(device):
        files, _ = fn.readers.file(file_root=video_folder)
        return fn.decoders.video_random_clip(files, 5, 6, pad_mode="constant", seed=3, device=device)

    (whole,) = run(lambda _: clips("cpu"), 6)
    stored = lambda _: RECIPES[recipe](fn.external_source(lambda: whole, layout="FHWC", device=device))  # noqa: E731
    assert_same(run(lambda _: RECIPES[recipe](clips(device)), 6), run(stored, 6))


def test_full_size_clips_never_exist(tmp_path):
    path = write(
        tmp_path / "large.mp4",
        "mpeg4",
        32,
        size=(480, 640),
        draw=lambda n, *size: np.full((*size, 3), n, np.uint8),
    )

    def define(_):
        return fn.readers.video_resize(filenames=[path] * 2, sequence_length=32, size=16, dtype=types.FLOAT)

    run(define, 2)
    tracemalloc.start()
    try:
        run(define, 2)
        assert tracemalloc.get_traced_memory()[1] < 32 * 480 * 640 * 3 / 2
    finally:
        tracemalloc.stop()


def test_a_branch_and_dynamic_mode_decode_too(ten):
    def define(_):
        files, labels = fn.readers.file(files=[ten] * 3)
        if labels[0] == 1:
            clips = fn.decoders.video(files, frames=[5])
        else:
            clips = fn.decoders.video(files, frames=[1, 2])
        return clips

    pipeline = pipeline_def(enable_conditionals=True, batch_size=3)(define)(None)
    assert [numbers_in(np.array(clip)) for clip in pipeline.run()[0]] == [[1, 2], [5], [1, 2]]
    clip = dynamic.decoders.video(np.fromfile(ten, np.uint8), stride=4)
    assert numbers_in(np.array(clip)) == [0, 4, 8]
    reader = dynamic.experimental.readers.Video(filenames=[ten], sequence_length=5)
    assert [numbers_in(np.array(clip))[0] for (clip,) in reader.next_epoch()] == [0, 5]
