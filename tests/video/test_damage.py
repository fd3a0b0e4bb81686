"""Bad videos are bad samples, and no video leaves anything behind."""

import gc
import io
import os
import signal
import struct
import sys
import threading

import av
import numpy as np
import psutil
import pytest

from raydali import DistributedIterator, fn, pipeline_def
from raydali.cpu.video import decoder, libavcodec
from raydali.errors import DatasetError, OperatorError, SampleError
from raydali.sources.storage.locations import look_up
from raydali.sources.video.files import VideoFile
from support.running import run
from support.store_server import StoreServer
from support.videos import epoch_of, scene, write

FAST_START = {"movflags": "faststart"}


def cut(suffix, codec="libx264", **arguments):
    def make(folder):
        path = write(folder / f"bad.{suffix}", codec, **arguments)
        return holding(path.read_bytes()[:-1500], suffix)(folder)

    return make


def holding(content, suffix="mp4"):
    def make(folder):
        (path := folder / f"bad.{suffix}").write_bytes(content)
        return path

    return make


def sound_alone(folder):
    with av.open(str(path := folder / "bad.mp4"), "w") as file:
        stream = file.add_stream("aac", rate=8000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        frame.sample_rate = 8000
        file.mux([*stream.encode(frame), *stream.encode()])
    return path


def cut_in_its_sound(folder):
    """All the frames of the fragment that is left are there."""
    with av.open(str(path := folder / "bad.mp4"), "w", options={"movflags": "empty_moov"}) as file:
        video, sound = (
            file.add_stream("mpeg4", width=16, height=16),
            file.add_stream("aac", 8000, layout="mono"),
        )
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 4096), np.float32), "fltp", "mono")
        frame.sample_rate, picture = 8000, av.VideoFrame.from_ndarray(scene(0, 16, 16), "rgb24")
        file.mux([*video.encode(picture), *video.encode(), *sound.encode(frame), *sound.encode()])
    return holding((data := path.read_bytes())[: data.rindex(b"mfra") - 6])(folder)


def encrypted(folder):
    keys = {"encryption_scheme": "cenc-aes-ctr", "encryption_key": "1" * 32, "encryption_kid": "2" * 32}
    return write(folder / "bad.mp4", frames=3, muxing=keys)


def scratched(folder):
    """Its second group of frames, which starts at 1.2 s, has lost most of its key frame."""
    path = write(folder / "bad.mp4", options={"x264-params": "scenecut=0"})
    packet, data = VideoFile.at(look_up(str(path))).index().packets[12], bytearray(path.read_bytes())
    data[packet["start"] + 2 : packet["start"] + packet["size"]] = b"\xff" * (packet["size"] - 2)
    return holding(data)(folder)


BAD = {
    "mp4 without its end": (cut("mp4"), "truncated"),
    "mp4 with its header first": (cut("mp4", muxing=FAST_START), "truncated: it has"),
    "a fragment": (cut_in_its_sound, "truncated: it has"),
    "encrypted": (encrypted, "it is encrypted"),
    "mkv": (cut("mkv"), "truncated: it has"),
    "avi": (cut("avi", "mpeg4"), "truncated: it has"),
    "empty": (holding(b""), "it is empty"),
    "a page": (holding(b"<html>Not found</html>"), "it is a web page, not a video"),
    "a playlist": (holding(b"ffconcat version 1.0\nfile other.mp4\n"), "it is not a video"),
    "sound alone": (sound_alone, "it has no video stream"),
    "scratched": (scratched, r"damaged at 1\.20 s"),
}
WAYS = {
    "reader": lambda files, **more: fn.readers.video(
        filenames=files, labels=[], sequence_length=5, uniform_sample=True, **more
    ),
    "counting reader": lambda files, **more: fn.readers.video(
        filenames=files, labels=[], sequence_length=40, pad_mode="edge", **more
    ),
    "decoder": lambda files, **more: [
        fn.decoders.video_random_clip(
            (read := fn.readers.file(files=files))[0], 5, uniform_sample=True, **more
        ),
        read[1],
    ],
}


@pytest.mark.parametrize("kind", BAD)
def test_a_bad_video_is_named_or_replaced(kind, ten, tmp_path, device):
    make, reason = BAD[kind]
    files = [ten, str(make(tmp_path)), ten]
    for way in WAYS.values():
        with pytest.raises(SampleError, match=rf"bad\.\w+ \(sample 1\).*{reason}"):
            run(lambda _, way=way: way(files, device=device), 3)
        found = epoch_of(lambda _, way=way: way(files), on_error="replace")
        assert [label.item() in (0, 2) for _, label in found] == [True] * 3


def test_damage_fails_only_the_clips_that_need_it(tmp_path):
    path = scratched(tmp_path)
    whole = write(tmp_path / "whole.mp4", options={"x264-params": "scenecut=0"})
    ours, theirs = run(
        lambda _: fn.decoders.video(fn.readers.file(files=[path, whole])[0], frames=[3, 11, 24, 39]), 2
    )[0]
    np.testing.assert_array_equal(ours, theirs)


def test_missing_and_changed_files(ten, tmp_path):
    with pytest.raises(SampleError, match=r"gone\.mp4.*no such file"):
        run(lambda _: fn.readers.video(filenames=[ten, tmp_path / "gone.mp4"], sequence_length=10), 2)
    path = write(tmp_path / "a.mp4", frames=20)
    pipeline = pipeline_def(lambda: fn.readers.video(filenames=[path], sequence_length=5))(batch_size=1)
    pipeline.build()
    write(path, frames=10)
    with pytest.raises(DatasetError, match="changed after the pipeline was built"):
        for _ in range(100):  # Some steps may have been fetched ahead.
            pipeline.run()


