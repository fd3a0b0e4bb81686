"""The benchmark's pipelines, written once for raydali and DALI, and the data that they read."""

import importlib
import io
import os
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import containers
import numpy as np
from PIL import Image

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
SAMPLES = 20_000


def training(library, encoded, **decoding):
    fn = library.fn
    images = fn.resize(fn.decoders.image_random_crop(encoded, **decoding), size=(224, 224))
    mirror = fn.random.coin_flip()
    return fn.crop_mirror_normalize(images, mirror=mirror, mean=MEAN, std=STD, dtype=library.types.FLOAT16)


def validation(library, encoded, **decoding):
    fn = library.fn
    images = fn.resize(fn.decoders.image(encoded, **decoding), resize_shorter=256)
    return fn.crop_mirror_normalize(images, crop=(224, 224), mean=MEAN, std=STD, dtype=library.types.FLOAT16)


def scale_jitter(library, encoded, **decoding):
    """A random shorter side and a random crop, to float32: the work of DALI's PyTorch tutorial."""
    fn, uniform = library.fn, library.fn.random.uniform
    images = fn.resize(fn.decoders.image(encoded, **decoding), resize_shorter=uniform(range=(256, 480)))
    place = {"crop_pos_x": uniform(range=(0, 1)), "crop_pos_y": uniform(range=(0, 1))}
    return fn.crop_mirror_normalize(images, crop=(227, 227), mean=128.0, **place)


def digits(library, encoded, **decoding):
    images = library.fn.decoders.image(encoded, output_type=library.types.GRAY, **decoding)
    return library.fn.crop_mirror_normalize(images, mean=33.3, std=78.6)


class Data:
    """Datasets made on demand in `folder`. Each public method adds a reader to the pipeline being defined.

    The folder and each container hold `stored` samples, by default each photograph once, and are repeated to
    an epoch's length. So none of them fits the processor's cache better than another.
    """

    def __init__(self, photos, folder, stored=None):
        self.photos, self._folder = sorted(Path(photos).resolve().glob("*/*")), Path(folder)
        self._stored = stored or len(self.photos)

    def folder(self, library):
        return library.fn.readers.file(file_root=self._class_folders, random_shuffle=True)

    def lmdb(self, library):
        return library.fn.readers.caffe(path=self._packed(containers.write_caffe_lmdb), random_shuffle=True)

    def tar(self, library):
        path = self._packed(containers.write_tar_shards)
        return library.fn.readers.webdataset(paths=path, ext=["jpg", "cls"], random_shuffle=True)[0], None

    def tfrecord(self, library):
        kinds = importlib.import_module(f"{library.__name__}.tfrecord")
        features = {
            "image/encoded": kinds.FixedLenFeature((), kinds.string, ""),
            "image/class/label": kinds.FixedLenFeature([1], kinds.int64, -1),
        }
        path = self._packed(containers.write_tfrecord_shards)
        return tuple(library.fn.readers.tfrecord(path=path, features=features, random_shuffle=True).values())

    def small(self, library):
        return self._converted(library, "small", self.photos, lambda image, _: _jpeg(_shorter(image, 256)))

    def large(self, library):
        def enlarge(image, number):
            """Grain stands in for the detail that a camera would record."""
            grain = np.random.default_rng(number).integers(-6, 7, (3000, 4000, 1), np.int16)
            pixels = (np.asarray(image.resize((4000, 3000), Image.BICUBIC)) + grain).clip(0, 255)
            return _jpeg(Image.fromarray(pixels.astype(np.uint8)))

        return self._converted(library, "large", self.photos[::12], enlarge)

    def mixed(self, library):
        def one_in_ten(image, number):
            if number % 10:
                return self.photos[number].read_bytes()
            return _encoded(image, "PNG") if number % 20 else _jpeg(image, progressive=True)

        return self._converted(library, "mixed", self.photos, one_in_ten)

    def digits(self, library):
        def shrink(image, _):
            return _encoded(image.convert("L").resize((28, 28)), "JPEG", quality=95)

        path = self._folder / "digits"
        if not path.exists():
            files = _repeated(self._convert("digit files", self.photos, shrink), SAMPLES)
            containers.write_caffe_lmdb(files, [number % 10 for number in range(SAMPLES)], path)
        return library.fn.readers.caffe(path=str(path), random_shuffle=True)

    @cached_property
    def _class_folders(self):
        root = self._folder / "classes"
        for number, photo in enumerate(map(Path, _repeated(self.photos, self._stored))):
            (root / photo.parent.name).mkdir(parents=True, exist_ok=True)
            stored = root / photo.parent.name / f"{number}_{photo.name}"
            stored.write_bytes(photo.read_bytes())
            for link in range(1, SAMPLES // self._stored):
                os.link(stored, stored.with_name(f"{link}_{stored.name}"))
        return str(root)

    def _packed(self, write):
        path = self._folder / write.__name__
        if not path.exists():
            repeated = _repeated(self.photos, self._stored)
            write(repeated, [number % 1000 for number in range(self._stored)], path)
        return [str(path)] * (max(SAMPLES // self._stored, 1))

    def _converted(self, library, name, photos, convert):
        files = _repeated(self._convert(name, photos, convert), SAMPLES)
        return library.fn.readers.file(files=files, random_shuffle=True)

    def _convert(self, name, photos, convert):
        folder = self._folder / name
        paths = [folder / f"{number}.jpg" for number in range(len(photos))]

        def write(number):
            paths[number].write_bytes(convert(Image.open(photos[number]).convert("RGB"), number))

        if not folder.exists():
            folder.mkdir()
            with ThreadPoolExecutor() as threads:
                list(threads.map(write, range(len(photos))))
        return paths


def _repeated(files, count):
    return [str(files[number % len(files)]) for number in range(count)]


def _shorter(image, side):
    return image.resize([round(length * side / min(image.size)) for length in image.size], Image.BICUBIC)


def _jpeg(image, **options):
    return _encoded(image, "JPEG", quality=90, subsampling="4:2:0", **options)


def _encoded(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()
