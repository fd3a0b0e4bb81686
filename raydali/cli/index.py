"""Count and index a dataset's shards once, so that no node has to.

It works on the Ray cluster if there is one, and otherwise on this machine. Shards that the index already
covers are passed over, so it can be interrupted, and run again when data is added.
"""

import argparse
import contextlib
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from typing import Any

from raydali.cli import cluster
from raydali.cli.text import byte_size, print_rows, progress
from raydali.errors import RaydaliError
from raydali.signatures import WHOLE_URLS, call_knowing
from raydali.sources.indexing import Indexed, index_shard, shards_at
from raydali.sources.storage import catalog
from raydali.sources.storage.catalog import Entry
from raydali.sources.storage.locations import INDEX_FOLDER, Location
from raydali.sources.storage.remote import absolute

_LOCAL_THREADS, _MOST_TASKS = 16, 1024
_TASKS_A_CORE = 2  # They mostly wait for storage.
_SAVE_SECONDS = 30
"""The most work that is lost if the command is killed, as at a job's time limit."""

Work = Callable[[str, Location], Indexed]


def declare(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        metavar="PATH",
        nargs="+",
        help="tar, TFRecord, RecordIO, Parquet or Arrow files, as a reader takes them",
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FOLDER",
        help=f"where to write, on a disk or in a store, for a reader's `index`; by default {INDEX_FOLDER} "
        "beside the shards, which readers find unasked",
    )
    parser.add_argument("--force", action="store_true", help="index these shards again")
    parser.add_argument("--address", help='the Ray cluster to work on: HOST:PORT or "auto" (RAY_ADDRESS)')


def run(options: argparse.Namespace) -> dict[str, Any]:
    form, locations = shards_at(options.paths)
    for location in (it for it in locations if it.is_unversioned):
        raise RaydaliError(
            f"Cannot index {location.path}: nothing would show a change to it, as its server gives neither "
            "an ETag nor a Last-Modified that has passed. Make the server send one, or copy the data."
        )
    folders = [absolute(options.output) if options.output else catalog.default_folder(it) for it in locations]
    manifests = {it: catalog.gather(it) for it in dict.fromkeys(folders)}
    shards = [
        (it, folder, catalog.key_of(form, it, folder)) for it, folder in zip(locations, folders, strict=True)
    ]
    due = [(it, folder, key) for it, folder, key in shards if options.force or key not in manifests[folder]]
    journals = {folder: catalog.Journal(folder) for folder in dict.fromkeys(folder for _, folder, _ in due)}
    on_cluster = cluster.is_available(options.address)

    def save() -> None:
        for journal in journals.values():
            journal.save()

    def add(work: Work, location: Location, folder: str, key: str) -> int:
        blocks, parts, files = work(form, location)
        manifests[folder][key] = entry = Entry(folder, key, blocks, parts)
        for name, content in files.items():
            entry.save(name, content)
        journals[folder].add(entry)
        return location.size

    save()  # A place that cannot be written to fails before the work.
    with contextlib.ExitStack() as stack:
        work, count = (
            stack.enter_context(_on_cluster(options.address)) if on_cluster else (index_shard, _LOCAL_THREADS)
        )
        bar = stack.enter_context(progress(sum(it.size for it, _, _ in due), "B", unit_scale=True))
        stack.callback(save)
        stack.callback((threads := ThreadPoolExecutor(count)).shutdown, cancel_futures=True)
        saved_at = time.monotonic()
        for future in as_completed([threads.submit(add, work, *shard) for shard in due]):
            bar.update(future.result())
            if time.monotonic() - saved_at >= _SAVE_SECONDS:
                save()
                saved_at = time.monotonic()
    counted = [manifests[folder][key].blocks for _, folder, key in shards]
    return {
        "ok": True,
        "format": form,
        "on_cluster": on_cluster,
        "folders": list(manifests),
        "shards": len(shards),
        "indexed": len(due),
        "bytes": sum(location.size for location in locations),
        "samples": sum(sum(blocks) for blocks in counted if blocks),
        "irregular": counted.count(None),
    }


def show(report: dict[str, Any]) -> None:
    irregular = f", and those of {report['irregular']:,} shards in which the reader's arguments decide"
    print_rows(
        [
            ("Format", report["format"]),
            (
                "Shards",
                f"{report['shards']:,} ({byte_size(report['bytes'])}), {report['indexed']:,} of them new",
            ),
            ("Samples", f"{report['samples']:,}" + irregular * bool(report["irregular"])),
            *(("Index", folder) for folder in report["folders"]),
        ]
    )


@contextlib.contextmanager
def _on_cluster(address: str | None) -> Iterator[tuple[Work, int]]:
    """The work, and how many calls keep the cluster busy. This process writes, so nodes share no folder."""
    with cluster.joined(address):
        import ray

        task = ray.remote(num_cpus=1 / _TASKS_A_CORE)(call_knowing)
        urls = ray.put(WHOLE_URLS)

        def work(form: str, location: Location) -> Indexed:
            try:
                found: Indexed = ray.get(task.remote(urls, index_shard, form, location))
            except ray.exceptions.RayError as error:
                raise RaydaliError(
                    f"Indexing failed on the cluster: {getattr(error, 'cause', error)}\nEvery node needs "
                    "raydali and the data. Run `raydali doctor --address`."
                ) from None
            return found

        if not (cores := int(ray.cluster_resources().get("CPU", 0))):
            raise RaydaliError("The Ray cluster has no CPU for tasks. Add a node, or leave out the address.")
        yield work, min(2 * _TASKS_A_CORE * cores, _MOST_TASKS)
