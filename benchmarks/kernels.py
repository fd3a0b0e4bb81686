"""The GPU's time in each kernel and copy, for one batch of the ImageNet training recipe.

    python benchmarks/kernels.py PHOTOS

PHOTOS has one folder a class. Batches run one at a time in this process, under PyTorch's profiler.
"""

import argparse
import contextlib
import tempfile
from collections import Counter

import torch
import workloads

import raydali
from raydali.engine.executor import Executor, Settings
from raydali.order.schedule import Step, rank_schedule
from raydali.pipeline import program_of

WARM_UP_BATCHES = 5


def milliseconds_a_batch(data, batch_size, batches):
    @raydali.pipeline_def(batch_size=batch_size)
    def training():
        return workloads.training(raydali, data.folder(raydali)[0], device="mixed")

    program = program_of(training())
    schedule = rank_schedule(program.ordering(), 0, 1, batch_size)
    with contextlib.closing(Executor(program, 0, Settings(8))) as executor:

        def run(epochs):
            for epoch in epochs:
                executor.run(schedule.request(Step(0, epoch)))

        run(range(batches, batches + WARM_UP_BATCHES))
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
            run(range(batches))
    means = Counter()
    for event in profile.events():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            means[event.name] += event.time_range.elapsed_us() / 1000 / batches
    return means


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("photos")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--batches", type=int, default=20, help="how many a figure is the mean of")
    options = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, batch {options.batch_size}: milliseconds a batch")
    with tempfile.TemporaryDirectory() as folder:
        data = workloads.Data(options.photos, folder)
        for name, mean in milliseconds_a_batch(data, options.batch_size, options.batches).items():
            print(f"{mean:7.3f}  {name}")


if __name__ == "__main__":
    main()
