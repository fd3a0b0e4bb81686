"""Trains torchvision's Faster R-CNN on a dataset in COCO's format, with any number of boxes an image.

python examples/datasets/detection.py coco/annotations/instances_train2017.json coco/train2017
"""

import argparse

import torch
from torchvision.models.detection import fasterrcnn_mobilenet_v3_large_fpn

from raydali import data, fn, pipeline_def, types
from raydali.integrations.torch import DistributedIterator


@pipeline_def
def scenes(dataset, size):
    files, boxes, labels = fn.readers.dataset(
        source=dataset, fields=["image", "boxes", "labels"], random_shuffle=True
    )
    mirror = fn.random.coin_flip()
    images = fn.resize(fn.decoders.image(files, device="mixed"), size=(size, size))
    return {  # torchvision takes floats in [0, 1], and corners in pixels.
        "images": fn.crop_mirror_normalize(images, mirror=mirror, std=255.0),
        "boxes": (fn.bb_flip(boxes, horizontal=mirror, ltrb=True) * size).gpu(),
        "labels": fn.cast(labels, dtype=types.INT64).gpu(),
    }


def main(annotations, images, epochs, batch_size, size, actors):
    dataset = data.coco(annotations, images, ltrb=True, ratio=True, include_iscrowd=False)
    model = fasterrcnn_mobilenet_v3_large_fpn(
        num_classes=len(dataset.class_names),  # Label 0 is the background, for both libraries.
        weights_backbone=None,
        min_size=size,
        max_size=size,
    ).to("cuda" if torch.cuda.is_available() else "cpu")
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4)

    pipeline = scenes(dataset, size, batch_size=batch_size)
    with DistributedIterator(pipeline, ragged=["boxes", "labels"], actors=actors) as batches:
        for epoch in range(epochs):
            total, boxes = 0.0, 0
            for batch in batches:
                pairs = zip(batch["boxes"], batch["labels"], strict=True)
                targets = [{"boxes": corners, "labels": labels} for corners, labels in pairs]
                loss = sum(model(list(batch["images"]), targets).values())
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                total, boxes = total + loss.detach(), boxes + sum(map(len, batch["boxes"]))
            print(f"epoch {epoch}: loss {total / len(batches):.3f} over {boxes} boxes")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("annotations", help="a JSON file of instances")
    parser.add_argument("images", help="the folder of its images")
    parser.add_argument("--epochs", type=int, default=12)
    parser.add_argument("--batch-size", type=int, default=8)
    parser.add_argument("--size", type=int, default=640, help="the side to which images are resized")
    parser.add_argument("--actors", type=int, default=1, help="0 loads in this process")
    main(**vars(parser.parse_args()))
