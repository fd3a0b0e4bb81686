"""Fine-tunes an image classifier on one folder of class folders, under Hugging Face's Trainer.

python examples/datasets/fine_tuning.py photos --model microsoft/resnet-50
"""

import argparse

import transformers

from raydali import data, fn, pipeline_def, types
from raydali.integrations.torch import DistributedIterator
from raydali.integrations.transformers import Trainer

MEAN, STD = [123.675, 116.28, 103.53], [58.395, 57.12, 57.375]  # ImageNet's, which most models expect.


@pipeline_def
def photos(dataset, size, train):
    files, labels = fn.readers.dataset(source=dataset, fields=["image", "label"], random_shuffle=train)
    if train:
        images = fn.resize(fn.decoders.image_random_crop(files, device="mixed"), size=(size, size))
    else:
        images = fn.resize(fn.decoders.image(files, device="mixed"), resize_shorter=size * 8 // 7)
    mirror = fn.random.coin_flip() if train else 0
    return {  # The names of the model's own arguments.
        "pixel_values": fn.crop_mirror_normalize(
            images, crop=(size, size), mirror=mirror, mean=MEAN, std=STD
        ),
        "labels": fn.cast(labels, dtype=types.INT64).gpu(),
    }


def accuracy(outputs):
    return {"accuracy": (outputs.predictions.argmax(1) == outputs.label_ids).mean()}


def main(folder, model, output, epochs, batch_size, size, learning_rate, actors):
    dataset = data.folder(folder)
    train, val = dataset.split([0.9, 0.1], seed=0)
    classifier = transformers.AutoModelForImageClassification.from_pretrained(
        model, id2label=dict(enumerate(dataset.class_names)), ignore_mismatched_sizes=True
    )
    args = transformers.TrainingArguments(
        output,
        num_train_epochs=epochs,
        learning_rate=learning_rate,
        per_device_train_batch_size=batch_size,
        per_device_eval_batch_size=batch_size,
    )
    training = photos(train.balanced(), size, train=True, batch_size=batch_size)
    validation = photos(val, size, train=False, batch_size=batch_size)
    with (
        DistributedIterator(training, actors=actors) as train_batches,
        DistributedIterator(validation, actors=actors) as val_batches,
    ):
        trainer = Trainer(
            classifier, args, train_dataset=train_batches, eval_dataset=val_batches, compute_metrics=accuracy
        )
        trainer.train()
        print(f"accuracy {trainer.evaluate()['eval_accuracy']:.1%} of {len(val)} samples")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("folder", help="it has one folder a class")
    parser.add_argument("--model", default="microsoft/resnet-50", help="a name on the Hub, or a folder")
    parser.add_argument("--output", default="fine-tuned", help="the folder for checkpoints")
    parser.add_argument("--epochs", type=int, default=5)
    parser.add_argument("--batch-size", type=int, default=32)
    parser.add_argument("--size", type=int, default=224, help="the side of the model's input")
    parser.add_argument("--learning-rate", type=float, default=2e-4)
    parser.add_argument("--actors", type=int, default=1, help="0 loads in this process")
    main(**vars(parser.parse_args()))
