"""The benchmark's pipelines, written once for raydali and DALI, and the data that they read."""

import contextlib
import importlib
import io
import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import containers
import numpy as np
import pyarrow.compute as pc
from PIL import Image

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]
SAMPLES = 20_000


def training(library, encoded, labels, **decoding):
    fn = library.fn
    images = fn.resize(fn.decoders.image_random_crop(encoded, **decoding), size=(224, 224))
    mirror = fn.random.coin_flip()
    return _normalised(library, images, mirror=mirror), labels


def training_with_callback(library, encoded, labels, **decoding):
    """What it costs to have any Python in the graph."""
    labels = library.fn.python_function(labels, function=lambda batch: batch, batch_processing=True)
    return training(library, encoded, labels, **decoding)


def validation(library, encoded, labels, **decoding):
    fn = library.fn
    images = fn.resize(fn.decoders.image(encoded, **decoding), resize_shorter=256)
    return _normalised(library, images, crop=(224, 224)), labels


def scale_jitter(library, encoded, labels, **decoding):
    """A random shorter side and a random crop, to float32: the work of DALI's PyTorch tutorial."""
    fn, uniform = library.fn, library.fn.random.uniform
    images = fn.resize(fn.decoders.image(encoded, **decoding), resize_shorter=uniform(range=(256, 480)))
    place = {"crop_pos_x": uniform(range=(0, 1)), "crop_pos_y": uniform(range=(0, 1))}
    return fn.crop_mirror_normalize(images, crop=(227, 227), mean=128.0, **place), labels


def digits(library, encoded, labels, **decoding):
    images = library.fn.decoders.image(encoded, output_type=library.types.GRAY, **decoding)
    return library.fn.crop_mirror_normalize(images, mean=33.3, std=78.6), labels


def segmentation(library, encoded, encoded_masks, **decoding):
    """One random scale, crop and flip for both an image and its mask."""
    fn, types, uniform = library.fn, library.types, library.fn.random.uniform
    side = uniform(range=(512, 1024))
    window = {"crop": (512, 512), "crop_pos_x": uniform(range=(0, 1)), "crop_pos_y": uniform(range=(0, 1))}
    window["mirror"] = fn.random.coin_flip()
    images = fn.resize(fn.decoders.image(encoded, **decoding), resize_shorter=side)
    masks = fn.decoders.image(encoded_masks, device=decoding["device"], output_type=types.GRAY)
    masks = fn.resize(masks, resize_shorter=side, interp_type=types.INTERP_NN, antialias=False)
    return _normalised(library, images, **window), fn.crop_mirror_normalize(
        masks, dtype=types.UINT8, **window
    )


def _normalised(library, images, **window):
    return library.fn.crop_mirror_normalize(images, mean=MEAN, std=STD, dtype=library.types.FLOAT16, **window)


