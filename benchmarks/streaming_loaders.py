"""The loaders that streaming.py compares. Each shuffles a bucket's images, and runs the ImageNet recipe.

Each is a generator that yields once when its imports are done, and then each batch of images.
"""

import importlib
import io
import os
import sys
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
from cpu import MEAN, SIDE, STD, recipe_with_pillow

BATCH, SHUFFLE_BUFFER = 64, 1000


class Job(NamedTuple):
    url: str
    endpoint: str
    shards: int
    cores: int
    workers_per_core: int


def timed(load, job):
    """The images of an epoch, and the seconds to its first batch and to its last."""
    batches = load(job)
    next(batches)
    start, times, count = time.perf_counter(), [], 0
    for images in batches:
        assert tuple(images.shape[1:]) == (3, SIDE, SIDE), images.shape
        count += len(images)
        times.append(time.perf_counter() - start)
    return count, times[0], times[-1]


def streamed(url):
    from raydali import data, fn

    dataset = (data.parquet if url.endswith("parquet") else data.webdataset)(url)
    return fn.readers.dataset(source=dataset, fields=["jpg", "cls"], random_shuffle=True, streaming=True)


def recipe(url):
    from raydali import fn, types

    jpegs, labels = streamed(url)
    images = fn.resize(fn.decoders.image_random_crop(jpegs), size=(SIDE, SIDE))
    mirror = fn.random.coin_flip()
    return fn.crop_mirror_normalize(images, mirror=mirror, mean=MEAN, std=STD, dtype=types.FLOAT16), labels


def decoded(sample):
    return recipe_with_pillow(io.BytesIO(sample["jpg"]), "float16"), int(sample["cls"])


def with_raydali(job):
    import raydali
    from raydali.actors.cluster import connect

    with connect():
        yield
        pipeline = raydali.pipeline_def(recipe, batch_size=BATCH)(job.url)
        with raydali.DistributedIterator(pipeline, ["x", "y"]) as batches:
            yield from (batch["x"] for batch in batches)


def _through(loader, dataset, job):
    workers = {"num_workers": job.cores * job.workers_per_core, "multiprocessing_context": "fork"}
    return (images for images, _ in loader(dataset, batch_size=BATCH, **workers))


def with_webdataset(job):
    """It has no client for S3, and curl is far quicker to start than the AWS command."""
    import webdataset
    from torch.utils.data import DataLoader

    yield
    urls = [f"{job.url.replace('s3:/', job.endpoint)}/{number:06}.tar" for number in range(job.shards)]
    dataset = webdataset.WebDataset(urls, shardshuffle=job.shards).shuffle(SHUFFLE_BUFFER).map(decoded)
    yield from _through(DataLoader, dataset, job)


def _mosaic():
    """Its package has the name of the script beside this file."""
    sys.path[:] = [entry for entry in sys.path if Path(entry).resolve() != Path(__file__).resolve().parent]
    return importlib.import_module("streaming")


def as_mds(folder, shards):
    with _mosaic().MDSWriter(out=folder, columns={"jpg": "bytes", "cls": "int"}) as writer:
        for label, photos in enumerate(shards):
            for photo in photos:
                writer.write({"jpg": photo, "cls": label})


def with_mosaic(job):
    from torch.utils.data import DataLoader

    class Photographs(_mosaic().StreamingDataset):
        def __getitem__(self, index):
            return decoded(super().__getitem__(index))

    yield
    local = os.path.join(os.environ["RAYDALI_CACHE"], "mosaic")
    yield from _through(
        DataLoader, Photographs(remote=job.url, local=local, shuffle=True, batch_size=BATCH), job
    )


def as_litdata(folder, shards):
    from litdata.streaming.cache import Cache

    cache = Cache(folder, chunk_bytes="64MB")
    samples = ({"jpg": photo, "cls": label} for label, photos in enumerate(shards) for photo in photos)
    for number, sample in enumerate(samples):
        cache[number] = sample
    cache.done()
    cache.merge()


def with_litdata(job):
    import litdata
    from litdata.streaming import downloader

    downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True  # The local server has no TLS.
    yield
    local = os.path.join(os.environ["RAYDALI_CACHE"], "litdata")
    options = {"shuffle": True, "drop_last": False, "storage_options": {"endpoint_url": job.endpoint}}
    dataset = litdata.StreamingDataset(job.url, cache_dir=local, transform=decoded, **options)
    yield from _through(litdata.StreamingDataLoader, dataset, job)


def with_ray_data(job):
    """It shuffles only the order of its files, which is its quickest way."""
    import ray.data
    from pyarrow.fs import S3FileSystem

    from raydali.actors.cluster import connect

    def decode(rows):
        images = [recipe_with_pillow(io.BytesIO(file), "float16").numpy() for file in rows["jpg"]]
        return {"x": np.stack(images), "y": rows["cls"]}

    with connect():  # The same local cluster as raydali's.
        context = ray.data.DataContext.get_current()
        context.enable_progress_bars = False
        context.execution_options.resource_limits = ray.data.ExecutionResources.for_limits(cpu=job.cores)
        yield
        store = S3FileSystem(endpoint_override=job.endpoint, region=os.environ["AWS_REGION"])
        dataset = ray.data.read_parquet(job.url.removeprefix("s3://"), filesystem=store, shuffle="files")
        batches = dataset.map_batches(decode, batch_size=BATCH).iter_batches(batch_size=BATCH)
        yield from (batch["x"] for batch in batches)


LOADERS = {
    "raydali": (with_raydali, "tar"),
    "raydali, Parquet": (with_raydali, "Parquet"),
    "WebDataset": (with_webdataset, "tar"),
    "Mosaic Streaming": (with_mosaic, as_mds),
    "LitData": (with_litdata, as_litdata),
    "Ray Data": (with_ray_data, "Parquet"),
}
"""Each with its format, or the function that writes it."""
