"""Tells from shapes and types which of a pipeline's outputs are images, boxes and labels."""

from collections.abc import Sequence

import numpy as np

from raydali.batch import Batch, HostArray
from raydali.cli.sheet import Box, Cell
from raydali.errors import ArgumentError

_CHANNELS = (1, 2, 3, 4)
_MOST_SHOWN_NUMBERS = 4
_LARGEST_FRACTION = 1.5  # A relative box may overhang its image a little.


def cells_of(
    outputs: Sequence[Batch], names: Sequence[str], class_names: Sequence[str] | None, box_format: str | None
) -> list[Cell]:
    """A cell for each sample of these host batches."""
    boxes = next((batch for batch in outputs if _holds_boxes(batch)), None)
    images = [_as_rgb(batch) for batch in outputs if batch is not boxes and _holds_images(batch)]
    if not images:
        found = "; ".join(f"{batch.dtype} {tuple(batch.shapes[0].tolist())}" for batch in outputs)
        raise ArgumentError(
            f"No output of the pipeline is an image. They are: {found}. Is a decoder missing?"
        )
    others = [batch for batch in outputs if batch is not boxes and not _holds_images(batch)]
    box_labels = None
    if boxes is not None:
        box_labels = next((batch for batch in others if _labels_boxes(batch, boxes)), None)
        boxes = _as_corners(boxes, box_format, np.array([image.shape[:2] for image in images[0]]))
    cells, captions = [], [_captions(batch, class_names) for batch in others if batch is not box_labels]
    for row, name in enumerate(names):
        labels = [caption[row] for caption in captions]
        drawn = []
        for number, corners in enumerate(() if boxes is None else boxes.sample(row)):
            if (corners[2:] > corners[:2]).all():  # The rest are padding.
                label = "" if box_labels is None else _caption(box_labels.sample(row)[number], class_names)
                drawn.append(Box(corners.tolist(), label))
        cells.append(Cell([output[row] for output in images], " | ".join(filter(None, labels)), name, drawn))
    return cells


def is_planar(images: Batch) -> bool:
    """Whether the channels come first. Without a layout, they do unless the last axis could hold them."""
    if images.layout:
        return images.layout == "CHW"
    return images.ndim == 3 and not np.isin(images.shapes[:, 2], _CHANNELS).all()


def text_of(sample: HostArray) -> str:
    """A label that is stored as text, as those of a tar archive are."""
    return sample.tobytes().decode(errors="surrogateescape").strip()


def _captions(batch: Batch, class_names: Sequence[str] | None) -> list[str]:
    samples = [batch.sample(row) for row in range(len(batch))]
    if batch.dtype == np.uint8 and batch.ndim == 1:
        texts = [text_of(sample) for sample in samples]
        if batch.is_text or (any(texts) and all(text.isprintable() for text in texts)):
            return texts
    return [_caption(sample, class_names) for sample in samples]


def _holds_boxes(batch: Batch) -> bool:
    return batch.ndim == 2 and not batch.layout and bool((batch.shapes[:, 1] == 4).all())


def _labels_boxes(batch: Batch, boxes: Batch) -> bool:
    counts = boxes.shapes[:, 0]
    has_one_each = np.array_equal(np.diff(batch.offsets), counts)
    return (
        batch.dtype.kind in "iu"
        and batch.ndim > 0
        and has_one_each
        and np.array_equal(batch.shapes[:, 0], counts)
    )


def _holds_images(batch: Batch) -> bool:
    if batch.layout:
        return batch.layout in ("HWC", "CHW", "HW")
    if batch.ndim == 3:
        return any(np.isin(batch.shapes[:, axis], _CHANNELS).all() for axis in (0, 2))
    return batch.ndim == 2 and bool((batch.shapes > max(_CHANNELS)).all())


def _as_rgb(batch: Batch) -> list[HostArray]:
    """Each sample as uint8 RGB. Normalised values and masks are stretched over the range that they span."""
    images = [np.atleast_3d(batch.sample(row)) for row in range(len(batch))]
    if is_planar(batch):
        images = [image.transpose(1, 2, 0) for image in images]
    is_colour = all(image.shape[2] >= 3 for image in images)
    images = [image[..., [0, 1, 2] if image.shape[2] >= 3 else [0, 0, 0]] for image in images]
    if (batch.dtype == np.uint8 and (is_colour or batch.data.max(initial=0) > 127)) or not batch.data.size:
        return [image.astype(np.uint8) for image in images]
    images = [np.nan_to_num(image.astype(np.float32), posinf=0, neginf=0) for image in images]
    low = np.min([image.min(axis=(0, 1)) for image in images if image.size], axis=0)
    high = np.max([image.max(axis=(0, 1)) for image in images if image.size], axis=0)
    if is_colour and low.min() >= 0 and high.max() <= 255:  # At most scaled, so their colours stand.
        low, high = 0, 1 if high.max() <= 1 else 255
    return [
        ((image - low) * (255 / np.maximum(high - low, 1e-12))).round().astype(np.uint8) for image in images
    ]


def _as_corners(boxes: Batch, box_format: str | None, sizes: HostArray) -> Batch:
    """The boxes as left, top, right and bottom, in fractions of images of these heights and widths."""
    numbers = np.nan_to_num(boxes.data.astype(np.float64)).reshape(-1, 4)
    if box_format == "xywh" or (box_format is None and (numbers[:, 2:] < numbers[:, :2]).any()):
        numbers[:, 2:] += numbers[:, :2]
    if numbers.max(initial=0) > _LARGEST_FRACTION:
        numbers /= np.maximum(np.tile(sizes[:, ::-1], 2), 1).repeat(boxes.shapes[:, 0], axis=0)
    return boxes.with_data(numbers.ravel())


def _caption(sample: HostArray, class_names: Sequence[str] | None) -> str:
    values = np.ravel(sample)

    def named(label: int) -> str:
        return class_names[label] if class_names is not None and 0 <= label < len(class_names) else str(label)

    if len(values) == 1 and values.dtype.kind != "b" and float(values[0]).is_integer():
        return named(int(values[0]))
    if values.dtype.kind == "f":
        is_mixture = len(values) > 1 and values.min() >= 0 and abs(values.sum(dtype=np.float64) - 1) < 0.01
        if is_mixture:
            leading = [label for label in np.argsort(-values, kind="stable")[:2] if values[label] >= 0.05]
            return " + ".join(f"{values[label]:.0%} {named(label)}" for label in leading)
        words = [f"{value:.3g}" for value in values[:_MOST_SHOWN_NUMBERS]]
    else:
        words = [str(value) for value in values[:_MOST_SHOWN_NUMBERS]]
    return ", ".join(words + ["..."] * (len(values) > len(words)))
