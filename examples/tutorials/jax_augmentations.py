"""Runs an augmentation that is written in JAX inside a pipeline.

python examples/tutorials/jax_augmentations.py CLASS_FOLDERS
"""

import argparse

import jax
import jax.numpy as jnp

from raydali import fn
from raydali.plugin.jax import data_iterator
from raydali.plugin.jax.fn import jax_function


@jax_function(num_outputs=2)
@jax.jit
@jax.vmap
def solarize(image, threshold):
    """Inverts the values above the threshold, and also returns what share of them that was."""
    is_bright = image > threshold
    return jnp.where(is_bright, 255 - image, image), is_bright.mean()


@data_iterator(output_map=["original", "solarized", "share"], reader_name="photos")
def solarized(root):
    files, _ = fn.readers.file(name="photos", file_root=root)
    images = fn.resize(fn.decoders.image(files, device="mixed"), size=128)
    # Random numbers come from the pipeline, which keeps the function pure and the run repeatable.
    return images, *solarize(images, fn.random.uniform(range=(96, 192)))


def main(root, batch_size=8):
    """Returns the first batch."""
    return next(solarized(root, batch_size=batch_size))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("root", help="a folder of class folders")
    print("The share of each image that was inverted:", main(**vars(parser.parse_args()))["share"])
