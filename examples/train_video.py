"""Trains a small video classifier with PyTorch's DistributedDataParallel, fed by raydali.

python examples/train_video.py                      # on videos that it draws itself
python examples/train_video.py --data /data/ucf101  # which holds train/CLASS/*.avi and val/CLASS/*.avi
torchrun --nproc-per-node 8 examples/train_video.py --data /data/kinetics --frames 16 --side 112
"""

import argparse
import itertools
import os
import tempfile
from pathlib import Path

import av
import numpy as np
import torch
import torch.distributed as dist
from torch import nn

from raydali import fn, pipeline_def, types
from raydali.integrations.torch import DistributedIterator

DIRECTIONS = {"down": (1, 0), "left": (0, -1), "right": (0, 1), "up": (-1, 0)}
WIDTHS = 3, 16, 32, 64


def draw_videos(root, counts=(("train", 24), ("val", 6))):
    """A square crosses each video, and its direction is the class."""
    rng = np.random.default_rng(0)
    for (split, count), (name, direction) in itertools.product(counts, DIRECTIONS.items()):
        (folder := root / split / name).mkdir(parents=True)
        for number in range(count):
            ground, colour = (
                rng.integers(80, size=(48, 64, 3), dtype=np.uint8),
                rng.integers(150, 256, size=3),
            )
            middle = rng.integers((14, 20), (22, 32))
            with av.open(str(folder / f"{number}.mp4"), "w") as file:
                stream = file.add_stream("libx264", rate=10, width=64, height=48)
                for time in range(-6, rng.integers(5, 8)):
                    pixels, (top, left) = ground.copy(), middle + np.multiply(direction, 2 * time)
                    pixels[top : top + 12, left : left + 12] = colour
                    file.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
                file.mux(stream.encode())


@pipeline_def
def clips(folder, args, is_training):
    """One clip a video: from a random place in every epoch, or for validation from its start."""
    options = {"sequence_length": args.frames, "frame_rate": args.frame_rate, "pad_mode": "edge"}
    if is_training:
        options |= {"random_start": True, "random_shuffle": True}
    else:
        options |= {"step": 1 << 30}
    frames, labels = fn.readers.video(file_root=folder, device="gpu", **options)
    if is_training:
        frames = fn.random_resized_crop(frames, size=args.side, random_area=(0.4, 1.0))
    else:
        frames = fn.resize(frames, resize_shorter=args.side)
    frames = fn.crop_mirror_normalize(
        frames, crop=(args.side, args.side), mean=[114.0], std=[58.0], output_layout="CFHW"
    )
    return {"clips": frames, "labels": fn.cast(fn.reshape(labels, shape=[]), dtype=types.INT64)}


def make_network(classes):
    layers = []
    for narrow, wide in itertools.pairwise(WIDTHS):
        layers += [nn.Conv3d(narrow, wide, 3, stride=(1, 2, 2), padding=1), nn.GroupNorm(4, wide), nn.ReLU()]
    return nn.Sequential(*layers, nn.AdaptiveAvgPool3d(2), nn.Flatten(), nn.Linear(8 * WIDTHS[-1], classes))


@torch.no_grad()
def validate(network, batches, device):
    """The accuracy over all ranks, and the videos that it counts. Padding is left out."""
    counts = torch.zeros(2, dtype=torch.int64, device=device)
    for batch in batches:
        valid = batch["valid"].to(device)
        right = network(batch["clips"]).argmax(1) == batch["labels"]
        counts += torch.stack([(right & valid).sum(), valid.sum()])
    dist.all_reduce(counts)
    right, videos = counts.tolist()
    return right / videos, videos


def train(args, device):
    torch.manual_seed(0)
    training = clips(args.data / "train", args, is_training=True, batch_size=args.batch_size)
    validation = clips(args.data / "val", args, is_training=False, batch_size=args.batch_size)
    with (
        DistributedIterator(training, actors=args.actors, on_error="replace") as batches,
        DistributedIterator(validation, actors=args.actors, sample_info=True) as held_out,
    ):
        network = make_network(len(training.class_names())).to(device)
        model, optimizer = (
            nn.parallel.DistributedDataParallel(network),
            torch.optim.AdamW(network.parameters(), 1e-3),
        )
        for epoch in range(args.epochs):
            for batch in batches:
                loss = nn.functional.cross_entropy(model(batch["clips"]), batch["labels"])
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            accuracy, videos = validate(network, held_out, device)
            if dist.get_rank() == 0:
                print(
                    f"epoch {epoch}: loss {loss:.3f}, accuracy {accuracy:.2%} of {videos} videos", flush=True
                )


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
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add = parser.add_argument
    add("--data", type=Path, help="a folder with train and val, each of class folders")
    add("--frames", type=int, default=4, help="in a clip")
    add("--frame-rate", type=float, default=5, help="a clip's frames a second")
    add("--side", type=int, default=32, help="a frame's height and width")
    add("--batch-size", type=int, default=4, help="one rank's")
    add("--epochs", type=int, default=8)
    add("--actors", type=int, default=1, help="for each rank; 0 loads in the trainer")
    args = parser.parse_args()
    if "LOCAL_RANK" in os.environ:
        if args.data is None:
            parser.error("under torchrun, pass --data")
        run_rank(int(os.environ["LOCAL_RANK"]), args)
        return
    world_size = torch.cuda.device_count() or 2
    with tempfile.TemporaryDirectory() as scratch:
        if args.data is None:
            args.data = Path(scratch)
            draw_videos(args.data)
        torch.multiprocessing.spawn(run_rank, (args, f"file://{scratch}/ranks", world_size), world_size)


if __name__ == "__main__":
    main()
