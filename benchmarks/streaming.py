"""Measures `streaming=True` against an S3 server on this machine, which adds 30 ms to each request.

    python benchmarks/streaming.py /data/imagenet/val
    python benchmarks/streaming.py /data/imagenet/val --rows rate --loaders raydali WebDataset

traffic   An epoch of tar and of Parquet on 4 ranks, against the data's bytes.
start     One rank's first batch of the ImageNet recipe, with actors=0, and its peak resident memory by then:
          among 8 ranks on 10,000 shards, and among 512 on a billion samples. All shards have the same bytes.
rate      One epoch of that recipe, from making the loader to its last batch, beside other loaders on the same
          cores. The start of each loader's workers counts; the trainer's imports and the start of Ray do not.
classes   How many of 1,000 classes, stored in order, a global batch holds over an epoch.
resume    Half an epoch on 4 ranks, and the rest on 2.

Every rank is a new process with an empty cache. The shards' counts are in a `sizes.json` or in Parquet's
footers. The server runs in this process, and so takes some of the cores unless `--cores` leaves it others.
`rate` needs webdataset, mosaicml-streaming, litdata, ray[data] and curl.
"""

import argparse
import io
import itertools
import json
import multiprocessing
import os
import re
import statistics
import sys
import tarfile
import tempfile
import time
import zlib
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import streaming_loaders as loaders

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
from support.store_server import StoreServer

GLOBAL_BATCH, LATENCY, ROW_GROUP = 256, 0.03, 100


class Sizes(NamedTuple):
    """Pairs are a dataset's shards, and the samples in each."""

    photos: tuple = (16, 512)
    large: tuple = (10_000, 1_000)
    huge: tuple = (100_000, 10_000)
    classes: tuple = (1_000, 128)
    small_shards: tuple = (2_048, 32)


SMALL = Sizes(photos=(4, 128), large=(20, 64), huge=(200, 128), classes=(16, 32), small_shards=(64, 8))


def tar_of(samples):
    """`samples` are the members of each, by extension."""
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for number, members in enumerate(samples):
            for extension, data in members.items():
                member = tarfile.TarInfo(f"{number:09}.{extension}")
                member.size = len(data)
                archive.addfile(member, io.BytesIO(data))
    return out.getvalue()


def labelled(images, label):
    return tar_of({"jpg": image, "cls": b"%d" % label} for image in images)


class Bucket:
    """The datasets on the server. Each method returns a URL."""

    def __init__(self, store, photos, sizes):
        self.store, self.sizes, self._photos = store, sizes, photos

    def photos(self, count):
        return list(itertools.islice(itertools.cycle(self._photos), count))

    def photo_shards(self):
        shards, each = self.sizes.photos
        photos = self.photos(shards * each)
        return [photos[first : first + each] for first in range(0, len(photos), each)]

    def tars(self, name, shards, each):
        names = [
            self.store.put(f"{name}/{n:06}.tar", shard).rpartition("/")[2] for n, shard in enumerate(shards)
        ]
        return self._counted(name, names, each)

    def copies(self, name, shards, each):
        """The server holds the bytes once."""
        names = [f"{number:06}.tar" for number in range(shards)]
        self.store.put(first := f"{name}/{names[0]}", labelled(self.photos(each), 0))
        self.store.objects.update({f"{name}/{other}": self.store.objects[first] for other in names})
        return self._counted(name, names, each)

    def photo_tars(self):
        shards = (labelled(photos, number) for number, photos in enumerate(self.photo_shards()))
        return self.tars("tar", shards, self.sizes.photos[1])

    def photo_tables(self):
        import pyarrow as pa
        import pyarrow.parquet as pq

        for number, photos in enumerate(self.photo_shards()):
            table, out = pa.table({"jpg": photos, "cls": [number] * len(photos)}), io.BytesIO()
            # A dictionary or a codec would find the repeats, which real data does not have.
            pq.write_table(table, out, row_group_size=ROW_GROUP, use_dictionary=False, compression="none")
            self.store.put(f"parquet/{number:06}.parquet", out.getvalue())
        return f"{self.store.url}/parquet"

    def converted(self, write):
        """The photographs as `write(folder, shards)` stores them."""
        with tempfile.TemporaryDirectory() as folder:
            in_new_process(write, folder, self.photo_shards())
            return self.store.put_folder(folder, write.__name__)

    def stored_bytes(self):
        return sum(len(found.data) for found in self.store.objects.values())

    def empty(self):
        for key in list(self.store.objects):
            self.store.delete(key)
        self.store.reset_counts()

    def _counted(self, name, names, each):
        self.store.put(f"{name}/sizes.json", json.dumps(dict.fromkeys(names, each)).encode())
        return f"{self.store.url}/{name}"


