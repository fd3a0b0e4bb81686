"""How long a long file list takes to start, and how much memory it takes.

python benchmarks/listing.py [ENTRIES ...]
"""

import argparse
import multiprocessing
import os
import pickle
import resource
import tempfile
import time

from raydali import DistributedIterator, fn, pipeline_def
from raydali.pipeline import program_of

CLASSES = 1000


@pipeline_def(batch_size=1)
def listed(path):
    return fn.readers.file(file_list=path)


def write_list(path, entries):
    """A list like ImageNet's, of which only the first file exists. Returns the bytes of its paths."""
    path_bytes = 0
    with open(path, "w") as file:
        for number in range(entries):
            label = number * CLASSES // entries
            name = f"n{label:08}/n{label:08}_{number}.JPEG"
            file.write(f"{name} {label}\n")
            path_bytes += len(name)
    return path_bytes


def start(path):
    """Returns the seconds to the first batch, the peak of memory, and the bytes that go to an actor."""
    began = time.perf_counter()
    pipeline = listed(path)
    with DistributedIterator(pipeline, ["file", "label"], actors=0) as batches:
        next(iter(batches))
        batches.state_dict()
        seconds = time.perf_counter() - began
    peak, buffers = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024, []
    pickled = pickle.dumps(program_of(pipeline), 5, buffer_callback=buffers.append)
    return seconds, peak, len(pickled) + sum(buffer.raw().nbytes for buffer in buffers)


def measure(entries):
    with tempfile.TemporaryDirectory() as folder:
        os.mkdir(f"{folder}/n00000000")
        with open(f"{folder}/n00000000/n00000000_0.JPEG", "wb") as file:
            file.write(b"image")
        write_list(f"{folder}/short.txt", 1)
        path_bytes = write_list(f"{folder}/long.txt", entries)
        _, before, _ = start(f"{folder}/short.txt")  # Loads the compiled loops.
        seconds, peak, kept = start(f"{folder}/long.txt")
    return seconds, (kept - path_bytes) / entries, (peak - before - path_bytes) / entries


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("entries", type=int, nargs="*", default=[1_300_000, 13_000_000])
    sizes = parser.parse_args().entries
    print("| Entries | Seconds to the first batch | Bytes an entry beyond its path, kept | At the peak |")
    print("|---|---|---|---|")
    for entries in sizes:
        with multiprocessing.get_context("spawn").Pool(1) as pool:  # A process's peak never falls.
            seconds, kept, peak = pool.apply(measure, [entries])
        print(f"| {entries:,} | {seconds:.1f} | {kept:.0f} | {peak:.0f} |", flush=True)


if __name__ == "__main__":
    main()
