"""Pipelines and loaders for the tests of actors and transports."""

import gc
import hashlib
import itertools
import os
import time

import numpy as np

from raydali import fn, pipeline_def, types
from raydali.actors.options import LoaderOptions
from raydali.cuda.device import choose_gpu
from raydali.loading.loader import Loader
from raydali.order.schedule import Step, rank_schedule
from raydali.pipeline import program_of


@pipeline_def(batch_size=4)
def augmented(root, device="cpu", side=32):
    """The training recipe."""
    files, labels = fn.readers.file(file_root=root, random_shuffle=True)
    images = fn.decoders.image_random_crop(files, device="cpu" if device == "cpu" else "mixed")
    images = fn.crop_mirror_normalize(
        fn.resize(images, size=(side, side)),
        mirror=fn.random.coin_flip(),
        mean=[124.0, 116.0, 104.0],
        std=[58.0, 57.0, 57.5],
        dtype=types.FLOAT16,
    )
    return images, labels if device == "cpu" else labels.gpu()


@pipeline_def(batch_size=2)
def by_step(function, device="cpu"):
    """Each batch is `function(step)`."""
    data = fn.external_source(function)
    return data if device == "cpu" else data.gpu()


def numbered(step, width=3):
    return np.full((2, width), step, np.int32)


class Stream:
    """A loader, read from its first step on."""

    def __init__(self, pipeline, size=None, **options):
        program = program_of(pipeline)
        ordering = program.ordering(size or program.length or 10**6)
        self.schedule, self.step = rank_schedule(ordering, 0, 1, pipeline.batch_size), Step(0, 0)
        gpu = choose_gpu(0) if program.graph.uses_gpu else None
        self.loader = Loader(program, self.schedule, gpu, LoaderOptions(**options))

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.loader.close()

    def __iter__(self):
        return self

    def __next__(self):
        step, self.step = self.step, self.schedule.after(self.step)
        return self.loader.fetch(step).outputs

    def digests(self, steps):
        return [digest(outputs) for outputs in itertools.islice(self, steps)]

    def numbers(self, steps):
        """The first element of each of the next batches."""
        return [int(outputs[0].data[0]) for outputs in itertools.islice(self, steps)]


def on_host(batch):
    return batch.data.get() if batch.on_gpu else batch.data


def digest(outputs):
    described = [(batch.dtype.name, batch.layout, batch.shapes.tolist()) for batch in outputs]
    contents = b"".join(on_host(batch).tobytes() for batch in outputs)
    return hashlib.sha256(repr(described).encode() + contents).hexdigest()


def undisturbed(pipeline, steps):
    with Stream(pipeline, actors=0) as stream:
        return stream.digests(steps)


def gpu_bytes():
    """The memory in use on the whole GPU. Where other tests share it, that of this process's slots."""
    import cupy

    from raydali.cuda.slots import Slot

    if "PYTEST_XDIST_WORKER" in os.environ:
        return sum(found.size for found in gc.get_objects() if type(found) is Slot)
    free, total = cupy.cuda.runtime.memGetInfo()
    return total - free


def store():
    """The object store's statistics."""
    import ray
    from ray._private.internal_api import get_memory_info_reply, get_state_from_address

    return get_memory_info_reply(get_state_from_address(ray.get_runtime_context().gcs_address)).store_stats


def bytes_left_in_store(expected=0):
    """Ray sweeps dead objects away by degrees, so this waits up to 30 s for no more than `expected`."""
    deadline = time.monotonic() + 30
    while (used := store().object_store_bytes_used) > expected and time.monotonic() < deadline:
        time.sleep(0.1)
    return used
