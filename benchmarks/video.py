"""Times random training clips: 16 frames, every 4th, resized to 224 x 224, from H.264 files of 10 seconds.

    python benchmarks/video.py /data/imagenet/train              # with the GPU, if there is one
    python benchmarks/video.py /data/imagenet/train --no-gpu --cores 4

The videos pan over these photographs, and are made once. Each loader runs in a new process, and start-up is
left out. The peers that decode on the CPU get a process a core, and neither batch nor hand over their clips.
PyNvVideoCodec does not resize them. A peer that is not installed is left out.
"""

import argparse
import importlib.util
import itertools
import multiprocessing
import os
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from pathlib import Path

import av
import numpy as np
from PIL import Image

SETS = {"256p": (456, 256, 250), "720p": (1280, 720, 60)}  # Width, height and the frames between key frames.
LENGTH, RATE = 300, 30
FRAMES, STRIDE, SIDE, BATCH = 16, 4, 224, 8
STARTS = LENGTH - (FRAMES - 1) * STRIDE
LISTED = 4096  # The files are listed again and again, so that an epoch is long.


def write_video(path, width, height, interval, back, front, length=LENGTH):
    """A pan over one photograph with another moving across it, and grain, at x264's default quality."""
    back = np.asarray(Image.open(back).convert("RGB").resize((width + length, height + length // 2)))
    front = np.asarray(Image.open(front).convert("RGB").resize((width // 3, height // 2)))
    grain = np.random.default_rng(0).integers(-5, 6, (7, height, width, 1), np.int16)
    with av.open(str(unfinished := path.with_suffix(".tmp")), "w", "mp4") as file:
        stream = file.add_stream("libx264", rate=RATE, options={"threads": "1", "g": str(interval)})
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.pix_fmt = width, height, "yuv420p"
        for number in range(length):
            pixels = back[number // 2 :, number:][:height, :width].copy()
            left = 3 * number % (width - front.shape[1])
            pixels[height // 4 :, left:][: front.shape[0], : front.shape[1]] = front
            pixels = (pixels + grain[number % len(grain)]).clip(0, 255).astype(np.uint8)
            file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        file.mux(stream.encode())
    unfinished.replace(path)


def videos(name, options):
    found = (path for path in options.photos.rglob("*") if path.suffix.lower() in (".jpg", ".jpeg"))
    photos = sorted(itertools.islice(found, 2 * options.videos))
    paths = [options.scratch / f"{name}-{number}.mp4" for number in range(options.videos)]
    options.scratch.mkdir(parents=True, exist_ok=True)
    with ProcessPoolExecutor(options.cores) as pool:
        jobs = [
            pool.submit(write_video, path, *SETS[name], photos[number], photos[-1 - number])
            for number, path in enumerate(paths)
            if not path.exists()
        ]
    for job in jobs:
        job.result()
    return [str(path) for path in paths]


def pyav_clip(path, first, skips=False):
    """With `skips`, frames that are neither wanted nor referred to are not decoded."""
    with av.open(path) as file:
        stream, frames = file.streams.video[0], []
        stream.codec_context.thread_count, tick = 1, round(1 / (stream.time_base * RATE))
        wanted, scaler = (
            range(first * tick, (first + FRAMES * STRIDE) * tick, STRIDE * tick),
            av.video.reformatter.VideoReformatter(),
        )
        file.seek(wanted.start, stream=stream)
        for packet in file.demux(stream):
            if skips:
                stream.codec_context.skip_frame = "DEFAULT" if packet.pts in wanted else "NONREF"
            for frame in packet.decode():
                if frame.pts in wanted:
                    frames.append(scaler.reformat(frame, SIDE, SIDE, "rgb24", threads=1).to_ndarray())
            if len(frames) == FRAMES:
                break
    return np.stack(frames)


def torchcodec_clip(path, first):
    from torchcodec.decoders import VideoDecoder
    from torchcodec.transforms import Resize

    decoder = VideoDecoder(
        path, seek_mode="approximate", num_ffmpeg_threads=1, transforms=[Resize((SIDE, SIDE))]
    )
    return decoder.get_frames_at(list(range(first, first + FRAMES * STRIDE, STRIDE))).data


def clips_by(load, files, seed):
    """Yields 1 for each random clip that `load(path, first)` has given."""
    rng = np.random.default_rng(seed)
    while True:
        assert len(load(files[rng.integers(len(files))], int(rng.integers(STARTS)))) == FRAMES
        yield 1


def rate(counts, seconds, warm_up=2):
    """Clips a second. The warm-up must outlast the loader's prefetch."""
    for _ in range(warm_up):
        next(counts)
    clips, start = 0, time.perf_counter()
    while time.perf_counter() < start + seconds:
        clips += next(counts)
    return clips / (time.perf_counter() - start)


def _one_process(load, files, seconds, ready, seed):
    next(counts := clips_by(load, files, seed))
    ready.wait()
    return rate(counts, seconds)


def on_each_core(load, files, options):
    with multiprocessing.Manager() as manager, ProcessPoolExecutor(options.cores) as pool:
        work = partial(_one_process, load, files, options.seconds, manager.Barrier(options.cores))
        return sum(pool.map(work, range(options.cores)))


def pynvvideocodec(files, options, threads=14):
    import PyNvVideoCodec

    def work(seed):
        decoder = PyNvVideoCodec.SimpleDecoder(files[0], gpu_id=0, use_device_memory=True)

        def load(path, first):
            decoder.reconfigure_decoder(path)
            return decoder.get_batch_frames_by_index(list(range(first, first + FRAMES * STRIDE, STRIDE)))

        return rate(clips_by(load, files, seed), options.seconds)

    with ThreadPoolExecutor(threads) as pool:
        return sum(pool.map(work, range(threads)))


def dali(files, options, pipelines):
    from nvidia.dali import fn, pipeline_def

    @pipeline_def(batch_size=BATCH, num_threads=options.cores, device_id=0)
    def pipeline():
        clips = fn.experimental.readers.video(
            device="gpu",
            filenames=files,
            sequence_length=FRAMES,
            stride=STRIDE,
            step=7,
            random_shuffle=True,
            initial_fill=16,
        )
        return fn.resize(clips, size=(SIDE, SIDE))

    def work(running):
        return rate((len(running.run()[0]) for _ in itertools.count()), options.seconds)

    started = [pipeline() for _ in range(pipelines)]
    for running in started:
        running.run()
    with ThreadPoolExecutor(pipelines) as pool:
        return sum(pool.map(work, started))


def raydali_pipeline(files, in_memory, **settings):
    from raydali import fn, pipeline_def

    def pipeline():
        if in_memory:
            encoded, _ = fn.readers.file(files=files, random_shuffle=True)
            clips = fn.decoders.video_random_clip(encoded, FRAMES, STRIDE, device="mixed")
        else:
            clips = fn.readers.video(
                filenames=files,
                sequence_length=FRAMES,
                stride=STRIDE,
                random_start=True,
                random_shuffle=True,
                device="gpu",
            )
        return fn.resize(clips, size=(SIDE, SIDE))

    return pipeline_def(pipeline)(**settings)


def raydali(files, options, in_memory):
    from raydali import DistributedIterator

    listed = list(itertools.islice(itertools.cycle(files), LISTED))
    pipeline = raydali_pipeline(listed, in_memory, batch_size=BATCH)
    with DistributedIterator(pipeline, ["clips"], actors=options.actors) as batches:
        counts = (len(batch["clips"]) for _ in itertools.count() for batch in batches)
        rate(counts, options.seconds)  # The window opens by degrees, and its memory is pinned meanwhile.
        return rate(counts, options.seconds, 0)


OURS = {
    "raydali, reader": partial(raydali, in_memory=False),
    "raydali, decoder": partial(raydali, in_memory=True),
}
PEERS = {  # The package that each needs, whether it needs a GPU, and its measurement.
    "PyAV": ("av", False, partial(on_each_core, pyav_clip)),
    "PyAV, skipping frames": ("av", False, partial(on_each_core, partial(pyav_clip, skips=True))),
    "torchcodec": ("torchcodec", False, partial(on_each_core, torchcodec_clip)),
    "DALI, 1 pipeline": ("nvidia.dali", True, partial(dali, pipelines=1)),
    "DALI, 7 pipelines": ("nvidia.dali", True, partial(dali, pipelines=7)),
    "PyNvVideoCodec, 14 threads": ("PyNvVideoCodec", True, pynvvideocodec),
}


def is_installed(name):
    parent = name.partition(".")[0]
    return bool(importlib.util.find_spec(parent) and importlib.util.find_spec(name))


def alone(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main():
    cores = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("photos", type=Path, help="a folder with JPEGs")
    add("--sets", nargs="+", choices=SETS, default=list(SETS))
    add("--loaders", nargs="+", choices=[*OURS, *PEERS], default=[*OURS, *PEERS], metavar="NAME")
    add("--cores", type=int, default=len(cores), choices=range(1, len(cores) + 1), metavar="N")
    add("--no-gpu", action="store_true")
    add("--actors", type=int, default=1)
    add("--videos", type=int, default=16, help="how many different ones")
    add("--seconds", type=float, default=5)
    add("--runs", type=int, default=1, help="the loaders take turns, and the median counts")
    add("--scratch", type=Path, default=Path(tempfile.gettempdir(), "raydali-videos"))
    options = parser.parse_args()
    os.sched_setaffinity(0, cores[: options.cores])
    os.environ["OMP_NUM_THREADS"] = "1"
    if options.no_gpu:
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
    from raydali.cuda.device import gpu_count

    has_gpu = bool(alone(gpu_count))
    usable = {name: it[2] for name, it in PEERS.items() if is_installed(it[0]) and (has_gpu or not it[1])}
    loaders = {name: measure for name, measure in (OURS | usable).items() if name in options.loaders}
    print(f"{options.cores} cores, {'a GPU' if has_gpu else 'no GPU'}\n")
    print("| Videos | Loader | clips/s | raydali's best, as a multiple |\n|---|---|---|---|")
    for name in options.sets:
        files = videos(name, options)
        runs = [[alone(measure, files, options) for measure in loaders.values()] for _ in range(options.runs)]
        rates = dict(zip(loaders, map(statistics.median, zip(*runs, strict=True)), strict=True))
        best = max((rates[loader] for loader in OURS if loader in rates), default=np.nan)
        for loader, found in rates.items():
            print(f"| {name} | {loader} | {found:.1f} | {best / found:.2f} |", flush=True)


if __name__ == "__main__":
    main()
