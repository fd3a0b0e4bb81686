"""Decode every sample of a dataset, describe it, and name each bad one.

It works on the Ray cluster if there is one, and otherwise on this machine's cores.
It exits with 1 if a sample is bad.
"""

import argparse
import itertools
import math
import os
from collections import Counter, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import Any

import numpy as np

from raydali.cli import cluster, sound, target, video
from raydali.cli.recipes import dataset_at
from raydali.cli.survey import Outputs, Survey, survey
from raydali.cli.text import byte_size, counted, print_rows, progress
from raydali.cpu.threads import usable_cores
from raydali.cuda.routes import Route
from raydali.engine.program import Program
from raydali.errors import RaydaliError
from raydali.graph.graph import Graph
from raydali.operators.readers.detect import IMAGE_FOLDER
from raydali.operators.readers.file import File
from raydali.printable import plain
from raydali.signatures import WHOLE_URLS, call_knowing, public_name
from raydali.sources.files.folders import Tree
from raydali.sources.files.media import Media
from raydali.sources.source import Source
from raydali.sources.storage.remote import absolute
from raydali.sources.video.source import VideoSource

_SAMPLES_A_CALL, _SAMPLES_A_TASK = 32, 256
_SILENT_SECONDS = 600
_MOST_LISTED_CLASSES, _MOST_LISTED_SUFFIXES = 20, 5


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "path",
        metavar="PATH | FILE.py:DATASET",
        help="a dataset in any format, or the name of one in a Python file",
    )
    parser.add_argument("--address", help='the Ray cluster to work on: HOST:PORT or "auto" (RAY_ADDRESS)')


def run(options: argparse.Namespace) -> dict[str, Any]:
    dataset, found = dataset_at(target.dataset_for(options.path)), Survey()
    nodes = [node for node in (dataset.image, dataset.label) if node is not None]
    source = Program.open(Graph.leading_to(nodes, None)).sources[dataset.reader]
    arguments = source, Outputs(dataset.image.index, None if dataset.label is None else dataset.label.index)
    on_cluster = cluster.is_available(options.address)
    parts = _on_cluster(options.address, *arguments) if on_cluster else _on_threads(*arguments)
    with closing(parts), progress(len(source), "samples") as bar:
        for part in parts:
            found.add(part)
            bar.set_postfix_str(f"{len(found.bad)} bad", refresh=False)
            bar.update(sum(part.kinds.values()) + len(part.recordings) + len(part.videos) + len(part.bad))
    path = public_name(options.path)
    skipped = {}
    if isinstance(dataset.reader, File) and dataset.format in (IMAGE_FOLDER, video.FOLDER):
        skipped = _skipped_in(absolute(options.path), dataset.reader.media)
    form = dataset.format if found.kinds or not found.recordings else dataset.format.replace("image", "sound")
    about = {"ok": not found.bad, "path": path, "format": form, "on_cluster": on_cluster}
    return about | _report(source, found) | {"skipped": skipped}


def show(report: dict[str, Any]) -> None:
    print_rows(_rows(report))
    for sample in report["bad"]:
        print("  " + plain(f"{sample['name']} (sample {sample['index']}): {sample['reason']}"))


def _on_threads(source: Source, outputs: Outputs) -> Generator[Survey, None, None]:
    with ThreadPoolExecutor(usable_cores()) as threads:
        futures = (threads.submit(survey, source, outputs, part) for part in _ranges(source, _SAMPLES_A_CALL))
        yield from _in_turn(futures, Future.result, 2 * usable_cores())


