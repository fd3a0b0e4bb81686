"""Feeds a JAX loop from any dataset that has a length and indexing, here a plain list of MNIST's digits.

    python examples/tutorials/jax_datasets.py IDX_FOLDER

A Hugging Face dataset, a torch `Dataset`, or a TFDS or Grain source goes in the list's place, and is
shuffled, sharded and resumed in the same way. Hugging Face's images arrive encoded, for `fn.decoders.image`.
"""

import argparse

import jax
import jax.numpy as jnp
from write_mnist_lmdb import read_idx

from raydali import fn, pipeline_def
from raydali.integrations.jax import DistributedIterator


@pipeline_def(batch_size=100)
def digits(dataset):
    images, labels = fn.readers.dataset(source=dataset, fields=["image", "label"], random_shuffle=True)
    return fn.crop_mirror_normalize(images, std=255, output_layout="HWC"), labels


@jax.jit
def train_step(weights, images, labels):
    """One step of softmax regression. It also returns the batch's accuracy before the step."""

    def loss(weights):
        logits = images.reshape(len(images), -1) @ weights
        return -jax.nn.log_softmax(logits)[jnp.arange(len(labels)), labels].mean(), logits

    gradient, logits = jax.grad(loss, has_aux=True)(weights)
    return weights - 0.5 * gradient, (logits.argmax(axis=1) == labels).mean()


def main(idx_folder, limit=None, actors=1):
    """Trains for one epoch, and returns the accuracy over its last ten batches."""
    images = read_idx(idx_folder, "train-images-idx3-ubyte")[:limit, :, :, None]
    labels = read_idx(idx_folder, "train-labels-idx1-ubyte")[:limit].tolist()
    dataset = [{"image": image, "label": label} for image, label in zip(images, labels, strict=True)]
    weights, accuracies = jnp.zeros((28 * 28, 10)), []
    with DistributedIterator(digits(dataset), ["images", "labels"], actors=actors) as batches:
        for batch in batches:
            weights, accuracy = train_step(weights, **batch)
            accuracies.append(accuracy)
    return float(jnp.array(accuracies[-10:]).mean())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("idx_folder", help="holds MNIST's IDX files")
    parser.add_argument("--actors", type=int, default=1, help="0 loads in this process, without Ray")
    print(f"Accuracy: {main(**vars(parser.parse_args())):.1%}")
