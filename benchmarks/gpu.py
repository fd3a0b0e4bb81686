"""Runs raydali, NVIDIA DALI and PyTorch's DataLoader in turn on the same files, and prints a table.

    python benchmarks/gpu.py PHOTOS [--rows folder lmdb resnet18] [--data FOLDER]

PHOTOS has one folder a class, and its files are repeated. Everything is on the clock: reading from the page
cache, decoding, augmenting, one Ray actor, and torch tensors on the GPU. DALI gets the same cores, and the
best of the settings that rows.py lists. The rows that train, and DataLoader's, need torchvision.
"""

import argparse
import contextlib
import functools
import gc
import itertools
import json
import os
import signal
import statistics
import sys
import tempfile
import time
import traceback

import numpy as np
import nvidia.dali
import psutil
import ray
import slow_disk
import torch
import workloads
from measure import WARM_UP_SECONDS, endless, rate
from nvidia.dali.plugin.pytorch import DALIGenericIterator
from PIL import Image
from rows import ROWS, USUAL_ROWS

import raydali
from raydali.actors import cluster
from raydali.integrations.torch import DistributedIterator

ALL_CORES = sorted(os.sched_getaffinity(0))
CHECKED_SAMPLES = 8


@contextlib.contextmanager
def confined(cores):
    """Keeps this process and Ray's, which descend from it, to that many cores."""

    def allow(chosen):
        for process in (psutil.Process(), *psutil.Process().children(recursive=True)):
            with contextlib.suppress(psutil.Error):
                for thread in process.threads():
                    with contextlib.suppress(ProcessLookupError):  # The thread has ended since.
                        os.sched_setaffinity(thread.id, chosen)

    allow(ALL_CORES[:cores])
    try:
        yield
    finally:
        allow(ALL_CORES)


def process_of(actor):
    return ray.get(actor.__ray_call__.remote(lambda _: os.getpid()))


def time_raydali(row, data, timer):
    ours = row.pipeline(raydali, data, {"decoder": row.decoder})
    torch.cuda.empty_cache()  # Or an earlier row's memory would serve this one, uncounted.
    free, started = torch.cuda.mem_get_info()[0], time.perf_counter()
    options = {"last_batch": "drop", **(row.options or {})}
    with confined(row.cores), DistributedIterator(ours, row.outputs, **options) as batches:
        stream = endless(batches)
        images = (batch["images"] for batch in stream)
        next(images)
        figures = {"first_batch_seconds": time.perf_counter() - started}
        slow_disk.check_actors(batches)
        for actor in batches.actor_handles if row.cores else ():
            cores = os.sched_getaffinity(process_of(actor))
            assert len(cores) <= row.cores, "Unset RAY_ADDRESS to limit the cores."
        timer(images, seconds=WARM_UP_SECONDS, runs=1)
        figures["raydali"] = timer(images, warm_up=0)
        state, timed = sample_of(batches, stream)
        figures["gpu_megabytes"] = (free - torch.cuda.mem_get_info()[0]) / 1e6
        figures["stats"] = batches.stats()
        if row.interrupts:
            figures |= {"epoch_gap_steps": epoch_gap(batches), "recovery_seconds": recovery(batches)}
    return figures | {"largest_error": largest_error(row, data, state, timed)}


def sample_of(batches, stream):
    """A saved state, and the first samples of the batch that followed it in the same epoch."""
    while True:
        state, batch = batches.state_dict(), next(stream)
        if batches.state_dict()["epoch"] == state["epoch"]:
            return state, {name: values[:CHECKED_SAMPLES].cpu().numpy() for name, values in batch.items()}


def largest_error(row, data, state, timed):
    """How far samples from the timed stream are from the CPU back end's, after normalisation."""
    ours = row.pipeline(raydali, data, {}, batch_size=CHECKED_SAMPLES)
    with raydali.DistributedIterator(ours, row.outputs, device="cpu", actors=0, prefetch=1) as batches:
        batches.load_state_dict(state)
        expected = next(iter(batches))
        return max(float(np.abs(timed[name].astype(np.float32) - expected[name]).max()) for name in timed)


def allowed_error(row):
    """A level of brightness and the rounding to float16. nvJPEG has an inverse transform of its own."""
    level = 1 if row.recipe is workloads.scale_jitter else 1 / min(workloads.STD)
    return level * (8 if row.decoder == "nvjpeg" else 1.2)


def epoch_gap(batches):
    """The median wait for an epoch's first batch, in mean steps."""
    firsts, waits = [], []
    for _ in range(6):
        asked = time.perf_counter()
        for step, _ in enumerate(batches):
            (waits if step else firsts).append(time.perf_counter() - asked)
            asked = time.perf_counter()
    return statistics.median(firsts[1:]) / statistics.mean(waits)


def recovery(batches):
    """The longest wait for a batch after the actor is killed."""
    os.kill(process_of(batches.actor_handles[0]), signal.SIGKILL)
    times = [time.perf_counter(), *(time.perf_counter() for _ in itertools.islice(endless(batches), 64))]
    assert batches.stats()["actors_replaced"] == 1
    return float(np.diff(times).max())


