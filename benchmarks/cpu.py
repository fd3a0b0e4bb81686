"""Times the ImageNet training recipe without a GPU: raydali, DALI, PyTorch's DataLoader and Ray Data.

    python benchmarks/cpu.py /data/imagenet/train --cores 8

Each loader runs in turn, in a new process bound to the same cores, on the same files in the page cache. It
reads, decodes, crops, resizes to 224 with antialiasing, flips and normalises. Start-up is left out.
The others are tried with one and with two workers a core, and the table shows the better.
A last line gives the figure of slow_disk.py, for tiny files on a slow disk.
"""

import argparse
import contextlib
import itertools
import json
import math
import os
import random
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
from PIL import Image

SIDE = 224
MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]


def recipe(dali, files, options):
    fn = dali.fn
    jpegs, labels = fn.readers.file(files=files, random_shuffle=True)
    images = fn.resize(fn.decoders.image_random_crop(jpegs), size=(SIDE, SIDE))
    dtype = dali.types.FLOAT16 if options.dtype == "float16" else dali.types.FLOAT
    mirror = fn.random.coin_flip()
    return fn.crop_mirror_normalize(images, mirror=mirror, mean=MEAN, std=STD, dtype=dtype), labels


def random_box(width, height):
    for _ in range(10):
        area, ratio = width * height * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        across, down = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if 0 < across <= width and 0 < down <= height:
            left, top = random.randint(0, width - across), random.randint(0, height - down)
            return left, top, left + across, top + down
    return 0, 0, width, height


def recipe_with_pillow(file, dtype):
    """The same steps as torchvision takes them."""
    import torch

    with Image.open(file) as image:
        whole = image if image.mode == "RGB" else image.convert("RGB")
        image = whole.crop(random_box(*whole.size)).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    if random.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    planes = torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous().float()
    planes.sub_(torch.tensor(MEAN).view(3, 1, 1)).div_(torch.tensor(STD).view(3, 1, 1))
    return planes.to(getattr(torch, dtype))


def load_with_raydali(files, options, actors=1):
    import raydali

    define = raydali.pipeline_def(recipe, batch_size=options.batch_size, num_threads=options.workers)
    with raydali.DistributedIterator(define(raydali, files, options), ["x", "y"], actors=actors) as batches:
        for batch in batches:
            yield batch["x"].shape


def load_with_dali(files, options):
    from nvidia import dali

    define = dali.pipeline_def(recipe, batch_size=options.batch_size, num_threads=options.workers)
    pipeline = define(dali, files, options, device_id=None)
    while True:
        images, _ = pipeline.run()
        yield (len(images), *images[0].shape())


def load_with_torch(files, options):
    from torch.utils.data import DataLoader, Dataset

    class Photographs(Dataset):
        def __len__(self):
            return len(files)

        def __getitem__(self, index):
            return recipe_with_pillow(files[index], options.dtype), index

    workers = {"num_workers": options.workers, "multiprocessing_context": "fork"}
    for images, _ in DataLoader(Photographs(), options.batch_size, shuffle=True, **workers):
        yield images.shape


