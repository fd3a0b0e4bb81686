"""Trains train_ddp.py's network with Ray Train's TorchTrainer. The iterator finds its own rank and GPU.

    ray job submit --working-dir examples -- python train_ray_torch.py --workers 8 --gpu --storage /nfs

A worker that restarts, or a new run with the same --name, continues from the last checkpoint.
"""

import tempfile
from pathlib import Path

import ray.train.torch
import torch
from train_data import OUTPUTS, learning_rate, loading_options, open_task, ray_train_options, summary
from train_ddp import make_network, train_step, validate

from raydali.integrations.torch import DistributedIterator


def train(config):
    args, device = config["args"], ray.train.torch.get_device()
    torch.manual_seed(args.seed)
    with (
        open_task(args, layout="CHW") as task,
        DistributedIterator(task.training, OUTPUTS, **loading_options(args)) as batches,
        DistributedIterator(task.validation, OUTPUTS, sample_info=True, **loading_options(args)) as held_out,
    ):
        network = make_network(task).to(device)
        optimizer = torch.optim.AdamW(network.parameters())
        stateful, step = {"network": network, "optimizer": optimizer, "batches": batches}, 0
        if checkpoint := ray.train.get_checkpoint():
            with checkpoint.as_directory() as folder:
                saved = torch.load(Path(folder, "state.pt"), map_location="cpu")
            for name, part in stateful.items():
                part.load_state_dict(saved[name])
            step = saved["step"]
        model = ray.train.torch.prepare_model(network)

        for epoch in range(batches.epoch, args.epochs):
            for batch in batches:
                rate = learning_rate(step, args.epochs * len(batches))
                loss = train_step(model, optimizer, batch, rate, device)
                step += 1
            accuracy, samples = validate(model, held_out, device)
            figures = {"epoch": epoch, "loss": float(loss), "accuracy": accuracy, "samples": samples}
            with tempfile.TemporaryDirectory() as folder:
                checkpoint = None
                if ray.train.get_context().get_world_rank() == 0:
                    states = {name: part.state_dict() for name, part in stateful.items()}
                    torch.save({"step": step, **states}, Path(folder, "state.pt"))
                    checkpoint = ray.train.Checkpoint.from_directory(folder)
                ray.train.report(figures, checkpoint)
        print(summary(batches))


if __name__ == "__main__":
    print(ray.train.torch.TorchTrainer(train, **ray_train_options(__doc__)).fit().metrics)