def time_dali(row, data, timer, settings):
    def run(threads, share):
        gc.collect()  # The last pipeline's threads and memory go first.
        tuning = {"num_threads": min(threads, len(ALL_CORES[: row.cores])), "prefetch_queue_depth": 3}
        theirs = row.pipeline(nvidia.dali, data, {"hw_decoder_load": share}, device_id=0, **tuning)
        images = (batch[0]["images"] for batch in DALIGenericIterator(theirs, list(row.outputs)))
        next(images)
        with confined(row.cores):  # Only once they run, since DALI may pin its threads as they start.
            timer(images, seconds=WARM_UP_SECONDS, runs=1, warm_up=0)
            return timer(images, warm_up=0)

    trials = [run(*setting) for setting in settings]
    return {"dali": max(trials), "dali_setting": settings[np.argmax(trials)], "dali_trials": trials}


def time_dataloader(data, runs):
    from torchvision.transforms import v2

    augment = v2.Compose([v2.RandomResizedCrop(224), v2.RandomHorizontalFlip(), v2.PILToTensor()])

    def load(files):
        return torch.stack([augment(Image.open(file).convert("RGB")) for file in files])

    workers = len(ALL_CORES)
    loader = torch.utils.data.DataLoader(
        data.photos * 5000, 256, shuffle=True, num_workers=workers, collate_fn=load, pin_memory=True
    )
    mean, std = (
        torch.tensor(v, device="cuda").half()[:, None, None] for v in (workloads.MEAN, workloads.STD)
    )
    batches = ((batch.cuda(non_blocking=True).half() - mean) / std for batch in loader)
    return rate(batches, seconds=2, runs=runs, warm_up=2 * workers)


def training_step(name):
    import torchvision

    torch.backends.cudnn.benchmark = True
    model = getattr(torchvision.models, name)().cuda().to(memory_format=torch.channels_last)
    optimiser = torch.optim.SGD(model.parameters(), 0.001, fused=True)
    labels = torch.zeros(256, dtype=torch.long, device="cuda")

    def step(images):
        with torch.autocast("cuda", torch.float16):
            logits = model(images.contiguous(memory_format=torch.channels_last))
            loss = torch.nn.functional.cross_entropy(logits, labels)
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()

    return step


def measure(row, data, options):
    step, figures = row.model and training_step(row.model), {}
    timer = functools.partial(rate, step=step, seconds=options.seconds * row.patience, runs=options.runs)
    if step:
        figures["constant"] = timer(endless([torch.randn(256, 3, 224, 224, device="cuda").half()]))
    figures |= time_raydali(row, data, timer)
    if settings := row.dali_settings(options.dali_settings):
        figures |= time_dali(row, data, timer, settings)
    gc.collect()
    return figures


def run_rows(names, data, options):
    """Prints a line for each row. Returns the names of those that failed."""
    failed = []
    with cluster.connect(), open(options.json, "a") as log:
        torch.zeros(1, device="cuda")
        for name in names:
            row = ROWS.get(name)
            try:
                figures = measure(row, data, options) if row else {name: time_dataloader(data, options.runs)}
            except Exception:
                traceback.print_exc()
                failed.append(name)
                continue
            if row and not figures["largest_error"] <= allowed_error(row):
                failed.append(f"{name} (its pixels differ from the CPU's)")
            print(json.dumps({"row": name, **figures}), file=log, flush=True)
            ours, theirs = figures.pop("raydali", np.nan), figures.pop("dali", np.nan)
            rest = (f"{key} {np.round(value, 2)}" for key, value in figures.items() if key != "stats")
            print(f"{name:13}{ours:9,.0f}{theirs:9,.0f}{ours / theirs:7.2f}  {', '.join(rest)}", flush=True)
    return failed


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    names = [*ROWS, "dataloader"]
    parser.add_argument("photos")
    parser.add_argument("--rows", nargs="+", choices=names, default=list(USUAL_ROWS))
    parser.add_argument("--all", dest="rows", action="store_const", const=names, help="run every row")
    parser.add_argument("--dali-settings", type=int, help="how many to try; by default the row's own")
    parser.add_argument("--seconds", type=float, default=0.5, help="the length of a timed run")
    parser.add_argument("--runs", type=int, default=3, help="how many runs a figure is the median of")
    parser.add_argument("--stored", type=int, help="how many copies the folder and the containers hold")
    parser.add_argument("--data", help="a folder that keeps the datasets for later runs on the same PHOTOS")
    parser.add_argument("--json", default=os.devnull, help="a file that gets a line of figures for each row")
    return parser.parse_args()


def main():
    options, slow = parse_options(), []
    if not slow_disk.is_preloaded():
        print(
            f"{torch.cuda.get_device_name()}, {len(ALL_CORES)} cores, Ray {ray.__version__}: images a second"
        )
        print(f"{'':13}{'raydali':>9}{'DALI':>9}{'ratio':>7}  other figures", flush=True)
        slow = [name for name in options.rows if name in ROWS and ROWS[name].on_slow_disk]
    with tempfile.TemporaryDirectory() as scratch:
        folder = os.path.abspath(options.data or scratch)
        data = workloads.Data(options.photos, folder, options.stored)
        failed = []
        if slow:  # These go first, or their process could join this one's Ray.
            data.class_folders()  # Made here, where files open at once.
            if slow_disk.run_python([*sys.argv, "--data", folder, "--rows", *slow]).returncode:
                failed += slow
        if names := [name for name in options.rows if name not in slow]:
            failed += run_rows(names, data, options)
    if failed:
        raise SystemExit(f"These rows failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
