"""The pipelines that the command runs when it is given only a dataset's path."""

from typing import Any

from raydali import fn, types
from raydali.batch import Batch
from raydali.cli import sound, video
from raydali.cli.outputs import is_planar
from raydali.data import Dataset
from raydali.fusion.plan import ImagePlan
from raydali.graph.node import DataNode
from raydali.operators.context import Context
from raydali.operators.decoders import Image
from raydali.operators.images import plan_over
from raydali.operators.readers.detect import Detected, detect
from raydali.operators.readers.file import File

_SIDE = 224


class _Pixels(Image, name="_pixels"):
    """Decodes images, unless they are stored as pixels."""

    def run(self, context: Context) -> ImagePlan:
        if context.peek(self.encoded).shapes.shape[1] == 1:
            return super().run(context)
        images = context.input(self.encoded)
        return plan_over(context, Batch(images.data, images.shapes, "CHW") if is_planar(images) else images)


def dataset_at(path: str | Dataset, device: str = "cpu", **arguments: Any) -> Detected:
    """The dataset, to be looked at and not trained on. Video files' clips come on `device`."""
    dataset = video.with_video_reader(detect(path, **arguments), device, **arguments)
    if isinstance(dataset.reader, File):
        dataset.reader.only_shows_labels = True
    return dataset


def for_training(path: str | Dataset) -> list[DataNode]:
    """The ImageNet training recipe, on images or on clips, or for sound, log-mel features."""
    dataset = dataset_at(path, "mixed", random_shuffle=True)
    if (images := _images(dataset, "mixed")) is None:
        return sound.log_mels(dataset, on_gpu=True)
    images = fn.random_resized_crop(images, size=_SIDE)
    mirror = fn.random.coin_flip()
    images = fn.crop_mirror_normalize(images, mirror=mirror, mean=114, std=58, dtype=types.FLOAT16)
    return [images] if dataset.label is None else [images, dataset.label]


def for_preview(path: str | Dataset, augment: bool) -> list[DataNode]:
    """A random crop and flip, or where there are boxes, only a flip, which keeps them all in view."""
    dataset = dataset_at(path, random_shuffle=True)
    images, boxes = _images(dataset, "cpu"), dataset.boxes
    if images is None:
        return sound.log_mels(dataset, on_gpu=False)
    if augment:
        mirror = fn.random.coin_flip()
        if boxes is None:
            images = fn.random_resized_crop(images, size=_SIDE)
        else:
            boxes = fn.bb_flip(boxes, ltrb=True, horizontal=mirror)
        images = fn.flip(images, horizontal=mirror)
    return [node for node in (images, boxes, dataset.label) if node is not None]


def _images(dataset: Detected, device: str) -> DataNode | None:
    """Images or clips, or None for sound."""
    if video.holds_video(dataset):
        return video.clips_of(dataset, device)
    return None if sound.holds_sound(dataset) else DataNode(_Pixels.create(dataset.image, device=device), 0)
