"""What NVDEC is given decodes, without any setup, to the frames of a plain decode."""

import dataclasses

import av
import numpy as np
import pytest

from raydali.cuda.nvdec.bitstream import bitstream
from raydali.sources.storage.locations import look_up
from raydali.sources.video.files import VideoFile
from support.video_kinds import VIDEOS, some_clips
from support.videos import plain_frames


def opened(path):
    return (file := VideoFile.at(look_up(str(path)))), file.index()


def frames_of(stream, codec):
    decoder, frames = av.CodecContext.create(codec, "r"), []
    for number, (start, stop) in zip(stream.numbers.tolist(), stream.bounds.tolist(), strict=True):
        packet = av.Packet(stop - start)
        packet.update(stream.data[start:stop])
        packet.pts = number
        frames += decoder.decode(packet)
    return {frame.pts: frame for frame in [*frames, *decoder.decode(None)]}


@pytest.mark.parametrize(
    "kind", ["h264 mp4", "h264 avi", "h264 ts", "h264 edit list", "hevc mp4", "hevc layers"]
)
def test_a_run_decodes_by_itself(kind, tmp_path):
    (file, video), expected = opened(path := VIDEOS[kind](tmp_path)), plain_frames(path)
    for numbers in map(np.array, some_clips(len(video))):
        for run in file.clip(video, numbers).runs:
            wanted = {int(video.frames[it]): it for it in numbers if int(video.frames[it]) in run.span}
            stream = bitstream(video, run, wanted)
            found = frames_of(stream, video.codec.name)
            assert len(found) == len(stream.numbers)
            for packet, number in wanted.items():
                assert np.array_equal(found[packet].to_ndarray(), expected[number].to_ndarray())


@pytest.mark.parametrize("kind", ["h264 open groups", "h264 intra refresh", "h264 all called keys"])
def test_a_doubtful_key_frame_is_left_to_ffmpeg(kind, tmp_path):
    file, video = opened(VIDEOS[kind](tmp_path))
    (run,) = file.clip(video, np.array([29])).runs
    assert run.span.start and bitstream(video, run, [video.frames[29]]) is None


@pytest.mark.parametrize("kind", ["h264 mp4", "hevc mp4"])
def test_damaged_packets_stay_in_bounds(kind, tmp_path):
    (file, video), rng = opened(VIDEOS[kind](tmp_path)), np.random.default_rng(0)
    (run,), wanted = file.clip(video, np.arange(8)).runs, video.frames[:8].tolist()
    zeroed = np.frombuffer(run.data, np.uint8).copy()
    zeroed[run.starts[1] - 40 : run.starts[1] - 20] = 0
    assert bitstream(video, run._replace(data=zeroed.tobytes()), wanted) is None
    refused = 0
    for _ in range(300):
        data = np.frombuffer(run.data, np.uint8).copy()
        data[rng.choice(run.starts) + rng.integers(8)] = rng.integers(256)
        stream = bitstream(video, run._replace(data=data.tobytes()), wanted)
        refused += stream is None
        assert stream is None or 0 <= stream.bounds.min() <= stream.bounds.max() <= len(stream.data)
    assert 100 < refused < 300


@pytest.mark.parametrize(("kind", "header"), [("h264 mp4", b"\x06"), ("hevc mp4", b"\x4e\x01")])
@pytest.mark.parametrize("last_type", [19, 20])
def test_film_grain_is_left_to_ffmpeg(kind, header, last_type, tmp_path):
    file, video = opened(VIDEOS[kind](tmp_path))
    (run,) = file.clip(video, np.array([0])).runs
    escaped = bytes([5, 255, 6]) + b"\x13" * 258 + b"\0\0\3\1"
    unit = header + escaped + bytes([last_type, 1, 7, 128])
    video = dataclasses.replace(video, packets=video.packets.copy())
    video.packets["size"][0] += 4 + len(unit)
    stream = bitstream(video, run._replace(data=len(unit).to_bytes(4, "big") + unit + run.data), [0])
    assert (stream is None) == (last_type == 19)
