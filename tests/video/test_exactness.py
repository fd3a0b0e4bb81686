"""Every clip holds the frames of a plain decode, whatever the codec, the container and their oddities."""

import numpy as np
import pytest

from raydali.cpu.video import decoder
from raydali.sources.storage.locations import look_up
from raydali.sources.video import indexing
from raydali.sources.video.files import VideoFile
from support.running import run
from support.video_kinds import B_FRAMES, REAL, VIDEOS, some_clips
from support.videos import assert_shows, plain_frames, plain_pixels, remux, scene, write


def decoded(path, lists, device="cpu"):
    def define(dali):
        files, _ = dali.fn.readers.file(files=[str(path)] * len(lists))
        frames = dali.fn.external_source(lambda: [np.array(numbers, np.int32) for numbers in lists])
        return dali.fn.decoders.video(files, frames=frames, pad_mode="none", device=device)

    return run(define, len(lists))[0]


@pytest.mark.parametrize("kind", VIDEOS)
def test_clips_are_those_of_a_plain_decode(kind, tmp_path, device):
    expected = plain_pixels(path := VIDEOS[kind](tmp_path))
    (whole,) = run(lambda d: d.fn.decoders.video(d.fn.readers.file(files=[path])[0], device=device), 1)[0]
    assert_shows(whole, expected)
    lists = [*some_clips(len(expected)), *([number] for number in range(len(expected)))]
    for numbers, clip in zip(lists, decoded(path, lists, device), strict=True):
        np.testing.assert_array_equal(clip, whole[list(numbers)], str(numbers))


