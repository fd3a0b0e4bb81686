"""SSD300 on COCO: crops chosen by the boxes, colour jitter, and a target for each of 8,732 anchors."""

import itertools
import math

import numpy as np

from raydali import fn, pipeline_def, types

OUTPUTS = ["images", "boxes", "labels"]
MEAN = [0.485 * 255, 0.456 * 255, 0.406 * 255]
STD = [0.229 * 255, 0.224 * 255, 0.225 * 255]
SIZE = 300

# For each feature map: its cells a side, their spacing, its anchors' least and greatest side in pixels, and
# their aspect ratios.
FEATURE_MAPS = [
    (38, 8, 21, 45, [2]),
    (19, 16, 45, 99, [2, 3]),
    (10, 32, 99, 153, [2, 3]),
    (5, 64, 153, 207, [2, 3]),
    (3, 100, 207, 261, [2]),
    (1, 300, 261, 315, [2]),
]


def anchors():
    """One row (left, top, right, bottom) an anchor, as fractions of the image."""
    rows = []
    for cells, spacing, least, greatest, ratios in FEATURE_MAPS:
        shapes = [(least, least), (math.sqrt(least * greatest),) * 2]
        for stretch in map(math.sqrt, ratios):
            shapes += [(least * stretch, least / stretch), (least / stretch, least * stretch)]
        centres = (np.arange(cells) + 0.5) * spacing
        for (width, height), y, x in itertools.product(shapes, centres, centres):
            rows.append((x - width / 2, y - height / 2, x + width / 2, y + height / 2))
    return np.clip(np.array(rows) / SIZE, 0, 1)


@pipeline_def
def train(root, annotations):
    """Returns images, and for each anchor a box (centre x, centre y, width, height) and a label, or 0."""
    files, boxes, labels = fn.readers.coco(
        file_root=root,
        annotations_file=annotations,
        ltrb=True,
        ratio=True,
        skip_empty=True,
        random_shuffle=True,
    )
    corner, extents, boxes, labels = fn.random_bbox_crop(
        boxes,
        labels,
        thresholds=(0, 0.1, 0.3, 0.5, 0.7, 0.9),
        scaling=(0.3, 1),
        aspect_ratio=(0.5, 2),
        num_attempts=50,
    )
    images = fn.decoders.image_slice(files, corner, extents, device="mixed")
    images = fn.resize(images, size=(SIZE, SIZE))
    images = fn.hsv(
        images,
        hue=fn.random.uniform(range=(-18, 18)),
        saturation=fn.random.uniform(range=(0.5, 1.5)),
        dtype=types.FLOAT,
    )
    images = fn.brightness_contrast(
        images,
        brightness=fn.random.uniform(range=(0.875, 1.125)),
        contrast=fn.random.uniform(range=(0.5, 1.5)),
        contrast_center=128,
        dtype=types.UINT8,
    )
    mirror = fn.random.coin_flip()
    images = fn.crop_mirror_normalize(images, mirror=mirror, mean=MEAN, std=STD, dtype=types.FLOAT16)
    boxes = fn.bb_flip(boxes, horizontal=mirror, ltrb=True)
    boxes, labels = fn.box_encoder(boxes.gpu(), labels.gpu(), anchors=anchors().ravel().tolist())
    return images, boxes, labels
