"""SimCLR: two views of each image, with colour jitter and blur. The file is decoded once for both."""

import numpy as np

from raydali import fn, pipeline_def, types

OUTPUTS = ["first", "second", "labels"]
MEAN = [0.485 * 255, 0.456 * 255, 0.406 * 255]
STD = [0.229 * 255, 0.224 * 255, 0.225 * 255]

# Brightness, contrast, saturation, and hue in degrees.
NEUTRAL = np.float32([1, 1, 1, 0])
STRENGTHS = np.float32([0.8, 0.8, 0.8, 72])


def view_of(images, size):
    """Samples that skip a step get its neutral parameters, which costs less than a branch around it."""
    view = fn.random_resized_crop(images, size=(size, size))
    jitter = fn.random.coin_flip(probability=0.8) * fn.random.uniform(range=(-1, 1), shape=4)
    jitter = jitter * STRENGTHS + NEUTRAL
    view = fn.color_twist(view, brightness=jitter[0], contrast=jitter[1], saturation=jitter[2], hue=jitter[3])
    keeps_colour = fn.random.uniform(values=(0, 1, 1, 1, 1))
    view = fn.saturation(view, saturation=keeps_colour)
    stays_sharp = fn.random.coin_flip(probability=0.5)
    # A window of 1 changes nothing, and a window of 0 is as wide as sigma needs.
    view = fn.gaussian_blur(view, sigma=fn.random.uniform(range=(0.1, 2)), window_size=stays_sharp)
    return fn.crop_mirror_normalize(
        view, mirror=fn.random.coin_flip(), mean=MEAN, std=STD, dtype=types.FLOAT16
    )


@pipeline_def
def train(root, size=224):
    files, labels = fn.readers.file(file_root=root, random_shuffle=True)
    images = fn.decoders.image(files, device="mixed")
    return view_of(images, size), view_of(images, size), labels.gpu()
