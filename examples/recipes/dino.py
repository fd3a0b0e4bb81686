"""DINO's multi-crop: two large views of each image and eight small ones, from one decoding."""

import numpy as np

from raydali import fn, pipeline_def, types

LOCAL_VIEWS = 8
OUTPUTS = ["global_0", "global_1", *(f"local_{number}" for number in range(LOCAL_VIEWS)), "labels"]
MEAN = [0.485 * 255, 0.456 * 255, 0.406 * 255]
STD = [0.229 * 255, 0.224 * 255, 0.225 * 255]

# Brightness, contrast, saturation, and hue in degrees.
NEUTRAL = np.float32([1, 1, 1, 0])
STRENGTHS = np.float32([0.4, 0.4, 0.2, 36])


def view_of(images, size, area, blur_chance, solarise_chance=0):
    """Samples that skip a step get its neutral parameters, which costs less than a branch around it."""
    view = fn.random_resized_crop(images, size=(size, size), random_area=area, interp_type=types.INTERP_CUBIC)
    jitter = fn.random.coin_flip(probability=0.8) * fn.random.uniform(range=(-1, 1), shape=4)
    jitter = jitter * STRENGTHS + NEUTRAL
    view = fn.color_twist(view, brightness=jitter[0], contrast=jitter[1], saturation=jitter[2], hue=jitter[3])
    keeps_colour = fn.random.uniform(values=(0, 1, 1, 1, 1))
    view = fn.saturation(view, saturation=keeps_colour)
    stays_sharp = fn.random.coin_flip(probability=1 - blur_chance)
    # A window of 1 changes nothing, and a window of 0 is as wide as sigma needs.
    view = fn.gaussian_blur(view, sigma=fn.random.uniform(range=(0.1, 2)), window_size=stays_sharp)
    if solarise_chance:
        threshold = 256 - 128 * fn.random.coin_flip(probability=solarise_chance)
        view = view ^ ((view >= threshold) * types.Constant(255, dtype=types.UINT8))
    return fn.crop_mirror_normalize(
        view, mirror=fn.random.coin_flip(), mean=MEAN, std=STD, dtype=types.FLOAT16
    )


@pipeline_def
def train(root, size=224, local_size=96):
    files, labels = fn.readers.file(file_root=root, random_shuffle=True)
    images = fn.decoders.image(files, device="mixed")
    views = [view_of(images, size, (0.4, 1), 1.0), view_of(images, size, (0.4, 1), 0.1, solarise_chance=0.2)]
    for _ in range(LOCAL_VIEWS):
        views.append(view_of(images, local_size, (0.05, 0.4), 0.5))
    return *views, labels.gpu()
