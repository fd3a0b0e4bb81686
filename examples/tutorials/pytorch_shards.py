"""Feeds several GPUs from one process with DALI's PyTorch iterator: a pipeline and a shard for each.

python examples/tutorials/pytorch_shards.py CLASS_FOLDERS --gpus 4
"""

import argparse

from raydali import Pipeline, fn, pipeline_def
from raydali.plugin.pytorch import DALIGenericIterator, LastBatchPolicy


@pipeline_def
def shard(root, shards):
    files, labels = fn.readers.file(
        name="photos",
        file_root=root,
        random_shuffle=True,
        shard_id=Pipeline.current().device_id,
        num_shards=shards,
    )
    images = fn.random_resized_crop(fn.decoders.image(files, device="mixed"), size=160)
    return fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip(), mean=127.5, std=127.5), labels


def main(root, gpus=2, batch_size=8):
    """Runs one epoch, and returns how many images each GPU got."""
    pipelines = [shard(root, gpus, batch_size=batch_size, device_id=gpu) for gpu in range(gpus)]
    steps = DALIGenericIterator(
        pipelines, ["images", "labels"], reader_name="photos", last_batch_policy=LastBatchPolicy.PARTIAL
    )
    counts = [0] * gpus
    for step in steps:
        for gpu, batch in enumerate(step):
            counts[gpu] += len(batch["images"])
    return counts


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("root", help="a folder of class folders")
    parser.add_argument("--gpus", type=int, default=2)
    parser.add_argument("--batch-size", type=int, default=8)
    print("Images for each GPU:", main(**vars(parser.parse_args())))
