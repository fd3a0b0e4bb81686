"""Trains a small denoiser on wide, square and tall batches, so that little of any image is cropped away.

python examples/datasets/aspect_buckets.py photos.csv

The CSV file has the columns path, width and height.
"""

import argparse
from collections import Counter

import numpy as np
import torch
from torch import nn

from raydali import data, fn, pipeline_def, types
from raydali.integrations.torch import DistributedIterator

SHAPES = np.array([(11, 6), (9, 7), (8, 8), (7, 9), (6, 11)])  # Heights and widths of about equal area.


def with_buckets(dataset):
    """Each sample's bucket is the number of the shape that is nearest to its own."""
    ratios = np.log(dataset.column("height") / dataset.column("width"))
    return dataset.with_fields(bucket=abs(ratios[:, None] - np.log(SHAPES[:, 0] / SHAPES[:, 1])).argmin(1))


@pipeline_def
def photos(dataset, side, run):
    files = fn.readers.dataset(
        source=dataset, fields="image", random_shuffle=True, bucket_by="bucket", bucket_size=run
    )
    shapes = types.Constant((SHAPES * side // 8).astype(np.float32))
    size = shapes[fn.cast(fn.bucket_value(), dtype=types.INT32)]
    images = fn.resize(fn.decoders.image(files, device="mixed"), size=size, mode="not_smaller")
    return {"images": fn.crop_mirror_normalize(images, crop=size, mean=127.5, std=127.5)}


def main(listing, epochs, batch_size, side, actors):
    model = nn.Sequential(nn.Conv2d(3, 32, 5, padding=2), nn.ReLU(), nn.Conv2d(32, 3, 5, padding=2))
    optimizer = torch.optim.AdamW(model.to("cuda" if torch.cuda.is_available() else "cpu").parameters())

    pipeline = photos(with_buckets(data.files(listing)), side, run=batch_size, batch_size=batch_size)
    with DistributedIterator(pipeline, actors=actors) as batches:
        for epoch in range(epochs):
            total, shapes = 0.0, Counter()
            for batch in batches:
                images = batch["images"]
                loss = nn.functional.mse_loss(model(images + 0.2 * torch.randn_like(images)), images)
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                total += loss.detach()
                shapes["{}x{}".format(*images.shape[2:])] += 1
            print(f"epoch {epoch}: loss {total / len(batches):.4f} on {dict(sorted(shapes.items()))}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("listing")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=16)
    parser.add_argument("--side", type=int, default=512, help="that of a square batch")
    parser.add_argument("--actors", type=int, default=1, help="0 loads in this process")
    main(**vars(parser.parse_args()))
