"""Makes images and image files."""

import io

import numpy as np
from PIL import Image


def picture(height, width, seed=0):
    """RGB pixels with smooth regions, edges and noise, so that every kind of coefficient occurs."""
    rng = np.random.default_rng(seed)
    coarse = rng.integers(0, 256, (height // 12 + 2, width // 12 + 2, 3), np.uint8)
    pixels = np.array(Image.fromarray(coarse).resize((width, height), Image.BICUBIC), np.int16)
    pixels[height // 3 : height // 2, width // 4 :] = rng.integers(0, 256, 3)
    pixels[height // 2 :] += rng.integers(-24, 25, pixels[height // 2 :].shape, np.int16)
    return pixels.clip(0, 255).astype(np.uint8)


def encode(pixels, format="JPEG", **options):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, format, **options)
    return file.getvalue()


def write_files(folder, contents):
    """Writes each byte string to a file of its own, and returns the paths."""
    folder.mkdir(parents=True, exist_ok=True)
    paths = [folder / f"{number:05}.jpg" for number in range(len(contents))]
    for path, content in zip(paths, contents, strict=True):
        path.write_bytes(content)
    return [str(path) for path in paths]


def write_class_folders(root, count, classes, sides=(40, 90)):
    rng = np.random.default_rng(count)
    for label, numbers in enumerate(np.array_split(np.arange(count), classes)):
        files = [encode(picture(*rng.integers(*sides, 2), seed=number), quality=90) for number in numbers]
        write_files(root / f"class{label:03}", files)
    return root
