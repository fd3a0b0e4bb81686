"""Makes images and image files."""

import io
import struct
import zlib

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


def tiff_of(values, **options):
    import tifffile

    file = io.BytesIO()
    tifffile.imwrite(file, values, **options)
    return file.getvalue()


def chunk(name, content):
    return struct.pack(">I", len(content)) + name + content + struct.pack(">I", zlib.crc32(name + content))


def packed_rows(values, depth):
    """Each row's values as big-endian numbers of `depth` bits."""
    bits = values.reshape(len(values), -1, 1) >> np.arange(depth)[::-1] & 1
    return [row.tobytes() for row in np.packbits(bits.reshape(len(values), -1), axis=1)]


def png_of(values, depth, palette=b""):
    """A PNG of HWC values at any depth, of which Pillow writes only some."""
    height, width, channels = values.shape
    colour = 3 if palette else {1: 0, 2: 4, 3: 2, 4: 6}[channels]
    chunks = [chunk(b"IHDR", struct.pack(">IIBBxxx", width, height, depth, colour))]
    chunks += [chunk(b"PLTE", palette)] if palette else []
    chunks.append(chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in packed_rows(values, depth)))))
    return b"".join([b"\x89PNG\r\n\x1a\n", *chunks, chunk(b"IEND", b"")])


def bmp_of(indices, depth, palette):
    """A BMP with a palette of RGB triples, at any depth."""
    table = b"".join(palette[at : at + 3][::-1] + b"\0" for at in range(0, len(palette), 3))
    rows = b"".join(row + bytes(-len(row) % 4) for row in packed_rows(indices[::-1], depth))
    header = struct.pack("<IiiHH16xI4x", 40, indices.shape[1], len(indices), 1, depth, len(palette) // 3)
    return b"BM" + struct.pack("<I4xI", 54 + len(table + rows), 54 + len(table)) + header + table + rows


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