def load_with_ray_data(files, options):
    import ray

    from raydali.actors.cluster import connect

    class Load:
        def __call__(self, rows):
            images = [recipe_with_pillow(file, options.dtype).numpy() for file in rows["file"]]
            return {"x": np.stack(images), "y": rows["label"]}

    with connect():  # The same local cluster as raydali's.
        ray.data.DataContext.get_current().enable_progress_bars = False
        rows = [{"file": file, "label": label} for label, file in enumerate(files)]
        dataset = ray.data.from_items(rows, override_num_blocks=len(files) // options.batch_size)
        pool = ray.data.ActorPoolStrategy(size=options.workers)
        share = options.cores / options.workers
        dataset = dataset.map_batches(Load, batch_size=None, compute=pool, num_cpus=share)
        for batch in dataset.iter_batches(batch_size=options.batch_size):
            yield batch["x"].shape


LOADERS = {
    "raydali": load_with_raydali,
    "raydali, actors=0": lambda files, options: load_with_raydali(files, options, actors=0),
    "DALI": load_with_dali,
    "DataLoader": load_with_torch,
    "Ray Data": load_with_ray_data,
}


def cpu_seconds():
    """What this process and its descendants have used so far."""
    total = 0.0
    for process in [psutil.Process(), *psutil.Process().children(recursive=True)]:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def measure(options):
    """Images a second and CPU milliseconds an image, for one loader in this process."""
    # Loaders with a batch to each worker finish them in waves, so whole waves are timed, with more to follow.
    warm_up, timed = 8 * options.cores, options.waves * options.cores
    warm_up, timed = warm_up + -warm_up % options.workers, timed + -timed % options.workers
    found = sorted(str(file) for file in options.data.resolve().glob("*/*") if file.is_file())
    if not found:
        sys.exit(f"{options.data} holds no class folders of images.")
    files = list(itertools.islice(itertools.cycle(found), (2 * warm_up + timed) * options.batch_size))
    for file in set(files):
        Path(file).read_bytes()
    with contextlib.closing(LOADERS[options.only](files, options)) as shapes:
        for shape in itertools.islice(shapes, warm_up):
            assert tuple(shape) == (options.batch_size, 3, SIDE, SIDE), shape
        used, start = cpu_seconds(), time.perf_counter()
        images = sum(shape[0] for shape in itertools.islice(shapes, timed))
        return images / (time.perf_counter() - start), 1000 * (cpu_seconds() - used) / images


def main():
    cores = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder of class folders")
    parser.add_argument(
        "--cores", type=int, default=len(cores), choices=range(1, len(cores) + 1), metavar="N"
    )
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--dtype", choices=["float16", "float32"], default="float16")
    parser.add_argument("--waves", type=int, default=12, help="the batches that are timed, for each core")
    parser.add_argument("--trials", type=int, default=5, help="the table shows their median")
    parser.add_argument("--only", choices=LOADERS, help="run one loader once, and print JSON")
    parser.add_argument("--workers", type=int, help="its threads or processes; by default one a core")
    options = parser.parse_args()
    if options.workers is not None and (options.workers < 1 or not options.only):
        parser.error("--workers must be positive, and needs --only")
    options.workers = options.workers or options.cores
    os.sched_setaffinity(0, cores[: options.cores])
    if options.only:
        print(json.dumps(measure(options)))
        return

    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": "", "OMP_NUM_THREADS": "1"}
    environment.pop("RAY_ADDRESS", None)
    trials = {
        (name, per_core * options.cores): []
        for name in LOADERS
        for per_core in ((1,) if name.startswith("raydali") else (1, 2))
    }
    for _, (name, workers) in itertools.product(range(options.trials), trials):
        command = [sys.executable, *sys.argv, "--only", name, "--workers", str(workers)]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        if done.returncode:
            sys.exit(f"{name} failed:\n{done.stderr}")
        figures = json.loads(next(x for x in done.stdout.splitlines() if x.startswith("[")))
        trials[name, workers].append(figures)
        print(f"{name}, {workers} workers: {figures[0]:,.0f} images/s", file=sys.stderr)

    print(f"{options.cores} cores, batch {options.batch_size}, {options.dtype}, median of {options.trials}\n")
    print_best(trials)
    print_slow_disk()


def print_slow_disk():
    import slow_disk  # It imports raydali and torch, which the other loaders' processes are spared.

    print(f"\nraydali on tiny files that take 5 ms to open: {slow_disk.tiny_files_rate():,.0f} images/s")


def print_best(trials):
    best = {}
    for (name, workers), rows in trials.items():
        medians = (*map(statistics.median, zip(*rows, strict=True)), workers)
        best[name] = max(best.get(name, medians), medians)
    print(
        "| Loader | Workers | Images/s | CPU ms an image | raydali's rate over this |\n|---|--:|--:|--:|--:|"
    )
    for name, (rate, milliseconds, workers) in best.items():
        print(f"| {name} | {workers} | {rate:,.0f} | {milliseconds:.2f} | {best['raydali'][0] / rate:.2f}x |")


if __name__ == "__main__":
    main()
