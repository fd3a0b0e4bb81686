"""Times raydali's DataLoader against PyTorch's, with equal workers, on torchvision's ImageFolder.

    python benchmarks/dataloader.py /data/imagenet/train --workers 8

The transform is ImageNet's training recipe. The two take turns, each run in a new process, and start-up is
left out. CPU time covers the trainer and every process beneath it, Ray's own included.
"""

import argparse
import itertools
import json
import statistics
import subprocess
import sys
import time
from pathlib import Path

import torch
from cpu import MEAN, SIDE, STD, cpu_seconds
from torchvision import datasets, transforms

from raydali.integrations.torch import DataLoader

LOADERS = {"raydali": DataLoader, "PyTorch": torch.utils.data.DataLoader}


def measure(options):
    """Images a second and CPU milliseconds an image, for one loader in this process."""
    steps = [transforms.RandomResizedCrop(SIDE), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
    steps.append(transforms.Normalize([it / 255 for it in MEAN], [it / 255 for it in STD]))
    folder = datasets.ImageFolder(options.data, transforms.Compose(steps))
    warm_up, timed = (waves * max(options.workers, 1) for waves in (12, options.waves))
    # One long epoch, so that PyTorch is not charged for starting its workers again.
    samples = (2 * warm_up + timed) * options.batch_size
    dataset = torch.utils.data.Subset(folder, [index % len(folder) for index in range(samples)])
    loader = LOADERS[options.only](dataset, options.batch_size, shuffle=True, num_workers=options.workers)
    batches = iter(loader)
    for images, _ in itertools.islice(batches, warm_up):
        assert images.shape == (options.batch_size, 3, SIDE, SIDE)
    used, start = cpu_seconds(), time.perf_counter()
    count = sum(len(labels) for _, labels in itertools.islice(batches, timed))
    return count / (time.perf_counter() - start), 1000 * (cpu_seconds() - used) / count


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path, help="a folder of class folders")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--waves", type=int, default=40, help="the batches that are timed, for each worker")
    parser.add_argument("--trials", type=int, default=5, help="the table shows their median")
    parser.add_argument("--only", choices=LOADERS, help="run one loader once, and print JSON")
    options = parser.parse_args()
    if options.only:
        print(json.dumps(measure(options)))
        return

    trials = {name: [] for name in LOADERS}
    for _, name in itertools.product(range(options.trials), LOADERS):
        command = [sys.executable, *sys.argv, "--only", name]
        printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        trials[name].append(json.loads(next(line for line in printed.splitlines() if line.startswith("["))))
        print("{}: {:,.0f} images/s, {:.2f} CPU ms".format(name, *trials[name][-1]), file=sys.stderr)
    medians = {name: list(map(statistics.median, zip(*rows, strict=True))) for name, rows in trials.items()}
    print(f"{options.workers} workers, batch {options.batch_size}, median of {options.trials}\n")
    print("| Loader | Images/s | CPU ms an image | raydali's rate over this |\n|---|--:|--:|--:|")
    for name, (rate, milliseconds) in medians.items():
        print(f"| {name} | {rate:,.0f} | {milliseconds:.2f} | {medians['raydali'][0] / rate:.2f}x |")


if __name__ == "__main__":
    main()
