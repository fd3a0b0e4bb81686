"""Checks image operators: the CPU against real DALI, and the GPU against the CPU."""

import numpy as np

from support.images import picture
from support.running import assert_same, run, run_dali

SHAPES = [(37, 50), (64, 48), (21, 90), (75, 33), (1, 7), (100, 100)]


def pictures(shapes=SHAPES, channels=3, dtype=np.uint8, layout="HWC"):
    """Images of different sizes, whose values span 0 to 255 in any type."""
    images = []
    for seed, (height, width) in enumerate(shapes):
        planes = np.dstack([picture(height, width, seed + 100 * part) for part in range(-(-channels // 3))])
        image = planes[..., :channels].astype(dtype)
        images.append({"HW": image[..., 0], "CHW": image.transpose(2, 0, 1)}.get(layout, image).copy())
    return images


def feed(dali, samples, layout="", device="cpu"):
    """A node that holds these samples."""
    node = dali.fn.external_source(
        source=lambda info: np.asarray(samples[info.idx_in_batch]), batch=False, layout=layout or None
    )
    return node.gpu() if device == "gpu" else node


def arguments_for(dali, arguments):
    """Turns each array into a per-sample node, and each upper-case word into that member of `types`."""

    def convert(value):
        if isinstance(value, np.ndarray):
            return feed(dali, value.astype(np.float32 if value.dtype.kind == "f" else np.int32))
        return getattr(dali.types, value, value) if isinstance(value, str) and value.isupper() else value

    return {name: convert(value) for name, value in arguments.items()}


def chain(steps, images, layout="HWC"):
    """The definition that applies `steps`, each an operator's name and its arguments, to these images."""

    def define(dali, device):
        node = feed(dali, images, layout, device)
        for name, arguments in steps:
            node = getattr(dali.fn, name)(node, **arguments_for(dali, arguments))
        return node

    return define


def ours_and_reference(define, batch_size, device):
    """The results of `define(dali, device)` on this device, and those that they should equal."""
    reference = run if device == "gpu" else run_dali
    return run(lambda dali: define(dali, device), batch_size), reference(
        lambda dali: define(dali, "cpu"), batch_size
    )


def check(define, batch_size, device, tolerance=0):
    assert_same(*ours_and_reference(define, batch_size, device), tolerance)
