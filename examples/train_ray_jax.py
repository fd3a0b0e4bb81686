"""Trains train_jax.py's network with Ray Train's JaxTrainer. The iterator finds its own rank and devices.

    ray job submit --working-dir examples -- python train_ray_jax.py --workers 4 --gpu --storage /nfs

A worker that restarts, or a new run with the same --name, continues from the last checkpoint.
"""

import pickle
import tempfile
from pathlib import Path

import jax
import ray.train.collective
import train_jax
from ray.train.v2.jax import JaxConfig, JaxTrainer
from train_data import ray_train_options


def train(config):
    context = ray.train.get_context()
    rank, world_size = context.get_world_rank(), context.get_world_size()
    if config["args"].gpu and not jax.config.jax_platforms:
        jax.config.update("jax_platforms", "cuda")  # A JAX without CUDA must fail, and not train on the CPU.
    address = train_jax.free_address(ray.util.get_node_ip_address())
    train_jax.join(ray.train.collective.broadcast_from_rank_zero(address), world_size, rank)
    saved = None
    if checkpoint := ray.train.get_checkpoint():
        with checkpoint.as_directory() as folder:
            saved = pickle.loads(Path(folder, "state.pickle").read_bytes())

    for figures, state in train_jax.train(config["args"], saved):
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "state.pickle").write_bytes(pickle.dumps(state))
            ray.train.report(figures, ray.train.Checkpoint.from_directory(folder) if rank == 0 else None)
    jax.distributed.shutdown()


if __name__ == "__main__":
    # Told of GPUs, JaxTrainer sets CUDA_VISIBLE_DEVICES=0 in every worker, over the GPU that Ray gave it.
    # With this config it does nothing, and the workers join each other above.
    print(JaxTrainer(train, jax_config=JaxConfig(use_gpu=False), **ray_train_options(__doc__)).fit().metrics)
