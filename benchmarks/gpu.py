"""Runs raydali, NVIDIA DALI and PyTorch's DataLoader in turn on the same files, and prints a table.

    python benchmarks/gpu.py PHOTOS [--rows folder lmdb resnet18]

PHOTOS has one folder a class, and its files are repeated. Everything is on the clock: reading from the page
cache, decoding, augmenting, one Ray actor, and torch tensors on the GPU. DALI gets the best of its settings
and every core. The rows that train, and DataLoader's, need torchvision.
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
import tempfile
import time
import traceback
from typing import NamedTuple

import numpy as np
import nvidia.dali
import psutil
import ray
import torch
import workloads
from measure import WARM_UP_SECONDS, endless, rate
from nvidia.dali.plugin.pytorch import DALIGenericIterator
from PIL import Image

import raydali
from raydali.actors import cluster
from raydali.engine.executor import Executor, Settings
from raydali.integrations.torch import DistributedIterator
from raydali.order.schedule import Step, rank_schedule
from raydali.pipeline import program_of

DALI_SETTINGS = [(14, 0.9), (16, 0.65), (8, 1.0), (16, 0.8), (8, 0.9), (14, 0.0)]  # Threads, hw_decoder_load.
ALL_CORES = sorted(os.sched_getaffinity(0))


class Row(NamedTuple):
    data: str
    recipe: object = workloads.training
    batch_size: int = 256
    cores: int | None = None
    decoder: str = "auto"
    options: dict | None = None
    model: str | None = None
    against_dali: bool = True
    patience: float = 1  # Lengthens the runs of slow rows, so that each holds many batches.


ROWS = {
    "folder": Row("folder", cores=8),
    "lmdb": Row("lmdb", cores=8),
    "tar": Row("tar", cores=8, against_dali=False),
    "tfrecord": Row("tfrecord", cores=8, against_dali=False),
    "validation": Row("folder", workloads.validation),
    "scale-jitter": Row("folder", workloads.scale_jitter),
    "256px": Row("small"),
    "12mp": Row("large", patience=2),
    "mixed": Row("mixed"),
    "digits": Row("digits", workloads.digits, batch_size=64),
    "object-store": Row("folder", options={"transport": "object_store"}),
    "nvjpeg": Row("folder", decoder="nvjpeg", options={"actors": 0}),
    "two-actors": Row("folder", options={"actors": 2}, against_dali=False),
    "capped": Row("folder", options={"gpu_memory_limit": 10**9}, against_dali=False),
    "resnet18": Row("folder", model="resnet18", patience=1.5),
    "resnet50": Row("folder", model="resnet50", patience=2),
}


def pipeline(library, row, data, decoding, **settings):
    @library.pipeline_def(batch_size=row.batch_size, **settings)
    def define():
        encoded, labels = getattr(data, row.data)(library)
        images = row.recipe(library, encoded, device="mixed", **decoding)
        return (images,) if labels is None else (images, labels.gpu())

    return define()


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


def time_raydali(row, data, timer):
    ours = pipeline(raydali, row, data, {"decoder": row.decoder})
    names = ["images", "labels"][: len(program_of(ours).graph.outputs)]
    free, started = torch.cuda.mem_get_info()[0], time.perf_counter()
    options = row.options or {}
    with confined(row.cores), DistributedIterator(ours, names, last_batch="drop", **options) as batches:
        images = (batch["images"] for batch in endless(batches))
        next(images)
        figures = {"first_batch_seconds": time.perf_counter() - started}
        for actor in batches.actor_handles if row.cores else ():
            pid = ray.get(actor.whereabouts.remote())[1]
            assert len(os.sched_getaffinity(pid)) <= row.cores, "Unset RAY_ADDRESS to limit the cores."
        timer(images, seconds=WARM_UP_SECONDS, runs=1)
        figures["raydali"] = timer(images, warm_up=0)
        state, timed = batches.state_dict(), next(images)[:16].cpu().numpy()
        figures["gpu_megabytes"] = (free - torch.cuda.mem_get_info()[0]) / 1e6
        if row is ROWS["folder"]:
            figures["epoch_gap_steps"] = epoch_gap(batches)
        figures["stats"] = batches.stats()
        if row is ROWS["folder"]:
            figures["recovery_seconds"] = recovery(batches)
    figures["largest_error"] = largest_error(ours, state, timed)
    level = 1 if row.recipe is workloads.scale_jitter else 1 / min(workloads.STD)
    assert figures["largest_error"] <= level * (8 if row.decoder == "nvjpeg" else 1.2), figures
    return figures


def largest_error(ours, state, timed):
    """How far rows from the timed stream are from the CPU back end's, after normalisation."""
    program, step = program_of(ours), Step(state["seed"], state["epoch"], state["delivered"])
    request = rank_schedule(program.ordering(), 0, 1, len(timed)).request(step)
    expected = Executor(program, None, Settings(len(timed))).run(request).outputs[0].dense()
    return float(np.abs(timed.astype(np.float32) - expected).max())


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
    os.kill(ray.get(batches.actor_handles[0].whereabouts.remote())[1], signal.SIGKILL)
    times = [time.perf_counter(), *(time.perf_counter() for _ in itertools.islice(endless(batches), 64))]
    assert batches.stats()["actors_replaced"] == 1
    return float(np.diff(times).max())


