"""Measure how fast a dataset or a pipeline loads, and name the bottleneck.

A dataset runs through the ImageNet training recipe, video as clips of 16 frames, and sound to log-mel
features. Nothing trains meanwhile, so this is the loader's limit.
"""

import argparse
import contextlib
import itertools
import math
import time
from collections.abc import Iterator
from typing import Any

from raydali.batch import Batch
from raydali.cli import target, video
from raydali.cli.recipes import for_training
from raydali.cli.text import counted, print_rows, progress
from raydali.data import Dataset
from raydali.graph.node import DataNode
from raydali.loading.stats import SUMMED, bottleneck
from raydali.operators.video.base import ClipOp
from raydali.pipeline import Pipeline, program_of

_BATCH_SIZE = 256
_WARM_UP_BATCHES = 8  # More than an actor works on at once, so that every lane has compiled its kernels.
_UNBOUNDED = 1 << 40
_DECODERS = {
    "gpu": "the GPU",
    "gpu_progressive": "the GPU as progressive JPEG",
    "gpu_png": "the GPU as PNG",
    "nvjpeg": "nvJPEG",
    "cpu": "the CPU",
}


def declare(parser: argparse.ArgumentParser) -> None:
    target.declare(parser)
    add = parser.add_argument
    add("--seconds", type=_duration, default=10.0, help="how long to measure, after a warm-up (10)")
    add(
        "--batch-size",
        type=target.at_least(1),
        help=f"by default the pipeline's own, or {_BATCH_SIZE} ({video.BATCH_SIZE} clips)",
    )
    add("--threads", type=target.at_least(1), help="the pipeline's num_threads")
    add("--actors", type=target.at_least(0), default=1, help="Ray actors; 0 loads in this process (1)")
    add("--device", help='where GPU operators run: "cuda:N" or "cpu"')


def run(options: argparse.Namespace) -> dict[str, Any]:
    pipeline = _pipeline(options)
    begun = time.perf_counter()
    with target.Batches(pipeline, _UNBOUNDED, actors=options.actors, device=options.device) as batches:
        stream = _endless(batches)
        warm_up = _WARM_UP_BATCHES * max(options.actors, 1)
        with progress(warm_up, "batches", desc="Warming up") as bar:
            on_gpu = any(output.on_gpu for output in next(stream).values())
            first_batch = time.perf_counter() - begun
            for _ in itertools.islice(stream, warm_up):
                bar.update()
        before, start = batches.stats(), time.perf_counter()
        with progress(options.seconds, "s", bar_format="Measuring {percentage:3.0f}%|{bar}|") as bar:
            for count, _ in enumerate(stream, 1):
                seconds = time.perf_counter() - start
                bar.update(min(seconds, options.seconds) - bar.n)
                if seconds >= options.seconds and count >= warm_up:
                    break
        total = batches.stats()
    stats = _since(before, total)
    length = program_of(pipeline).length
    return {
        "ok": True,
        "samples_per_second": stats["samples"] / seconds,
        "seconds": seconds,
        "first_batch_seconds": first_batch,
        "batch_size": pipeline.batch_size,
        "dataset_samples": length,
        "epochs": None if length is None else total["samples"] / length,
        **stats,
        "bottleneck": bottleneck(stats, on_gpu or sum(stats["images"].values()) > stats["images"]["cpu"]),
    }


def show(report: dict[str, Any]) -> None:
    print_rows(_rows(report))


def _pipeline(options: argparse.Namespace) -> Pipeline:
    datasets = []

    def recipe(dataset: str | Dataset) -> list[DataNode]:
        datasets.append(dataset)
        return for_training(dataset)

    settings = {"batch_size": options.batch_size, "num_threads": options.threads}
    pipeline = target.pipeline_for(options, recipe, _BATCH_SIZE, **settings)
    has_clips = any(isinstance(operator, ClipOp) for operator in program_of(pipeline).graph.operators)
    if has_clips and datasets and options.batch_size is None:
        pipeline.batch_size = video.BATCH_SIZE
    return pipeline


def _duration(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError("must be a positive number")


def _endless(batches: target.Batches) -> Iterator[dict[str, Batch]]:
    return itertools.chain.from_iterable(batches.epoch_of_batches() for _ in itertools.count())


def _since(before: dict[str, Any], after: dict[str, Any]) -> dict[str, Any]:
    """The iterator's statistics without the warm-up."""
    stats = {name: after[name] for name in ("transport", "actors")}
    stats |= {name: after[name] - before[name] for name in ("batches", "samples")}
    for name in ("trainer_seconds", *SUMMED):
        stats[name] = {key: max(value - before[name].get(key, 0), 0) for key, value in after[name].items()}
    return stats


def _rows(report: dict[str, Any]) -> Iterator[tuple[str, str]]:
    rate, length = report["samples_per_second"], report["dataset_samples"]
    timed = f"{counted(report['batches'], 'batch')} of {report['batch_size']} in {report['seconds']:.1f} s"
    yield "Rate", f"{rate:,.0f} samples/s ({timed})"
    if length is not None:
        cached = (
            "; it was read more than once, so perhaps from the page cache" if report["epochs"] > 1 else ""
        )
        yield "Epoch", f"{length / rate:,.1f} s for {counted(length, 'sample')}{cached}"
    yield "First batch", f"{report['first_batch_seconds']:.1f} s"
    yield "Transport", f"{report['transport']}, {counted(report['actors'], 'actor')}"
    if any(report["images"].values()):
        yield "Decoded by", _shares({_DECODERS[route]: images for route, images in report["images"].items()})
    if any(report["clips"].values()):
        yield "Decoded by", _shares({"NVDEC": report["clips"]["nvdec"], "the CPU": report["clips"]["cpu"]})
    yield "Time in", _shares(report["stage_seconds"])
    yield "Bottleneck", report["bottleneck"]


def _shares(amounts: dict[str, float]) -> str:
    ranked = sorted(amounts.items(), key=lambda item: -item[1])
    return ", ".join(f"{name} {amount / sum(amounts.values()):.0%}" for name, amount in ranked if amount)
