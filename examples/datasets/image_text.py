"""Trains two small encoders to match images with their captions, on a filtered mix of Parquet and tar.

python examples/datasets/image_text.py "tables/*.parquet" "shards/*.tar"

The tables have the columns image, caption and score. A sample of the shards has a .jpg, a .txt and a .json
with a score.
"""

import argparse

import pyarrow.compute as pc
import torch
import transformers
from torch import nn

from raydali import data, fn, pipeline_def
from raydali.integrations.torch import DistributedIterator


def open_mix(tables, shards, least_score):
    curated = data.parquet(tables).filter(pc.field("score") >= least_score)
    scraped = data.webdataset(shards).filter(pc.field("json.score") >= least_score)
    return data.mix([curated, scraped.rename(jpg="image", txt="caption")], weights=[0.7, 0.3])


@pipeline_def
def pairs(dataset, tokenizer, size):
    def tokenize(captions):
        found = tokenizer(captions, padding="max_length", truncation=True, max_length=32, return_tensors="np")
        return found["input_ids"]

    files, captions = fn.readers.dataset(source=dataset, fields=["image", "caption"], random_shuffle=True)
    images = fn.decoders.image_random_crop(files, device="mixed", random_area=(0.8, 1.0))
    return {
        "images": fn.crop_mirror_normalize(fn.resize(images, size=(size, size)), mean=114.0, std=58.0),
        "tokens": fn.python_function(captions, function=tokenize, batch_processing=True).gpu(),
        "captions": captions,
    }


def main(tables, shards, tokenizer, least_score, epochs, batch_size, size, actors):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tokenizer)
    see = nn.Sequential(nn.Conv2d(3, 64, 8, stride=8), nn.GELU(), nn.AdaptiveAvgPool2d(1), nn.Flatten())
    read = nn.EmbeddingBag(len(tokenizer), 64, padding_idx=tokenizer.pad_token_id)
    model = nn.ModuleList([see, read]).to("cuda" if torch.cuda.is_available() else "cpu")
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-2)

    pipeline = pairs(open_mix(tables, shards, least_score), tokenizer, size, batch_size=batch_size)
    with DistributedIterator(pipeline, last_batch="drop", actors=actors) as batches:
        for epoch in range(epochs):
            total = 0.0
            for batch in batches:
                scores = see(batch["images"]) @ read(batch["tokens"]).T
                loss = -(scores.log_softmax(0) + scores.log_softmax(1)).diagonal().mean() / 2
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
                total += loss.detach()
            print(f"epoch {epoch}: loss {total / len(batches):.3f}, last on {batch['captions'][-1]!r}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("tables")
    parser.add_argument("shards")
    parser.add_argument(
        "--tokenizer", default="google-bert/bert-base-uncased", help="on the Hub, or a folder"
    )
    parser.add_argument("--least-score", type=float, default=5.0)
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--size", type=int, default=128, help="the side to which images are resized")
    parser.add_argument("--actors", type=int, default=1, help="0 loads in this process")
    main(**vars(parser.parse_args()))
