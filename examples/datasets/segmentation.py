"""Trains a small segmentation network on a folder of images and a folder of masks, which pair by name.

python examples/datasets/segmentation.py scenes/images scenes/masks --classes 21
"""

import argparse

import torch
from torch import nn

from raydali import data, fn, pipeline_def, types
from raydali.integrations.torch import DistributedIterator

UNLABELLED = 255


@pipeline_def
def scenes(dataset, size):
    images, masks = fn.readers.dataset(source=dataset, fields=["image", "mask"], random_shuffle=True)
    side, mirror = fn.random.uniform(range=(size, 2 * size)), fn.random.coin_flip()
    left, top = fn.random.uniform(range=(0, 1)), fn.random.uniform(range=(0, 1))

    def augmented(decoded):  # One draw serves both. A mask is resized by the nearest pixel.
        resized = fn.resize(decoded, resize_shorter=side)
        return fn.flip(
            fn.crop(resized, crop=(size, size), crop_pos_x=left, crop_pos_y=top), horizontal=mirror
        )

    images = augmented(fn.decoders.image(images, device="mixed"))
    masks = augmented(fn.decoders.mask(masks, device="mixed", dtype=types.INT64))
    return {"images": fn.crop_mirror_normalize(images, mean=114.0, std=58.0), "masks": masks}


def main(images, masks, classes, epochs, batch_size, size, actors):
    model = nn.Sequential(
        nn.Conv2d(3, 32, 3, padding=1),
        nn.ReLU(),
        nn.Conv2d(32, 32, 3, padding=4, dilation=4),
        nn.ReLU(),
        nn.Conv2d(32, classes, 1),
    ).to("cuda" if torch.cuda.is_available() else "cpu")
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-3)

    pipeline = scenes(data.paired(image=images, mask=masks), size, batch_size=batch_size)
    with DistributedIterator(pipeline, actors=actors) as batches:
        for epoch in range(epochs):
            right = labelled = 0
            for batch in batches:
                scores, targets = model(batch["images"]), batch["masks"].squeeze(3)
                optimizer.zero_grad()
                nn.functional.cross_entropy(scores, targets, ignore_index=UNLABELLED).backward()
                optimizer.step()
                right += (scores.argmax(1) == targets).sum()
                labelled += (targets != UNLABELLED).sum()
            print(f"epoch {epoch}: {right / labelled:.1%} of pixels right")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images")
    parser.add_argument("masks", help="palette or grey PNGs of class ids")
    parser.add_argument("--classes", type=int, required=True)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--size", type=int, default=256, help="the side of a crop")
    parser.add_argument("--actors", type=int, default=1, help="0 loads in this process")
    main(**vars(parser.parse_args()))