def time_dali(row, data, timer, settings):
    def run(threads, share, **timing):
        tuning = {"num_threads": threads, "device_id": 0, "prefetch_queue_depth": 3}
        theirs = pipeline(nvidia.dali, row, data, {"hw_decoder_load": share}, **tuning)
        images = (batch[0]["images"] for batch in DALIGenericIterator(theirs, ["images", "labels"]))
        timer(images, seconds=WARM_UP_SECONDS, runs=1)
        return timer(images, warm_up=0, **timing)

    trials = [run(*setting, runs=1) for setting in settings]
    best = settings[np.argmax(trials)]
    return {"dali": run(*best), "dali_setting": best, "dali_trials": trials}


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
    if row.against_dali and options.dali_settings:
        figures |= time_dali(row, data, timer, DALI_SETTINGS[: options.dali_settings])
    gc.collect()
    return figures


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos")
    parser.add_argument("--rows", nargs="+", choices=[*ROWS, "dataloader"], default=[*ROWS, "dataloader"])
    parser.add_argument("--dali-settings", type=int, default=len(DALI_SETTINGS), help="how many to try")
    parser.add_argument("--seconds", type=float, default=0.5, help="the length of a timed run")
    parser.add_argument("--runs", type=int, default=5, help="how many runs a figure is the median of")
    parser.add_argument("--stored", type=int, help="how many copies the folder and the containers hold")
    parser.add_argument("--json", default=os.devnull, help="a file that gets a line of figures for each row")
    options, failed = parser.parse_args(), []
    with tempfile.TemporaryDirectory() as folder, cluster.connect(), open(options.json, "a") as log:
        data = workloads.Data(options.photos, folder, options.stored)
        torch.zeros(1, device="cuda")
        print(
            f"{torch.cuda.get_device_name()}, {len(ALL_CORES)} cores, Ray {ray.__version__}: images a second"
        )
        print(f"{'':13}{'raydali':>9}{'DALI':>9}{'ratio':>7}  other figures", flush=True)
        for name in options.rows:
            try:
                figures = (
                    {name: time_dataloader(data, options.runs)}
                    if name == "dataloader"
                    else measure(ROWS[name], data, options)
                )
            except Exception:
                traceback.print_exc()
                failed.append(name)
                continue
            print(json.dumps({"row": name, **figures}), file=log, flush=True)
            ours, theirs = figures.pop("raydali", np.nan), figures.pop("dali", np.nan)
            rest = (f"{key} {np.round(value, 2)}" for key, value in figures.items() if key != "stats")
            print(f"{name:13}{ours:9,.0f}{theirs:9,.0f}{ours / theirs:7.2f}  {', '.join(rest)}", flush=True)
    if failed:
        raise SystemExit(f"These rows failed: {', '.join(failed)}.")


if __name__ == "__main__":
    main()
