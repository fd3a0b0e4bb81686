"""Trains a small network with PyTorch's DistributedDataParallel, fed by raydali.

python examples/train_ddp.py                        # a rank for each GPU, or two ranks on the CPU
python examples/train_ddp.py --data /data/photos --resume
torchrun --nproc-per-node 8 examples/train_ddp.py --data /data/photos
"""

import itertools
import os
import tempfile
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from tqdm import tqdm
from train_data import OUTPUTS, learning_rate, loading_options, open_task, option_parser, summary

from raydali.integrations.torch import DistributedIterator


def make_network(task):
    layers = []
    for narrow, wide in itertools.pairwise(task.widths):
        layers += [nn.Conv2d(narrow, wide, 3, stride=2, padding=1), nn.BatchNorm2d(wide), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(task.features, task.classes))


def train_step(model, optimizer, batch, rate, device):
    for group in optimizer.param_groups:
        group["lr"] = rate
    loss = nn.functional.cross_entropy(model(batch["images"].to(device)), batch["labels"].to(device))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss.detach()


@torch.no_grad()
def validate(model, batches, device):
    """The accuracy over all ranks, and the samples that it counts. Padding is left out."""
    model.eval()
    counts = torch.zeros(2, dtype=torch.int64, device=device)
    for batch in batches:
        valid = batch["valid"].to(device)
        right = model(batch["images"].to(device)).argmax(1) == batch["labels"].to(device)
        counts += torch.stack([(right & valid).sum(), valid.sum()])
    model.train()
    dist.all_reduce(counts)
    right, samples = counts.tolist()
    return right / samples, samples


def train(args, device):
    is_first = dist.get_rank() == 0
    torch.manual_seed(args.seed)
    with (
        open_task(args, layout="CHW") as task,
        DistributedIterator(task.training, OUTPUTS, **loading_options(args)) as batches,
        DistributedIterator(task.validation, OUTPUTS, sample_info=True, **loading_options(args)) as held_out,
    ):
        network = make_network(task).to(device)
        optimizer = torch.optim.AdamW(network.parameters())
        stateful, step = {"network": network, "optimizer": optimizer, "batches": batches}, 0
        if args.resume:
            saved = torch.load(args.checkpoint, map_location="cpu")
            for name, part in stateful.items():
                part.load_state_dict(saved[name])
            step = saved["step"]
            if is_first:
                print(f"resumed at step {step}")
        model = nn.parallel.DistributedDataParallel(network)

        def save():
            if is_first:  # The iterator's state is the same on all ranks.
                args.checkpoint.parent.mkdir(parents=True, exist_ok=True)
                unfinished = args.checkpoint.with_name(f"{args.checkpoint.name}.tmp")
                torch.save(
                    {"step": step} | {name: part.state_dict() for name, part in stateful.items()}, unfinished
                )
                unfinished.replace(args.checkpoint)

        for epoch in range(batches.epoch, args.epochs):
            done = step % len(batches)
            with tqdm(batches, f"epoch {epoch}", initial=done, leave=False, disable=not is_first) as bar:
                for batch in bar:
                    rate = learning_rate(step, args.epochs * len(batches))
                    loss = train_step(model, optimizer, batch, rate, device)
                    step += 1
                    if step % args.save_every == 0:
                        save()
            save()
            accuracy, samples = validate(model, held_out, device)
            if is_first:
                print(
                    f"epoch {epoch}: loss {loss:.3f}, accuracy {accuracy:.2%} of {samples} samples",
                    flush=True,
                )
        if is_first:
            print(summary(batches))


def run_rank(local_rank, args, rendezvous="env://", world_size=None):
    if world_size is not None:  # What torchrun would have set.
        os.environ.update(RANK=str(local_rank), LOCAL_RANK=str(local_rank), WORLD_SIZE=str(world_size))
        os.environ.update(LOCAL_WORLD_SIZE=str(world_size))
        torch.set_num_threads(max(torch.get_num_threads() // world_size, 1))
    device = torch.device("cuda", local_rank) if torch.cuda.is_available() else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    ranks = {"rank": int(os.environ["RANK"]), "world_size": int(os.environ["WORLD_SIZE"])}
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", rendezvous, **ranks)
    try:
        train(args, device)
    finally:
        dist.destroy_process_group()


def main():
    parser = option_parser(__doc__)
    parser.add_argument("--checkpoint", type=Path, default=Path("checkpoints/train_ddp.pt"))
    parser.add_argument("--save-every", type=int, default=500, help="steps; each epoch's end is saved too")
    parser.add_argument("--resume", action="store_true", help="continue from the checkpoint")
    args = parser.parse_args()
    if args.resume and not args.checkpoint.exists():
        parser.error(f"there is no checkpoint {args.checkpoint} to resume from")
    if "LOCAL_RANK" in os.environ:
        run_rank(int(os.environ["LOCAL_RANK"]), args)
        return
    world_size = torch.cuda.device_count() or 2
    with tempfile.TemporaryDirectory() as scratch:
        torch.multiprocessing.spawn(run_rank, (args, f"file://{scratch}/ranks", world_size), world_size)


if __name__ == "__main__":
    main()
