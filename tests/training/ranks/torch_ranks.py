"""One of two ranks in a real process group: `torch_ranks.py RANK RENDEZVOUS`."""

import sys

import pytest
import torch
import torch.distributed as dist

from raydali import RaydaliError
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

batches = make(seed=rank)  # A state brings its own seed, so the ranks agree after all.
batches.load_state_dict(make(seed=5).state_dict())
assert len(numbers(batches)) == 6
dist.barrier()
dist.destroy_process_group()
print("checked")