class Data:
    """Datasets made on demand in `folder`, and found there again by later runs on the same photographs.

    Each method that takes `library` adds readers to the pipeline being defined.

    The folder and each container hold `stored` samples, by default each photograph once, and are repeated to
    an epoch's length. So none of them fits the processor's cache better than another.
    """

    def __init__(self, photos, folder, stored=None):
        self.photos, self._folder = sorted(Path(photos).resolve().glob("*/*")), Path(folder)
        self._stored = stored or len(self.photos)

    def folder(self, library):
        return library.fn.readers.file(file_root=self.class_folders(), random_shuffle=True)

    def lmdb(self, library):
        return library.fn.readers.caffe(path=self._packed(containers.write_caffe_lmdb), random_shuffle=True)

    def tar(self, library):
        path = self._packed(containers.write_tar_shards)
        return library.fn.readers.webdataset(paths=path, ext=["jpg", "cls"], random_shuffle=True)

    def tfrecord(self, library):
        kinds = importlib.import_module(f"{library.__name__}.tfrecord")
        features = {
            "image/encoded": kinds.FixedLenFeature((), kinds.string, ""),
            "image/class/label": kinds.FixedLenFeature([1], kinds.int64, -1),
        }
        path = self._packed(containers.write_tfrecord_shards)
        return tuple(library.fn.readers.tfrecord(path=path, features=features, random_shuffle=True).values())

    def combined(self, library):
        """The folder and the tar archives, filtered, split and mixed, in epochs as long as the folder's."""
        photos = library.data.folder(self.class_folders())
        web = library.data.webdataset(self._packed(containers.write_tar_shards)).rename(
            jpg="image", cls="label"
        )
        scored = (part.with_fields(score=np.arange(len(part)) % 10) for part in (photos, web))
        parts = [part.filter(pc.field("score") > 0).split([0.9, 0.1])[0] for part in scored]
        both = library.data.mix(parts, weights=[0.7, 0.3], length=len(photos))
        return library.fn.readers.dataset(source=both, fields=["image", "label"], random_shuffle=True)

    def small(self, library):
        return self._converted(library, "small", self.photos, lambda image, _: _jpeg(_shorter(image, 256)))

    def large(self, library):
        def enlarge(image, number):
            return _jpeg(_enlarged(image, (4000, 3000), grain=6, seed=number))

        return self._converted(library, "large", self.photos[::12], enlarge)

    def progressive(self, library):
        return self._converted(library, "progressive", self.photos, lambda image, _: _progressive(image))

    def png(self, library):
        return self._converted(library, "png", self.photos, lambda image, _: _png(image))

    def webp(self, library):
        return self._converted(library, "webp", self.photos, lambda image, _: _webp(image))

    def web(self, library):
        """As scraped from the web: 75% baseline JPEG, 15% progressive, 5% PNG and 5% WebP."""
        kinds = [_progressive] * 3 + [_png, _webp] + [_jpeg] * 15
        return self._converted(library, "web", self.photos, lambda image, number: kinds[number % 20](image))

    def masked(self, library):
        return _paired(
            library, self.photos, self._convert("masks", self.photos, lambda image, _: _mask(image))
        )

    def streets(self, library):
        """Pairs of PNGs with the size of Cityscapes' frames."""
        photos, size = self.photos[:64], (2048, 1024)

        def scene(image, number):
            return _png(_enlarged(image, size, grain=1, seed=number), compress_level=3)

        masks = self._convert("street masks", photos, lambda image, _: _mask(image.resize(size)))
        return _paired(library, self._convert("streets", photos, scene), masks)

    def digits(self, library):
        def shrink(image, _):
            return _encoded(image.convert("L").resize((28, 28)), "JPEG", quality=95)

        path = self._folder / "digits"
        if not path.exists():
            files = _repeated(self._convert("digit files", self.photos, shrink), SAMPLES)
            with _making(path) as draft:
                containers.write_caffe_lmdb(files, [number % 10 for number in range(SAMPLES)], draft)
        return library.fn.readers.caffe(path=str(path), random_shuffle=True)

    def class_folders(self):
        root = self._folder / f"classes {self._stored}"
        if not root.exists():
            with _making(root) as draft:
                for number, photo in enumerate(map(Path, _repeated(self.photos, self._stored))):
                    stored = draft / photo.parent.name / f"{number}.jpg"
                    stored.parent.mkdir(exist_ok=True)
                    shutil.copyfile(photo, stored)
                    for link in range(1, SAMPLES // self._stored):
                        os.link(stored, stored.with_name(f"{link}_{stored.name}"))
        return str(root)

    def _packed(self, write):
        path = self._folder / f"{write.__name__} {self._stored}"
        if not path.exists():
            with _making(path) as draft:
                labels = [number % 1000 for number in range(self._stored)]
                write(_repeated(self.photos, self._stored), labels, draft)
        return [str(path)] * (max(SAMPLES // self._stored, 1))

    def _converted(self, library, name, photos, convert):
        files = _repeated(self._convert(name, photos, convert), SAMPLES)
        return library.fn.readers.file(files=files, random_shuffle=True)

    def _convert(self, name, photos, convert):
        folder, names = self._folder / name, [f"{number}.jpg" for number in range(len(photos))]

        def converted(number):
            with Image.open(photos[number]) as photo:
                image = photo.convert("RGB")
            image.info.clear()  # Only some formats would keep its profile.
            return convert(image, number)

        if not folder.exists():
            with _making(folder) as draft, ThreadPoolExecutor() as threads:
                for file, content in zip(names, threads.map(converted, range(len(photos))), strict=True):
                    (draft / file).write_bytes(content)
        return [folder / file for file in names]


@contextlib.contextmanager
def _making(folder):
    """A folder to fill, which takes its name only once it is whole."""
    draft = folder.with_name(f"{folder.name} draft")
    if draft.exists():
        shutil.rmtree(draft)
    draft.mkdir(parents=True)
    yield draft
    draft.rename(folder)


def _paired(library, images, masks):
    return tuple(library.fn.readers.file(files=_repeated(files, SAMPLES))[0] for files in (images, masks))


def _repeated(files, count):
    return [str(files[number % len(files)]) for number in range(count)]


def _shorter(image, side):
    return image.resize([round(length * side / min(image.size)) for length in image.size], Image.BICUBIC)


def _enlarged(image, size, grain, seed):
    """Grain stands in for the detail that a camera would record."""
    noise = np.random.default_rng(seed).integers(-grain, grain + 1, (size[1], size[0], 1), np.int16)
    return Image.fromarray(
        (np.asarray(image.resize(size, Image.BICUBIC)) + noise).clip(0, 255).astype(np.uint8)
    )


def _mask(image):
    """An 8-bit grey PNG with smooth regions of eight classes, which follow the image's colours."""
    blurred = image.reduce(24).resize(image.size, Image.BICUBIC)
    return _png(Image.fromarray(np.asarray(blurred.quantize(8))))


def _png(image, **options):
    return _encoded(image, "PNG", **options)


def _webp(image):
    return _encoded(image, "WEBP", quality=85)


def _progressive(image):
    return _jpeg(image, progressive=True)


def _jpeg(image, **options):
    return _encoded(image, "JPEG", quality=90, subsampling="4:2:0", **options)


def _encoded(image, format, **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()
