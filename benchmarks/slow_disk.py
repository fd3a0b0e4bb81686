"""Images a second from tiny JPEGs, without a GPU, where opening a file takes 5 ms as on a network disk.

    python benchmarks/slow_disk.py

The delay comes from slow_disk.c, which is built with `cc` and preloaded in a child process.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import ray
from measure import WARM_UP_SECONDS, endless, rate
from PIL import Image

import raydali

FILES = 20_000
_LIBRARY = "slow_disk.so"


def is_preloaded():
    return _LIBRARY in os.environ.get("LD_PRELOAD", "")


def run_python(arguments, **options):
    """Runs a script on the slow disk. It starts a Ray of its own, whose actors inherit the delay."""
    with tempfile.TemporaryDirectory() as folder:
        library, source = Path(folder, _LIBRARY), Path(__file__).with_suffix(".c")
        subprocess.run(["cc", "-shared", "-fPIC", "-O2", source, "-o", library, "-ldl"], check=True)
        environment = {**os.environ, "LD_PRELOAD": f"{library} {os.environ.get('LD_PRELOAD', '')}"}
        environment.pop("RAY_ADDRESS", None)
        return subprocess.run([sys.executable, *arguments], env=environment, **options)


def check_actors(batches):
    """Actors in a Ray that another process started would have other disks than this process."""
    for actor in batches.actor_handles:
        preloaded = ray.get(actor.__ray_call__.remote(lambda _: os.environ.get("LD_PRELOAD", "")))
        assert (_LIBRARY in preloaded) == is_preloaded(), "Another program's Ray is in use. End it first."


def tiny_files_rate():
    with tempfile.TemporaryDirectory() as folder:
        first = Path(folder, "class", "0.jpg")
        first.parent.mkdir()
        Image.fromarray(np.random.default_rng(0).integers(0, 256, (32, 32, 3), np.uint8)).save(first)
        for number in range(1, FILES):
            os.link(first, first.with_stem(str(number)))
        done = run_python([__file__, folder], check=True, stdout=subprocess.PIPE, text=True)
    return float(done.stdout.rpartition("rate ")[2].split()[0])  # Ray may print lines too.


def _rate_from(folder):
    @raydali.pipeline_def(batch_size=256)
    def define():
        encoded, labels = raydali.fn.readers.file(file_root=folder, random_shuffle=True)
        return raydali.fn.crop_mirror_normalize(raydali.fn.decoders.image(encoded), mean=128.0), labels

    with raydali.DistributedIterator(define(), ["images", "labels"], device="cpu") as batches:
        labels = (batch["labels"] for batch in endless(batches))
        rate(labels, seconds=WARM_UP_SECONDS, runs=1, warm_up=1)
        check_actors(batches)
        return rate(labels, seconds=2, runs=3, warm_up=0)


if __name__ == "__main__":
    if is_preloaded():
        print("rate", _rate_from(sys.argv[1]))
    else:
        print(f"{tiny_files_rate():,.0f} images a second")
