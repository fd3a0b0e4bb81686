"""Times the order of a huge dataset: what it costs any rank to find the samples of any step.

    python benchmarks/order.py

Nothing is read or decoded. The order is computed for each position, so no cost grows with the dataset.
"""

import argparse
import time
import tracemalloc

import numpy as np

from raydali.order.ordering import Ordering
from raydali.order.schedule import Step, rank_schedule


def measure(samples, ranks, batch_size, trials):
    """The seconds that steps of random ranks and epochs take, and the most memory that one holds."""
    rng = np.random.default_rng(0)
    steps = -(-samples // (ranks * batch_size))

    def one_step(rank, epoch, step):
        schedule = rank_schedule(Ordering(samples, shuffle=True), rank, ranks, batch_size)
        return schedule.request(Step(0, epoch, step * ranks * batch_size))

    one_step(0, 0, 0)  # Compiles the permutation, or loads it from the cache.
    chosen = rng.integers(0, [ranks, 1000, steps], (trials, 3)).tolist()
    seconds = []
    for place in chosen:
        start = time.perf_counter()
        one_step(*place)
        seconds.append(time.perf_counter() - start)
    tracemalloc.start()
    for place in chosen[:100]:
        one_step(*place)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return steps, np.array(seconds), peak


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    # Just past a power of two is the permutation's worst case: half of its tries land outside the dataset.
    parser.add_argument("--samples", type=int, nargs="+", default=[10**7, 10**9, 2**30 + 1, 10**12])
    parser.add_argument("--ranks", type=int, default=4096)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--trials", type=int, default=2000)
    args = parser.parse_args()
    print(f"{args.ranks:,} ranks, batches of {args.batch_size}, {args.trials:,} random steps\n")
    print("| Samples | Steps an epoch | Median, ms | 99th percentile, ms | Slowest, ms | Peak memory, kB |")
    print("|---:|---:|---:|---:|---:|---:|")
    for samples in args.samples:
        steps, seconds, peak = measure(samples, args.ranks, args.batch_size, args.trials)
        times = " | ".join(f"{1000 * value:.3f}" for value in np.quantile(seconds, [0.5, 0.99, 1]))
        print(f"| {samples:,} | {steps:,} | {times} | {peak / 1000:.1f} |")


if __name__ == "__main__":
    main()