def _on_cluster(address: str | None, source: Source, outputs: Outputs) -> Generator[Survey, None, None]:
    with cluster.joined(address):
        import ray

        def collect(reference: Any) -> Any:
            try:
                return ray.get(reference, timeout=_SILENT_SECONDS)
            except ray.exceptions.GetTimeoutError:
                reason = f"it finished nothing in {_SILENT_SECONDS} s. Has it a free CPU? Run `ray status`."
            except ray.exceptions.RayError as error:
                cause = getattr(error, "cause", error)
                reason = f"{cause}\nEvery node needs raydali and the data. Run `raydali doctor --address`."
            raise RaydaliError(f"The scan failed on the cluster: {reason}")

        task, shared = ray.remote(num_cpus=1)(call_knowing), ray.put(source)
        urls = ray.put(WHOLE_URLS)
        cores = max(int(ray.cluster_resources().get("CPU", 1)), 1)
        # A small dataset is cut finer, so that every core gets some.
        size = min(max(len(source) // (4 * cores), _SAMPLES_A_CALL), _SAMPLES_A_TASK)
        yield from _in_turn(
            (task.remote(urls, survey, shared, outputs, part) for part in _ranges(source, size)),
            collect,
            4 * cores,
        )


def _ranges(source: Source, size: int) -> Iterator[range]:
    size = 1 if isinstance(source, VideoSource) else size  # A video is as much work as many images.
    return (range(start, min(start + size, len(source))) for start in range(0, len(source), size))


def _in_turn(tickets: Iterator[Any], collect: Callable[[Any], Survey], depth: int) -> Iterator[Survey]:
    """Collects each ticket, while only `depth` of them have been drawn, and so started."""
    started = deque(itertools.islice(tickets, depth))
    while started:
        yield collect(started.popleft())
        started.extend(itertools.islice(tickets, 1))


def _skipped_in(folder: str, defaults: Media) -> dict[str, int]:
    """How many files of each suffix the reader's default filters leave out."""

    def suffixes(filters: Sequence[str] | Media) -> Counter[str]:
        names = (part[row] for part in Tree(folder, filters, False).walk() for row in range(len(part)))
        return Counter(os.path.splitext(name)[1].lower() for name in names)

    return dict((suffixes(["*"]) - suffixes(defaults)).most_common())


def _report(source: Source, found: Survey) -> dict[str, Any]:
    sizes = np.concatenate([np.empty((0, 3), np.int64), *found.sizes])
    names: dict[int | str, str] = {label: name for label, name in enumerate(source.class_names or ()) if name}
    return {
        "samples": len(source),
        "good": len(sizes) + len(found.recordings) + len(found.videos),
        "bytes": int(sizes[:, 2].sum()),
        "kinds": dict(found.kinds.most_common()),
        "gpu_share": (len(sizes) - found.routes[Route.CPU]) / max(len(sizes), 1),
        "routes": {route.name.lower(): found.routes[route] for route in Route},
        "sizes": {
            name: {"min": int(column.min()), "median": int(np.median(column)), "max": int(column.max())}
            for name, column in zip(("height", "width", "bytes"), sizes.T, strict=True)
            if len(column)
        },
        "sound": sound.report_on(found.recordings),
        "video": video.report_on(found.videos),
        "classes": [
            {"label": label, "name": names.get(label), "count": found.labels[label]}
            for label in sorted({*names, *found.labels}, key=lambda label: (isinstance(label, str), label))
        ],
        "bad": [
            {"index": index, "name": source.describe(index), "reason": reason}
            for index, reason in sorted(found.bad.items())
        ],
    }


def _rows(report: dict[str, Any]) -> Iterator[tuple[str, str]]:
    yield "Path", report["path"]
    yield "Format", report["format"]
    yield "Samples", f"{report['samples']:,}"
    yield from _class_rows(report["classes"])
    yield from sound.rows_of(report["sound"])
    yield from video.rows_of(report["video"])
    if report["kinds"]:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in report["kinds"].items())
        yield "Images", f"{kinds} ({byte_size(report['bytes'])})"
        for title, name in ("Width", "width"), ("Height", "height"), ("File size", "bytes"):
            low, middle, high = map(byte_size if name == "bytes" else str, report["sizes"][name].values())
            yield title, low if low == high else f"{low} to {high}, median {middle}"
        share = math.floor(report["gpu_share"] * 1000) / 1000  # 100% must mean all.
        yield "GPU decodes", f"{share:.1%}" + ("" if share == 1 else " (it takes most JPEGs and PNGs)")
    if skipped := report["skipped"]:
        counts = [f"{count:,} {suffix or 'without a suffix'}" for suffix, count in skipped.items()]
        more = ", and others" if len(counts) > _MOST_LISTED_SUFFIXES else ""
        yield "Skipped", ", ".join(counts[:_MOST_LISTED_SUFFIXES]) + f"{more} (see `file_filters`)"
    yield "Bad samples", f"{len(report['bad']):,}" if report["bad"] else "none"


def _class_rows(classes: Sequence[dict[str, Any]]) -> Iterator[tuple[str, str]]:
    def described(entry: dict[str, Any]) -> str:
        return (
            f"{entry['label']}"
            + ("" if entry["name"] is None else f" {entry['name']}")
            + f": {entry['count']:,}"
        )

    yield "Classes", f"{len(classes):,}" if classes else "no labels"
    if len(classes) <= _MOST_LISTED_CLASSES:
        yield from (("", described(entry)) for entry in classes)
    elif len({entry["count"] for entry in classes}) == 1:
        yield "", f"each occurs {counted(classes[0]['count'], 'time')}"
    else:
        yield "", f"smallest is {described(min(classes, key=lambda entry: entry['count']))}"
        yield "", f"largest is {described(max(classes, key=lambda entry: entry['count']))}"