@pytest.mark.parametrize("name", REAL)
def test_real_files(name, real_data):
    frames = plain_frames(path := real_data(f"formats/video/{name}"))
    video = (file := VideoFile.at(look_up(str(path)))).index()
    assert len(video) == len(frames)
    for numbers in map(np.array, [*some_clips(len(frames)), range(1, len(frames), 4)]):
        found = dict(decoder.decode(file.clip(video, numbers), numbers))
        assert found.keys() == set(numbers.tolist())
        for number, room in found.items():
            assert np.array_equal(room, decoder._packed(frames[number], video.picture, room.copy())), number
    ours, theirs = decoded(path, [[len(frames) // 2]])[0][0], ffmpegs_rgb(frames[len(frames) // 2])
    assert np.median(np.abs(ours - theirs)) <= 1


def ffmpegs_rgb(frame):
    exactly = 0x2 | 0x2000 | 0x40000  # swscale's BILINEAR, FULL_CHR_H_INT and ACCURATE_RND.
    return frame.to_ndarray(format="rgb24", interpolation=exactly).astype(int)


@pytest.mark.parametrize("pixels", ["yuv420p", "yuv420p10le", "yuv444p"])
@pytest.mark.parametrize("color_range", [1, 2])
@pytest.mark.parametrize("colorspace", [1, 2, 4, 6, 7, 9])
def test_flat_colours_are_ffmpegs(pixels, color_range, colorspace, tmp_path):
    colours = np.random.default_rng(1).integers(0, 256, (1, 3, 4, 3), np.uint8).repeat(16, 1).repeat(16, 2)
    settings = {"color_range": color_range, "colorspace": colorspace}
    path = write(tmp_path / "a.mkv", "ffv1", 1, pixels=pixels, draw=lambda *_: colours[0], **settings)
    (frame,), ours = plain_frames(path), decoded(path, [[0]])[0][0]
    assert (frame.colorspace, frame.color_range) == (colorspace, color_range)
    assert np.abs(ours - ffmpegs_rgb(frame))[8::16, 8::16].max() <= 2


def flat(number, height, width):
    return np.full((height, width, 3), (200, 60, 30), np.uint8)


def assert_ffmpegs_colours(path):
    expected = [ffmpegs_rgb(frame)[9, 9] for frame in plain_frames(path)]
    clips = decoded(path, [[0], [len(expected) - 1]])
    assert np.abs([clips[0][0, 9, 9] - expected[0], clips[1][0, 9, 9] - expected[-1]]).max() <= 3


@pytest.mark.parametrize("pixels", ["nv12", "uyvy422"])
def test_a_containers_matrix_holds_for_packed_pixels(pixels, tmp_path):
    assert_ffmpegs_colours(write(tmp_path / "a.mkv", "rawvideo", 2, pixels=pixels, draw=flat, colorspace=1))


def test_a_containers_range_holds_where_the_stream_names_none(tmp_path):
    untagged, path = write(tmp_path / "a.mp4", draw=flat), tmp_path / "tagged.mkv"
    remux(untagged, path, setup=lambda stream: setattr(stream.codec_context, "color_range", 2))
    assert plain_frames(path)[0].color_range == 2
    assert_ffmpegs_colours(path)


@pytest.mark.parametrize("later", [{"colorspace": 1}, {"colorspace": 9, "color_range": 2, "size": (64, 96)}])
def test_colours_may_change_midway(later, tmp_path):
    parts = [write(tmp_path / f"{n}.ts", frames=5, draw=flat, **it) for n, it in enumerate([{}, later])]
    (path := tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    assert_ffmpegs_colours(path)


def times_of(path):
    return VideoFile.at(look_up(str(path))).index().times


def test_a_repeated_time_keeps_the_others(tmp_path):
    ticks = [0, 1, 1, 2, 20, 21, 22]
    whole = write(tmp_path / "whole.mp4", "libvpx-vp9", len(ticks))
    path = remux(whole, tmp_path / "a.webm", muxing={"live": "1"}, retime=lambda n, *_: [ticks[n]] * 2)
    np.testing.assert_allclose(times_of(path), np.array([*ticks, 23]) / 10)


@pytest.mark.parametrize("shift", [0, 0.5, 50_000])
def test_times_go_on_where_a_clock_starts_anew(shift, tmp_path):
    whole = write(tmp_path / "whole.mp4", frames=9, options=B_FRAMES)
    parts = [remux(whole, tmp_path / f"{n}.ts", shift=-5 - n * shift) for n in range(2)]
    (path := tmp_path / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    np.testing.assert_allclose(times_of(path), np.arange(19) / 10)


@pytest.mark.parametrize(
    "kind", ["h264 mp4", "h264 mkv", "h264 edit list", "hevc mp4", "vp9 uneven rate", "av1 mp4"]
)
def test_a_file_whose_times_tell_the_order_is_not_decoded_for_its_index(kind, tmp_path, monkeypatch):
    calls, decode = [], indexing._Survey._decode
    monkeypatch.setattr(indexing._Survey, "_decode", lambda *given: calls.append(decode(*given)))
    assert len(times_of(VIDEOS[kind](tmp_path))) > 30 and 0 < len(calls) < 16


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, 270])
def test_frames_are_turned_upright(degrees, mirrored, tmp_path, device):
    def turn(stream):
        stream.set_display_rotation(degrees, hflip=mirrored)

    path = write(tmp_path / "phone.mp4", "libvpx-vp9", 3, size=(37, 51), setup=turn)
    expected = np.rot90(plain_pixels(path), degrees // 90, (1, 2))[:, :, :: -1 if mirrored else 1]

    def define(dali):
        clips = [dali.fn.readers.video(filenames=[path], sequence_length=3, device=device) for _ in range(2)]
        return clips[0], dali.fn.crop(clips[1], crop=(20, 15), crop_pos_y=0.3, crop_pos_x=1)

    (whole,), (cropped,) = run(define, 1)
    assert_shows(whole, expected)
    top = round(0.3 * (whole.shape[1] - 20))
    np.testing.assert_array_equal(cropped, whole[:, top : top + 20, -15:])


def test_ycbcr_is_that_of_images(tmp_path, device):
    path = write(tmp_path / "a.mkv", "libx264rgb", 1, pixels="rgb24", options={"qp": "0"})

    def define(dali):
        ycbcr = dali.fn.readers.video(
            filenames=[path], sequence_length=1, image_type=dali.types.YCbCr, device=device
        )
        rgb = dali.fn.external_source(lambda: [scene(0)], layout="HWC")
        return ycbcr, dali.fn.color_space_conversion(
            rgb, image_type=dali.types.RGB, output_type=dali.types.YCbCr
        )

    (clip,), (image,) = run(define, 1)
    assert np.abs(clip[0].astype(int) - image).max() <= 1


@pytest.mark.parametrize(
    ("suffix", "codec", "options"),
    [
        ("mp4", "libx264", B_FRAMES),
        ("avi", "libx264", B_FRAMES),
        ("mkv", "libx265", {"x265-params": "bframes=3:b-adapt=0:scenecut=0:open-gop=0"}),
        ("avi", "mpeg4", {"bf": "3", "sc_threshold": "1000000000"}),
    ],
)
def test_only_the_frames_that_count_are_decoded(tmp_path, suffix, codec, options):
    path = write(tmp_path / f"a.{suffix}", codec, 60, options=options)
    video = (file := VideoFile.at(look_up(str(path)))).index()
    (run,) = file.clip(video, np.array([28, 32])).runs
    assert run.span.start == video.frames[24] and len(run.span) <= 12
    came = [packet for packet, _ in decoder._frames(video, run, {video.frames[28]: 28, video.frames[32]: 32})]
    assert len(came) <= 5
    assert [span.start for span in video.spans(np.array([1, 50]))] == [0, video.frames[48]]
