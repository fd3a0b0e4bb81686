"""Runs tests as one of two ranks in a real process group: `pytest_ranks.py RANK FOLDER ARGUMENTS...`."""

import datetime
import os
import sys

import pytest
import torch.distributed as dist

rank, folder, *arguments = sys.argv[1:]
os.environ.update(RANK=rank, LOCAL_RANK=rank, WORLD_SIZE="2", LOCAL_WORLD_SIZE="2", OMP_NUM_THREADS="1")
os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0")  # Frameworks look for them, but find the group.
patience = datetime.timedelta(seconds=120)
dist.init_process_group("gloo", f"file://{folder}/ranks", patience, world_size=2, rank=int(rank))
sys.exit(pytest.main(["-xq", "-p", "no:cacheprovider", f"--basetemp={folder}/{rank}", *arguments]))
