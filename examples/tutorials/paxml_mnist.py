"""Trains Paxml's own MNIST model from raydali. A second run in the same log folder resumes the first.

    PYTHONPATH=examples/tutorials DALI_EXTRA_PATH=ROOT \\
        python -m paxml.main --exp paxml_mnist.Mnist --job_log_dir LOGS --eval_on_test

ROOT is where write_mnist_lmdb.py wrote. paxml.mk has the versions that install together.
"""

import os

from paxml import experiment_registry
from paxml.tasks.vision.params import mnist
from praxis import pax_fiddle

from raydali import fn, pipeline_def, types
from raydali.integrations.praxis import PipelineInput


@pipeline_def
def digits(split):
    path = os.path.join(os.environ["DALI_EXTRA_PATH"], "db", "MNIST", split)
    encoded, labels = fn.readers.caffe2(path=path, random_shuffle=split == "training")
    pixels = fn.decoders.image(encoded, device="mixed", output_type=types.GRAY)
    return fn.crop_mirror_normalize(pixels, std=255, output_layout="HWC"), fn.reshape(labels, shape=[])


@experiment_registry.register
class Mnist(mnist.MnistExperiment):
    BATCH_SIZE = 100
    MOMENTUM = 0.9

    def task(self):
        task = super().task()
        task.train.enable_input_checkpointing = True
        task.train.save_interval_steps = task.train.eval_interval_steps = 500
        return task

    def datasets(self):
        return [
            pax_fiddle.Config(
                PipelineInput,
                name=split,
                pipeline=digits,
                pipeline_arguments={"split": split},
                output_map=["inputs", "labels"],
                batch_size=self.BATCH_SIZE,
                is_training=split == "training",
                reset_for_eval=split == "testing",
                eval_loop_num_batches=-1,  # All of them.
            )
            for split in ("training", "testing")
        ]
