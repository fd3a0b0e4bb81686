"""The GPU's time in each kernel and copy, for one batch of each kind of file.

    python benchmarks/kernels.py PHOTOS [--only png masks]

PHOTOS has one folder a class. Batches run in this process with the least prefetch, under PyTorch's profiler.
"""

import argparse
import itertools
import tempfile
from collections import Counter

import torch
import workloads
from measure import endless

import raydali
from raydali.integrations.torch import DistributedIterator

WARM_UP_BATCHES = 50


def photographs(encoded):
    """The ImageNet training recipe."""
    return workloads.training(raydali, encoded, None, device="mixed")[0]


def masks(encoded):
    return raydali.fn.resize(raydali.fn.decoders.mask(encoded, device="mixed"), size=(512, 512))


# What is done to which files, and by how much their batches are smaller.
CASES = {
    "jpeg": (lambda data: photographs(data.folder(raydali)[0]), 1),
    "progressive": (lambda data: photographs(data.progressive(raydali)[0]), 1),
    "png": (lambda data: photographs(data.png(raydali)[0]), 1),
    "masks": (lambda data: masks(data.masked(raydali)[1]), 1),
    "streets": (lambda data: photographs(data.streets(raydali)[0]), 8),
    "street-masks": (lambda data: masks(data.streets(raydali)[1]), 8),
}


def milliseconds_a_batch(define, data, batch_size, batches):
    pipeline = raydali.pipeline_def(lambda: define(data), batch_size=batch_size)()
    with DistributedIterator(pipeline, ["images"], actors=0, prefetch=1, last_batch="drop") as epochs:
        stream = endless(epochs)

        def run(count):
            for _ in itertools.islice(stream, count):
                torch.cuda.synchronize()

        run(WARM_UP_BATCHES)
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            run(batches)
    means = Counter()
    for event in profile.events():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            means[event.name] += event.time_range.elapsed_us() / 1000 / batches
    return means


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--batches", type=int, default=200, help="how many a figure is the mean of")
    parser.add_argument("--only", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}: milliseconds a batch")
    with tempfile.TemporaryDirectory() as folder:
        data = workloads.Data(options.photos, folder)
        for case in options.only:
            define, divisor = CASES[case]
            batch_size = max(options.batch_size // divisor, 1)
            means = milliseconds_a_batch(define, data, batch_size, options.batches)
            print(f"\n{means.total():7.3f}  {case}, batch {batch_size}")
            for name, mean in means.items():
                print(f"{mean:7.3f}    {name}", flush=True)


if __name__ == "__main__":
    main()
