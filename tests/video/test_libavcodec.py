"""The compiled way through libavcodec takes every plain run, and gives what PyAV's does.

MJPEG is left out, as FFmpeg fills the damage that it does not notice there from whichever buffer is free.
"""

import numpy as np
import pytest

from raydali.cpu.video import decoder, libavcodec
from raydali.fusion.video import BadVideoError
from raydali.sources.storage.locations import look_up
from raydali.sources.video.files import VideoFile
from support.video_kinds import VIDEOS, some_clips

PLAIN = [
    *("h264 mp4", "h264 avi", "h264 open groups", "h264 edit list", "h264 10 bits", "h264 rgb", "hevc mp4"),
    *("vp9 webm odd", "av1 mp4", "mpeg4 avi", "mpeg2 ps"),
]


def outcome(clip):
    count = sum(np.prod(clip.video.picture.plane_shapes, axis=1))
    try:
        return {number: room[:count].tobytes() for number, room in decoder.decode(clip, clip.numbers)}
    except BadVideoError as error:
        return str(error)


@pytest.mark.parametrize("kind", PLAIN)
def test_sound_and_damaged_clips_have_pyavs_outcome(kind, tmp_path, monkeypatch):
    file, rng = VideoFile.at(look_up(str(VIDEOS[kind](tmp_path)))), np.random.default_rng(0)
    sound = [file.clip(video := file.index(), np.array(numbers)) for numbers in some_clips(30)]
    damaged = []
    for clip in sound * 3:
        data = np.frombuffer(clip.runs[0].data, np.uint8).copy()
        data[rng.integers(len(data), size=2)] = rng.integers(256, size=2)
        damaged.append(clip._replace(runs=[clip.runs[0]._replace(data=data.tobytes()), *clip.runs[1:]]))
    with monkeypatch.context() as patch:
        patch.delattr(decoder, "_decode_run")
        found = list(map(outcome, sound))
    found += map(outcome, damaged)
    monkeypatch.setattr(libavcodec, "_library", lambda: None)
    assert len(video) > 30 and found == list(map(outcome, sound + damaged))
