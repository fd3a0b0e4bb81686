"""One of two ranks in a real process group: `torch_ranks.py RANK RENDEZVOUS`."""

import contextlib
import sys
from itertools import islice

import pytest
import torch
import torch.distributed as dist

from raydali import RaydaliError, fn, pipeline_def
from raydali.integrations.torch import DistributedIterator
from support.numbered import iterate, numbers

rank = int(sys.argv[1])


def make(count=12, batch_size=2, **options):
    return iterate(count, batch_size, DistributedIterator, **options)


made_early, used_early = make(), make()
assert len(used_early) == 6
assert not dist.is_initialized()
dist.init_process_group("gloo", sys.argv[2], rank=rank, world_size=2)

with pytest.raises(RaydaliError, match=f"first used as rank 0 of 1.*now rank {rank} of 2"):
    numbers(used_early)
gathered = [torch.zeros(6, dtype=torch.int64) for _ in range(2)]
dist.all_gather(gathered, torch.tensor(numbers(made_early)))
assert torch.stack(gathered, 1).ravel().tolist() == numbers(make(rank=0, world_size=1))

if rank == 0:  # An iterator that one rank alone has must neither hang nor be paired with a later one.
    assert len(numbers(make(30, seed=9))) == 16
assert len(numbers(make())) == 6

for options, message in [
    ({"seed": rank}, "seed is 0 on rank 0 and 1 on rank 1"),
    ({"batch_size": 2 + rank}, "batch_size is 2 on rank 0 and 3 on rank 1"),
    ({"count": 12 + rank}, "the dataset's length is 12 on rank 0 and 13 on rank 1"),
]:
    batches = make(**options)
    if rank == 0:
        numbers(batches)
    dist.barrier()
    if rank == 1:
        with pytest.raises(RaydaliError, match=message):
            numbers(batches)


def assert_only_rank_1_raises(batches, message):
    if rank == 0:
        list(batches)
    dist.barrier()
    if rank == 1:
        with pytest.raises(RaydaliError, match=message):
            list(batches)


for first in (
    lambda it: it.set_epoch(1),
    lambda it: list(islice(it, 3)),
    lambda it: [next(iter(it)) for _ in "12"],
):
    batches = make(40)
    if rank == 0:
        first(batches)
    assert_only_rank_1_raises(batches, "the epoch is 1 on rank 0 and 0 on rank 1")

batches = make(40)  # They part in mid-run, in loops that never run out.
for turn in range(2):
    if rank == turn:
        with pytest.raises(RaydaliError, match="the epoch is 2") if rank else contextlib.nullcontext():
            for steps in (9, 9) if rank else (9, 2, 9):
                list(islice(batches, steps))
    dist.barrier()

for steps, start in (
    (1, None),
    (3, 5),
    (None, 0),
    (None, 1),
):  # One rank looks at the data, and all then train alike.
    batches = make(40)
    if rank == 0:
        list(islice(batches, steps))
    if start is not None:
        batches.set_epoch(start)
    dist.barrier()
    assert [len(list(islice(batches, count))) for count in (None, 5, None)] == [10, 5, 10]

for own in [[rank, rank]] * 8, lambda step: [step + 100 * rank] * 2:
    plain, declared = (
        DistributedIterator(
            pipeline_def(fn.external_source)(own, sharded=sharded, batch_size=2), ["x"], size=16, actors=0
        )
        for sharded in (None, True)
    )
    assert_only_rank_1_raises(plain, "sharded=True")
    assert len(list(declared)) == 4

batches = make(seed=rank)  # A state brings its own seed, so the ranks agree after all.
batches.load_state_dict(make(seed=5).state_dict())
assert len(numbers(batches)) == 6
dist.barrier()
dist.destroy_process_group()
print("checked")