def in_new_process(function, *arguments, cores=None):
    with (
        tempfile.TemporaryDirectory() as cache,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _prepare, (cache, cores)) as process,
    ):
        return process.submit(function, *arguments).result()


def _prepare(cache, cores):
    os.environ["RAYDALI_CACHE"] = cache
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # The table is all that is printed there.
    if cores is not None:
        os.sched_setaffinity(0, cores)


def read_epoch(url, rank, ranks, state):
    """Each step's samples as (index, label, checksum, bytes), and the state half way."""
    import raydali

    pipeline = raydali.pipeline_def(loaders.streamed, batch_size=GLOBAL_BATCH // ranks)(url)
    options = {"rank": rank, "world_size": ranks, "actors": 0, "sample_info": True, "ragged": ["jpg"]}
    steps, halfway = [], None
    with raydali.DistributedIterator(pipeline, ["jpg", "cls"], **options) as batches:
        if state is not None:
            batches.load_state_dict(state)
        for batch in batches:
            rows = zip(batch["index"].tolist(), batch["cls"].tolist(), batch["jpg"], strict=True)
            steps.append([(index, label, zlib.crc32(file), len(file)) for index, label, file in rows])
            if len(steps) == len(batches) // 2:
                halfway = batches.state_dict()
    return steps, halfway


def global_epoch(url, ranks, state=None):
    """The same for the global batches, each sorted."""
    with ThreadPoolExecutor(ranks) as threads:
        found = list(threads.map(lambda n: in_new_process(read_epoch, url, n, ranks, state), range(ranks)))
    steps = zip(*(steps for steps, _ in found), strict=True)
    return [sorted(itertools.chain(*parts)) for parts in steps], found[0][1]


def first_batch(url, ranks):
    """Its seconds, and this process's peak memory."""
    import raydali

    start = time.perf_counter()
    pipeline = raydali.pipeline_def(loaders.recipe, batch_size=GLOBAL_BATCH // 8)(url)
    with raydali.DistributedIterator(pipeline, ["x", "y"], rank=0, world_size=ranks, actors=0) as batches:
        next(iter(batches))
        # getrusage would give the parent's peak, which holds the data.
        peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
        return time.perf_counter() - start, 1024 * int(peak)


def traffic(bucket, options):
    for name, write in ("tar", bucket.photo_tars), ("Parquet", bucket.photo_tables):
        bucket.empty()
        steps, _ = global_epoch(write(), 4)
        shards, each = bucket.sizes.photos
        assert sorted(sample[0] for step in steps for sample in step) == list(range(shards * each))
        sent, requests, stored = bucket.store.bytes_sent, bucket.store.requests, bucket.stored_bytes()
        yield (
            f"An epoch of {stored / 1e6:,.0f} MB of {name} on 4 ranks",
            f"{sent / stored:.2f}x its bytes, in {requests:,} requests of {sent / requests / 1e6:.2f} MB",
        )


def start(bucket, options):
    for (shards, each), ranks in (bucket.sizes.large, 8), (bucket.sizes.huge, 512):
        bucket.empty()
        url = bucket.copies("copies", shards, each)
        seconds, memory = in_new_process(first_batch, url, ranks, cores=options.cores)
        yield (
            f"First batch of {shards * each:,} samples in {shards:,} shards, on one of {ranks} ranks",
            f"{seconds:.1f} s, {memory / 1e6:,.0f} MB of memory",
        )


def rate(bucket, options):
    shards, each = bucket.sizes.photos
    writers = {"tar": bucket.photo_tars, "Parquet": bucket.photo_tables}
    for name in options.loaders:
        load, form = loaders.LOADERS[name]
        bucket.empty()
        url = writers[form]() if form in writers else bucket.converted(form)
        job = loaders.Job(url, bucket.store.endpoint, shards, len(options.cores), options.workers_per_core)
        trials = [
            in_new_process(loaders.timed, load, job, cores=options.cores) for _ in range(options.trials)
        ]
        assert all(images == shards * each for images, _, _ in trials), trials
        images, first, seconds = map(statistics.median, zip(*trials, strict=True))
        yield (
            f"{name}: {images:,.0f} images on {len(options.cores)} cores",
            f"{images / seconds:,.0f} images/s, first batch after {first:.1f} s",
        )


def classes(bucket, options):
    count, each = bucket.sizes.classes
    url = bucket.tars("classes", (labelled([b"."] * each, label) for label in range(count)), each)
    found = [len({label for _, label, _, _ in step}) for step in global_epoch(url, 1)[0]]
    yield (
        f"{count:,} classes stored in order, global batch {GLOBAL_BATCH}",
        f"{statistics.mean(found):.0f} classes a batch, and {min(found)} at the least",
    )


def resume(bucket, options):
    """Tracks read side by side, so only where shards far outnumber them are any finished half way."""

    def small_shards():
        shards, each = bucket.sizes.small_shards
        return bucket.tars("tar", (labelled([bytes(4096)] * each, label) for label in range(shards)), each)

    for write, (shards, each) in (
        (bucket.photo_tars, bucket.sizes.photos),
        (small_shards, bucket.sizes.small_shards),
    ):
        bucket.empty()
        steps, state = global_epoch(url := write(), 4)
        done = Counter(label for step in steps[: len(steps) // 2] for _, label, _, _ in step)
        finished = {f"tar/{label:06}.tar" for label, count in done.items() if count == each}
        bucket.store.reset_counts()
        is_same = global_epoch(url, 2, state)[0] == steps[len(steps) // 2 :]
        again = sum(request.size for request in bucket.store.log if request.key in finished)
        share = bucket.store.bytes_sent / bucket.stored_bytes()
        yield (
            f"Resume half way through {shards:,} shards of {each}, from 4 ranks to 2",
            f"{'the same' if is_same else 'OTHER'} samples, {share:.2f}x the data's bytes, {again:,} bytes "
            f"of the {len(finished):,} finished shards",
        )


ROWS = {row.__name__: row for row in (traffic, start, rate, classes, resume)}


def main():
    cores = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument(
        "data", type=Path, help="a folder of class folders of JPEGs, repeated if they are few"
    )
    parser.add_argument("--rows", nargs="+", choices=ROWS, default=list(ROWS), help="those to run")
    parser.add_argument("--loaders", nargs="+", choices=loaders.LOADERS, default=list(loaders.LOADERS))
    parser.add_argument(
        "--cores", type=int, default=len(cores), choices=range(1, len(cores) + 1), metavar="N"
    )
    parser.add_argument("--workers-per-core", type=int, default=2, help="for the loaders under a DataLoader")
    parser.add_argument("--trials", type=int, default=1, help="of each rate; the table shows their median")
    parser.add_argument("--shards", type=int, help="of photographs; with few, `rate` is largely the start")
    parser.add_argument("--small", action="store_true", help="tiny datasets, only to see that it all runs")
    options = parser.parse_args()
    options.cores, sizes = cores[: options.cores], SMALL if options.small else Sizes()
    if options.shards:
        sizes = sizes._replace(photos=(options.shards, sizes.photos[1]))
    files = sorted(file for file in options.data.glob("*/*") if file.is_file())[: sizes.huge[1]]
    if not files:
        parser.error(f"{options.data} holds no class folders of images")
    os.environ.update(CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1", LITDATA_DISABLE_VERSION_CHECK="1")
    os.environ.pop("RAY_ADDRESS", None)

    print("| Work | Measured |\n|---|---|")
    with StoreServer(latency=LATENCY) as store:
        bucket = Bucket(store, [file.read_bytes() for file in files], sizes)
        times_ours = "rate" in options.rows and any("raydali" in name for name in options.loaders)
        if times_ours or "start" in options.rows:  # Fills Numba's cache, as any earlier run would have.
            in_new_process(first_batch, bucket.copies("copies", 2, GLOBAL_BATCH), 1)
        for name in options.rows:
            bucket.empty()
            for work, measured in ROWS[name](bucket, options):
                print(f"| {work} | {measured} |", flush=True)


if __name__ == "__main__":
    main()
