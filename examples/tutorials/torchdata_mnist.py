"""Trains a digit classifier from dynamic mode, under torchdata's nodes.

    python examples/tutorials/torchdata_mnist.py ROOT

ROOT is where write_mnist_lmdb.py wrote.
"""

import argparse
from pathlib import Path

import torch
from torchdata.nodes import Loader, Prefetcher

import raydali.experimental.dynamic as ndd
from raydali import types
from raydali.plugin.pytorch import LastBatchPolicy


def pixels_of(encoded):
    grey = ndd.decoders.image(encoded, device="gpu", output_type=types.GRAY)
    return ndd.crop_mirror_normalize(grey, std=255)


def digits(root, split, **reader):
    nodes, path = ndd.pytorch.nodes, Path(root, "db", "MNIST", split)
    encoded = nodes.Reader(ndd.readers.Caffe2, path=path, batch_size=128, **reader)
    return Loader(Prefetcher(nodes.ToTorch(nodes.DictMapper(encoded, pixels_of)), prefetch_factor=2))


def main(root, epochs=4):
    """Returns the accuracy on the test digits."""
    torch.manual_seed(0)
    layers = [torch.nn.Flatten(), torch.nn.Linear(784, 256), torch.nn.GELU(), torch.nn.Linear(256, 10)]
    model = torch.nn.Sequential(*layers).to("cuda" if torch.cuda.is_available() else "cpu")
    optimizer = torch.optim.AdamW(model.parameters(), 3e-3)
    training = digits(root, "training", random_shuffle=True)
    for _ in range(epochs):
        for images, labels in training:
            torch.nn.functional.cross_entropy(model(images), labels[:, 0].long()).backward()
            optimizer.step()
            optimizer.zero_grad()
    # PARTIAL scores each digit once, where the default would fill the last batch with repeats.
    testing = digits(root, "testing", last_batch_policy=LastBatchPolicy.PARTIAL)
    with torch.inference_mode():
        hits = torch.cat([model(images).argmax(1) == labels[:, 0] for images, labels in testing])
    return hits.float().mean().item()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("root", help="holds db/MNIST")
    parser.add_argument("--epochs", type=int, default=4)
    print(f"Test accuracy: {main(**vars(parser.parse_args())):.1%}")
