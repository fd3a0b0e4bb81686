"""The cores and the video engines share a batch's clips, here with engines that FFmpeg stands in for."""

import random
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from raydali.cpu.video.decoder import decode
from raydali.errors import BadRowsError
from raydali.fusion.video import BLANK, BadVideoError
from raydali.sources.storage.locations import look_up
from raydali.sources.video.files import VideoFile
from support.video_planes import frames_of, planes_of
from support.videos import write


class FakeEngines:
    """They take H.264, are slow by a seed, and spoil the rooms of a clip that they refuse."""

    def __init__(self, threads, backlog, refusals, seed=0):
        self._threads, self._backlog, self._refusals = threads, backlog, refusals
        self._random = random.Random(seed)

    def takes(self, video):
        return video.codec.name == "h264"

    @property
    def has_backlog(self):
        return self._random.random() < self._backlog

    def submit(self, clip, buffer, starts):
        rooms = {number: buffer[start:][: clip.video.picture.nbytes] for number, start in starts.items()}
        return self._threads.submit(self._decode, clip, rooms, self._random.random())

    def _decode(self, clip, rooms, draw):
        time.sleep(draw / 500)
        for room in rooms.values():
            room[:] = 77
        try:
            for number, room in decode(clip, np.array([*rooms])) if draw >= self._refusals else ():
                luma, *chroma = clip.video.picture.planes_in(room)
                rooms[number][:] = np.concatenate([luma.ravel(), np.stack(chroma, axis=-1).ravel()])
        except BadVideoError:
            return False
        return draw >= self._refusals


@pytest.fixture(scope="module")
def clips(tmp_path_factory):
    folder, rng = tmp_path_factory.mktemp("engines"), np.random.default_rng(0)
    paths = [
        write(folder / "a.mp4"),
        write(folder / "b.avi", "mpeg4"),
        write(folder / "c.mp4", size=(32, 40)),
    ]
    files = [VideoFile.at(look_up(str(path))) for path in paths] * 4
    return [file.clip(file.index(), np.array([*rng.integers(40, size=4), BLANK])) for file in files]


@pytest.mark.parametrize(
    ("backlog", "refusals", "taken"), [(0, 0, [8]), (0, 1, [0]), (0.5, 0.3, range(9)), (1, 0, range(9))]
)
def test_the_planes_are_the_same_whoever_decodes(clips, backlog, refusals, taken):
    expected, _ = planes_of(frames := frames_of(clips), None)
    for seed in range(4):
        with ThreadPoolExecutor(2) as threads:
            found, counted = planes_of(frames, FakeEngines(threads, backlog, refusals, seed))
        np.testing.assert_array_equal(found, expected)
        assert counted.get("clips.nvdec", 0) in taken
        assert counted.get("clips.nvdec", 0) + counted["clips.cpu"] == len(clips)


def damaged(clip):
    runs = [run._replace(data=b"\xff" * len(run.data)) for run in clip.runs]
    return clip._replace(runs=runs, read=lambda span: clip.read(span)._replace(data=b"\xff" * 99_999))


@pytest.mark.parametrize("backlog", [0, 1])
def test_a_clip_is_bad_only_if_both_refuse_it(clips, backlog):
    class Lenient(FakeEngines):
        def submit(self, clip, *rest):
            return super().submit(clips[0], *rest)

    frames = frames_of([damaged(clips[0])] * 6)
    with ThreadPoolExecutor(1) as threads:
        with pytest.raises(BadRowsError) as caught:
            planes_of(frames, FakeEngines(threads, backlog, 0))
        found, _ = planes_of(frames, Lenient(threads, backlog, 0))
    assert sorted(caught.value.reasons) == [0, 5, 10, 15, 20, 25] and "damaged" in caught.value.reasons[5]
    np.testing.assert_array_equal(found, planes_of(frames_of([clips[0]] * 6), None)[0])
