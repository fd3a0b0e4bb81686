"""Trains with Lightning, and resumes in mid-epoch at the very sample where it stopped.

    python examples/tutorials/lightning_resume.py CLASS_FOLDERS CHECKPOINT_FOLDER

Interrupt it and run it again. Lightning saves and loads the iterator's state with its own.
"""

import argparse
import os
from pathlib import Path

import lightning
import torch
from lightning.pytorch.callbacks import ModelCheckpoint

from raydali import fn, pipeline_def, types
from raydali.integrations.torch import DistributedIterator


@pipeline_def
def photos(root):
    files, labels = fn.readers.file(file_root=root, random_shuffle=True)
    images = fn.resize(fn.decoders.image_random_crop(files, device="mixed"), size=32)
    images = fn.crop_mirror_normalize(images, mirror=fn.random.coin_flip(), mean=127.5, std=64)
    return images, fn.cast(fn.reshape(labels, shape=[]), dtype=types.INT64)


class Classifier(lightning.LightningModule):
    def __init__(self, root, batch_size, actors):
        super().__init__()
        self.root, self.batch_size, self.actors = root, batch_size, actors
        classes = sum(entry.is_dir() for entry in os.scandir(root))
        features = [torch.nn.Conv2d(3, 16, 4, stride=4), torch.nn.ReLU(), torch.nn.Flatten()]
        self.network = torch.nn.Sequential(*features, torch.nn.Linear(16 * 8 * 8, classes))

    def train_dataloader(self):
        # Lightning calls this once it has set up the ranks and their GPUs, which the iterator then finds.
        pipeline = photos(self.root, batch_size=self.batch_size)
        return DistributedIterator(pipeline, ["images", "labels"], actors=self.actors)

    def training_step(self, batch):
        return torch.nn.functional.cross_entropy(self.network(batch["images"]), batch["labels"])

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01, momentum=0.9)


def main(root, checkpoints, steps=200, every=10, batch_size=16, actors=1, callbacks=()):
    """Trains up to step `steps`, from the last checkpoint if there is one, and returns the model."""
    lightning.seed_everything(0, verbose=False)
    saving = ModelCheckpoint(checkpoints, "latest", every_n_train_steps=every, enable_version_counter=False)
    trainer = lightning.Trainer(max_steps=steps, callbacks=[saving, *callbacks], logger=False)
    model, latest = Classifier(root, batch_size, actors), Path(checkpoints, "latest.ckpt")
    trainer.fit(model, ckpt_path=latest if latest.exists() else None)
    return model


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("root", help="a folder of class folders")
    parser.add_argument("checkpoints", help="where the checkpoint is kept")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--actors", type=int, default=1, help="0 loads in this process, without Ray")
    main(**vars(parser.parse_args()))
