"""Makers of videos in each codec and container, with the oddities that real files have."""

import struct

import numpy as np

from support.videos import remux, write

B_FRAMES = {"x264-params": "bframes=3:b-adapt=0:scenecut=0"}
OPEN_GROUPS = {"x264-params": "bframes=3:b-adapt=0:scenecut=0:open-gop=1"}
UNEVEN = np.cumsum(np.random.default_rng(0).integers(1, 6, 40)).tolist()


def written(suffix, *inputs, **arguments):
    return lambda folder: write(folder / f"video.{suffix}", *inputs, **arguments)


def remuxed(suffix, codec, options, **arguments):
    def make(folder):
        return remux(
            write(folder / "whole.mp4", codec, options=options), folder / f"cut.{suffix}", **arguments
        )

    return make


def patched(make, change):
    def patch(folder):
        data = bytearray((path := make(folder)).read_bytes())
        change(data)
        path.write_bytes(data)
        return path

    return patch


def all_keys(data):
    data[(at := data.rindex(b"stss")) : at + 4] = b"free"


def wrong_count(data):
    struct.pack_into("<I", data, data.index(b"avih") + 24, 1000)
    struct.pack_into("<I", data, data.index(b"strh") + 40, 1000)


def growing(folder):
    """As in a recorded call, the size changes at a key frame."""
    sizes = (48, 64), (64, 96)
    parts = [
        write(folder / f"{n}.ts", frames=14, size=size, ticks=range(5 + 14 * n, 40))
        for n, size in enumerate(sizes)
    ]
    (path := folder / "joined.ts").write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


def joined(folder):
    """Two recordings end to end, whose times overlap and yet all differ."""
    whole = write(folder / "whole.mp4", "libvpx-vp9", 14)
    parts = [
        remux(whole, folder / f"{n}.webm", muxing={"live": "1"}, retime=lambda at, *_, n=n: [at + n / 2] * 2)
        for n in range(2)
    ]
    (path := folder / "joined.webm").write_bytes(b"".join(part.read_bytes() for part in parts))
    return path


def in_decoding_order(number, pts, dts):
    """As a copy from AVI or from a bare stream has them."""
    return number, number


VIDEOS = {
    "h264 mp4": written("mp4", options=B_FRAMES),
    "h264 mkv": written("mkv", options=B_FRAMES),
    "h264 avi": written("avi", options=B_FRAMES),
    "h264 ts": written("ts", options=B_FRAMES),
    "h264 flv": written("flv", options=B_FRAMES),
    "h264 bare": written("h264", options=B_FRAMES),
    "h264 fragments": written("mp4", options=B_FRAMES, muxing={"movflags": "frag_keyframe+empty_moov"}),
    "h264 indexed fragments": written("mp4", muxing={"movflags": "frag_keyframe+dash+global_sidx"}),
    "h264 open groups": written("mp4", options=OPEN_GROUPS),
    "h264 open groups mkv": written("mkv", options=OPEN_GROUPS),
    "h264 intra refresh": written("mp4", options={"x264-params": "intra-refresh=1"}, size=(64, 160)),
    "h264 interlaced": written("mp4", options={"x264-params": "interlaced=1"}, size=(64, 64)),
    "h264 uneven rate": written("mp4", options=B_FRAMES, ticks=UNEVEN),
    "h264 edit list": remuxed("mp4", "libx264", B_FRAMES, shift=5),
    "h264 cut in a group": remuxed("mkv", "libx264", B_FRAMES, skipped=3),
    "h264 cut at an open group": remuxed("mp4", "libx264", OPEN_GROUPS, skipped=9),
    "h264 all called keys": patched(written("mp4", options=B_FRAMES), all_keys),
    "h264 10 bits": written("mp4", pixels="yuv420p10le"),
    "h264 4:4:4 odd": written("mp4", pixels="yuv444p", size=(37, 51)),
    "h264 4:2:2 full range": written("mp4", pixels="yuv422p", color_range=2, colorspace=1),
    "h264 rgb": written("mkv", "libx264rgb", pixels="rgb24"),
    "h264 changing size": growing,
    "h264 times of decoding": remuxed("mp4", "libx264", B_FRAMES, retime=in_decoding_order),
    "hevc times of decoding": remuxed("mkv", "libx265", {}, retime=in_decoding_order),
    "vp9 joined": joined,
    "png mov": written("mov", "png", 6, pixels="rgb24"),
    "hevc mp4": written("mp4", "libx265"),
    "hevc mkv 10 bits": written("mkv", "libx265", pixels="yuv420p10le", colorspace=9),
    "hevc layers": written("mp4", "libx265", options={"x265-params": "temporal-layers=3:b-adapt=0"}),
    "hevc edit list": remuxed("mp4", "libx265", {"x265-params": "b-adapt=0"}, shift=14),
    "hevc all called keys": patched(written("mp4", "libx265"), all_keys),
    "vp9 webm odd": written("webm", "libvpx-vp9", size=(37, 51)),
    "vp9 mp4": written("mp4", "libvpx-vp9"),
    "vp9 uneven rate": written("webm", "libvpx-vp9", ticks=UNEVEN, muxing={"live": "1"}),
    "vp8 webm": written("webm", "libvpx"),
    "av1 mp4": written("mp4", "libsvtav1", size=(64, 64)),
    "av1 webm": written("webm", "libsvtav1", size=(64, 64)),
    "mpeg4 avi": written("avi", "mpeg4", options={"bf": "2"}),
    "mpeg4 mp4": written("mp4", "mpeg4", options={"bf": "2"}),
    "mpeg4 mkv odd": written("mkv", "mpeg4", size=(37, 51)),
    "mpeg4 dropped frames": written("avi", "mpeg4", ticks=UNEVEN),
    "mpeg4 wrong count": patched(written("avi", "mpeg4"), wrong_count),
    "mpeg2 ps": written("mpg", "mpeg2video", options={"bf": "2"}, rate=25),
    "mjpeg avi": written("avi", "mjpeg", pixels="yuvj420p"),
    "ffv1 grey": written("mkv", "ffv1", pixels="gray"),
    "one frame": written("mp4", frames=1),
}
REAL = [
    *("RATRACE_wave_f_nm_np1_fr_goo_37.avi", "v_SoccerJuggling_g23_c01.avi", "SOX5yA1l24A.mp4"),
    *("av1_video.mkv", "bt709_full_range.mp4", "h264_10bits.mp4", "nasa_13013.mp4"),
]


def some_clips(count, seed=0):
    rng = np.random.default_rng(seed)
    strided = [
        range(start, count, stride)[:6] for stride in (1, 3, 4) for start in rng.integers(count, size=3)
    ]
    return [*strided, rng.integers(count, size=7), [count - 1], [0]]
