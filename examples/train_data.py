"""The data, the pipelines and the options that the training examples share."""

import argparse
import json
import math
import tempfile
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from raydali import Pipeline, fn, pipeline_def, types

OUTPUTS = ["images", "labels"]
MEAN, STD = [123.7, 116.3, 103.5], [58.4, 57.1, 57.4]


@pipeline_def
def training_photos(root, side, layout):
    jpegs, labels = fn.readers.file(file_root=root, random_shuffle=True)
    images = fn.decoders.image_random_crop(jpegs, device="mixed", random_area=[0.3, 1.0])
    images = fn.resize(images, size=(side, side))
    mirror = fn.random.coin_flip()
    images = fn.crop_mirror_normalize(images, mirror=mirror, mean=MEAN, std=STD, output_layout=layout)
    return images, as_targets(labels)


@pipeline_def
def validation_photos(root, class_names, side, layout):
    jpegs, labels = fn.readers.file(file_root=root, class_names=class_names)
    images = fn.resize(fn.decoders.image(jpegs, device="mixed"), resize_shorter=side * 8 // 7)
    images = fn.crop_mirror_normalize(images, crop=(side, side), mean=MEAN, std=STD, output_layout=layout)
    return images, as_targets(labels)


@pipeline_def
def digits(path, shuffle, layout):
    jpegs, labels = fn.readers.caffe2(path=path, random_shuffle=shuffle)
    images = fn.decoders.image(jpegs, device="mixed", output_type=types.GRAY)
    images = fn.crop_mirror_normalize(images, mean=[33.3], std=[78.6], output_layout=layout)
    return images, as_targets(labels)


def as_targets(labels):
    return fn.cast(fn.reshape(labels, shape=[]), dtype=types.INT64).gpu()


class Task(NamedTuple):
    """Two pipelines, and what a network needs to know of their batches."""

    training: Pipeline
    validation: Pipeline
    side: int
    channels: int
    classes: int

    @property
    def widths(self):
        """The channels of the image, and of each layer that halves it until it is at most 4 by 4."""
        return [self.channels, *(16 << layer for layer in range(math.ceil(math.log2(self.side / 4))))]

    @property
    def features(self):
        """How many numbers the last of those layers gives."""
        return self.widths[-1] * math.ceil(self.side / 2 ** (len(self.widths) - 1)) ** 2


@contextmanager
def open_task(args, layout):
    """The task that the command line names, with images in `layout`."""
    common = {"layout": layout, "batch_size": args.batch_size}
    if args.mnist:
        training = digits(args.mnist / "training", shuffle=True, **common)
        yield Task(training, digits(args.mnist / "testing", shuffle=False, **common), 28, 1, 10)
        return
    with tempfile.TemporaryDirectory() as scratch:
        root = args.data or draw_patterns(Path(scratch))
        is_split = (root / "train").is_dir() and (root / "val").is_dir()
        train, val = (root / "train", root / "val") if is_split else (root, root)
        training = training_photos(train, args.image_size, **common)
        names = training.class_names()  # They keep the labels' numbers, even if val/ lacks a class.
        validation = validation_photos(val, names, args.image_size, **common)
        yield Task(training, validation, args.image_size, channels=3, classes=len(names))


def draw_patterns(root):
    """Writes JPEGs of four patterns in random colours. They come out the same on every rank."""
    rng = np.random.default_rng(0)
    patterns = {
        "checks": lambda y, x: np.sin(y) * np.sin(x),
        "columns": lambda y, x: np.sin(x),
        "rings": lambda y, x: np.sin(np.hypot(y, x)),
        "rows": lambda y, x: np.sin(y),
    }
    for split, count in ("train", 256), ("val", 50):
        for name, pattern in patterns.items():
            (root / split / name).mkdir(parents=True)
            for number in range(count):
                y, x = (np.arange(side) - side * rng.uniform(0.3, 0.7) for side in rng.integers(64, 112, 2))
                pitch = rng.uniform(2, 4)
                lit = pattern(y[:, None] / pitch, x / pitch) > np.zeros((len(y), len(x)))
                colours = rng.integers([[0], [150]], [[100], [256]], (2, 3)).astype(np.uint8)
                Image.fromarray(colours[lit.astype(int)]).save(root / split / name / f"{number}.jpg")
    return root


def learning_rate(step, steps):
    """Rises for the first tenth of a run, then falls to nothing."""
    progress = (step + 0.5) / steps
    return 0.006 * max(min(10 * progress, (1 - progress) / 0.9), 0)


def option_parser(description):
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    source = parser.add_mutually_exclusive_group()
    source.add_argument(
        "--data",
        type=folder,
        help="a folder of class folders, which then serve for validation too,\n"
        "or one that holds train/ and val/ (default: drawn patterns)",
    )
    source.add_argument("--mnist", type=folder, help="holds the Caffe2 LMDBs training/ and testing/")
    parser.add_argument("--image-size", type=int, default=64)
    parser.add_argument("--batch-size", type=int, default=32, help="for each process")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--actors", type=int, default=1, help="for each device; 0 loads without Ray")
    parser.add_argument("--placement", choices=["colocated", "cluster"], default="colocated")
    parser.add_argument("--actor-options", type=json.loads, help="""such as '{"num_cpus": 8}'""")
    return parser


def ray_train_options(description):
    """Parses a Ray Train example's command line, and returns its trainer's keyword arguments."""
    from ray.train import FailureConfig, RunConfig, ScalingConfig

    parser = option_parser(description)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--gpu", action="store_true", help="give each worker a GPU")
    parser.add_argument("--storage", help="a folder or URI that all nodes reach (default: ~/ray_results)")
    parser.add_argument("--name", help="the run's name under --storage")
    args = parser.parse_args()
    return {
        "train_loop_config": {"args": args},
        "scaling_config": ScalingConfig(num_workers=args.workers, use_gpu=args.gpu),
        "run_config": RunConfig(args.name, args.storage, failure_config=FailureConfig(max_failures=1)),
    }


def loading_options(args):
    """What the command line says to `DistributedIterator`."""
    return {name: getattr(args, name) for name in ("seed", "actors", "placement", "actor_options")}


def summary(batches):
    """How the batches came, and whether they came fast enough."""
    return "{samples} samples on this rank, transport: {transport}. {bottleneck}".format(**batches.stats())


def folder(text):
    if not Path(text).is_dir():
        raise argparse.ArgumentTypeError(f"there is no folder {text}")
    return Path(text).resolve()
