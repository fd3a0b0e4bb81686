"""JPEG files of every regular kind, and damaged copies of them."""

import itertools

import numpy as np
import simplejpeg
from PIL import Image

from support.images import encode, picture

SIZES = [(1, 1), (2, 5), (7, 3), (8, 8), (9, 17), (16, 16), (31, 33), (65, 47), (100, 4), (123, 211)]


def every_kind():
    """Each subsampling, restart interval, quality, size and orientation, and a few hard cases."""
    files = []
    qualities = itertools.cycle([1, 30, 75, 90, 95, 100, 50])
    for seed, size in enumerate(SIZES):
        pixels = picture(*size, seed)
        for subsampling in ("444", "422", "420", "440", "411", "Gray"):
            files.append(simplejpeg.encode_jpeg(pixels, next(qualities), colorsubsampling=subsampling))
        for subsampling, interval in itertools.product((0, 1, 2), (1, 2, 7)):
            options = {
                "subsampling": subsampling,
                "restart_marker_blocks": interval,
                "optimize": interval == 2,
            }
            files.append(encode(pixels, quality=next(qualities), **options))
        files.append(encode(pixels[..., 0], restart_marker_rows=1))
    for orientation, subsampling in itertools.product(range(1, 9), (0, 1, 2)):
        exif = Image.Exif()
        exif[0x0112] = orientation
        files.append(encode(picture(37, 58, orientation), exif=exif, subsampling=subsampling))
    noise = np.random.default_rng(0).integers(0, 256, (180, 200, 3), np.uint8)
    return [
        *files,
        encode(noise, quality=100, subsampling=0),  # No block ends early, so it synchronises slowly.
        encode(noise, quality=98, restart_marker_rows=3, optimize=True),
        encode(np.full((400, 600, 3), 200, np.uint8)),  # A stream that repeats.
        encode(picture(40, 50), qtables=[[300] * 64, [700] * 64]),  # 16-bit tables.
        encode(picture(40, 50)) + b"\xff\xd8 trailing \xff\xd0 junk" * 3000,
    ]


def damaged(files, count, seed=0):
    """Copies that are truncated, have bits flipped, or have bytes cut out or turned into markers."""
    rng = np.random.default_rng(seed)
    copies = []
    for number in range(count):
        file = bytearray(files[rng.integers(len(files))])
        # Most damage goes to the scan, where the GPU's kernels meet it.
        at = int(rng.integers(2 if number % 5 == 0 else file.index(b"\xff\xda"), len(file)))
        match number % 6:
            case 0:
                del file[at:]
            case 1:
                file[at:] = b"\xff\xd9"
            case 2:
                del file[at : at + int(rng.integers(1, 9))]
            case 3:
                file[at : at + 2] = bytes([0xFF, int(rng.choice([0xFF, 0xD0, 0xD3, 0xD9, 0xC4]))])
            case _:
                file[at] ^= 1 << int(rng.integers(8))
        copies.append(bytes(file))
    return copies