def test_ctrl_c_is_not_taken_for_the_end_of_a_file(tmp_path):
    data = write(tmp_path / "a.nut", "rawvideo", 60).read_bytes()

    class Interrupted(io.BytesIO):
        def read(self, size):
            if self.tell() <= len(data) // 2 < self.tell() + size and not pressed:
                pressed.append(True)
                signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
            return super().read(size)

    pressed, file = [], VideoFile(str(tmp_path), len(data), lambda: Interrupted(data))
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            file.index()
    finally:
        signal.signal(signal.SIGINT, before)
    assert len(file.index()) == 60


def test_a_size_that_is_claimed_midway_is_limited_too(tmp_path, monkeypatch):
    parts = [write(tmp_path / f"{side}.ts", frames=3, size=(side, side)) for side in (64, 256)]
    path = holding(b"".join(part.read_bytes() for part in parts), "ts")(tmp_path)
    for module in (decoder, libavcodec):
        monkeypatch.setattr(module, "MAX_PIXELS", 128 * 128)
    with pytest.raises(SampleError, match=r"damaged at"):
        run(lambda _: fn.decoders.video(fn.readers.file(files=[path])[0], frames=[4]), 1)


def referring(path, target):
    """Makes an MP4 whose header is last say that its packets lie in `target`."""
    data, name = bytearray(path.read_bytes()), os.fsencode(target)
    alias = bytes(130) + struct.pack(">hh", 1, 1) + bytes(16)  # QuickTime's record, with only a path.
    alias += struct.pack(">hH", 2, len(name)) + name + bytes(len(name) % 2) + struct.pack(">hH", -1, 0)
    at = data.rindex(b"url ") - 4
    for box in (b"moov", b"trak", b"mdia", b"minf", b"dinf", b"dref"):
        size = data.rindex(box, 0, at) - 4
        struct.pack_into(">I", data, size, struct.unpack_from(">I", data, size)[0] + len(alias))
    data[at : at + 12] = struct.pack(">I4sI", 12 + len(alias), b"alis", 0) + alias
    return bytes(data)


@pytest.mark.parametrize("is_remote", [False, True])
def test_no_file_leads_to_another(is_remote, tmp_path):
    segment = write(tmp_path / "a.ts", frames=3)
    with StoreServer() as store:
        target = store.put("a.ts", segment.read_bytes()) if is_remote else segment
        leads = {
            "m3u8": f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{target}\n#EXT-X-ENDLIST\n".encode(),
            "ffconcat": f"ffconcat version 1.0\nfile {target if is_remote else 'a.ts'}\n".encode(),
            "mov": referring(whole := write(tmp_path / "a.mp4", frames=3), target if is_remote else whole),
        }
        for suffix, content in leads.items():
            for way in WAYS.values():
                with pytest.raises(SampleError, match=rf"bad\.{suffix}"):
                    run(lambda _, way=way, it=(content, suffix): way([holding(*it)(tmp_path)]), 1)
        assert store.requests == 0


def test_without_pyav_the_error_names_the_extra(ten, monkeypatch):
    monkeypatch.setitem(sys.modules, "av", None)
    for way in WAYS.values():
        with pytest.raises(OperatorError, match=r"pip install '\.\[video\]'"):
            run(lambda _, way=way: way([ten]), 1)


@pytest.mark.timeout(3600)
@pytest.mark.parametrize("way", ["reader", "decoder"])
def test_many_different_and_damaged_files_leave_nothing_behind(way, tmp_path):
    """RAYDALI_TEST_VIDEOS=10000 makes it a real trial. Every eleventh file is damaged."""
    count, rng = int(os.environ.get("RAYDALI_TEST_VIDEOS", 100)) * 11 // 10, np.random.default_rng(0)
    kinds = (
        ("mp4", "libx264"),
        ("webm", "libvpx-vp9"),
        ("avi", "mpeg4"),
        ("mkv", "libx265"),
        ("mp4", "libsvtav1"),
    )
    models = [
        write(tmp_path / f"{codec}{side}.{suffix}", codec, 14, size=(64, side)).read_bytes()
        for side in (64, 96)
        for suffix, codec in kinds
    ]
    files = [tmp_path / f"{number}.video" for number in range(count)]
    for number, path in enumerate(files):
        content = np.frombuffer(
            models[number % len(models)] + f"\0\0\0\x10free{number:08}".encode(), np.uint8
        ).copy()
        if number % 11 == 0:
            content[rng.integers(len(content), size=12)] = rng.integers(256, size=12)
            content = content[: rng.integers(len(content))] if number % 4 == 0 else content
        content.tofile(path)

    def load(files):
        def define():
            clips, labels = WAYS[way](files)
            return fn.resize(clips, size=(8, 8)), labels

        options = {"actors": 0, "on_error": "replace", "max_errors": count, "last_batch": "partial"}
        with DistributedIterator(
            pipeline_def(define)(batch_size=11), ["clips", "labels"], **options
        ) as batches:
            loaded = {label.item() for batch in batches for label in batch["labels"]}
        assert len(files) * 10 // 11 <= len(loaded) < len(files)
        gc.collect()
        kinds = av.CodecContext, av.container.Container, av.VideoFrame, av.Packet
        alive, process = sum(issubclass(type(found), kinds) for found in gc.get_objects()), psutil.Process()
        folders = str(tmp_path), os.path.join(os.environ["RAYDALI_CACHE"], "videos")
        return (
            alive,
            sum(it.path.startswith(folders) for it in process.open_files()),
            process.memory_info().rss,
        )

    before, after = load(files[: count // 5]), load(files[count // 5 :])
    print(f"decoders, handles and bytes: {before}, then {after}")
    assert after[0] <= before[0] and after[1] == 0
    assert after[2] - before[2] < 64 << 20
