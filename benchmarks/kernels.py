"""The GPU's time in each kernel and copy, for one batch of the ImageNet training recipe.

    python benchmarks/kernels.py PHOTOS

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


def milliseconds_a_batch(data, batch_size, batches):
    @raydali.pipeline_def(batch_size=batch_size)
    def training():
        return workloads.training(raydali, *data.folder(raydali), device="mixed")[0]

    with DistributedIterator(training(), ["images"], actors=0, prefetch=1, last_batch="drop") as epochs:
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
    options = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, batch {options.batch_size}: milliseconds a batch")
    with tempfile.TemporaryDirectory() as folder:
        data = workloads.Data(options.photos, folder)
        for name, mean in milliseconds_a_batch(data, options.batch_size, options.batches).items():
            print(f"{mean:7.3f}  {name}")


if __name__ == "__main__":
    main()
