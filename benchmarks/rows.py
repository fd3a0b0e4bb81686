"""The rows of gpu.py's table: the data, the pipeline and the conditions of each."""

from typing import NamedTuple

import workloads

# DALI's settings are its threads and its hw_decoder_load.
DALI_SETTINGS = ((14, 0.9), (6, 0.65), (16, 0.65), (8, 1.0), (16, 0.8), (8, 0.9), (14, 0.0))
_ON_THE_HOST = ((16, 0.65),)  # Where DALI's threads do the decoding.


class Row(NamedTuple):
    """A comparison.

    Attributes:
        data: A method of `workloads.Data`.
        cores: How many each loader is kept to. By default all.
        options: For raydali's iterator.
        model: One of torchvision's, to train on the batches.
        dali: The settings that are best for DALI here, or none to leave it out.
        patience: Lengthens the runs of slow rows, so that each holds many batches.
        interrupts: Whether to time an epoch's first batch, and the loss of an actor.
    """

    data: str
    recipe: object = workloads.training
    outputs: tuple = ("images", "labels")
    batch_size: int = 256
    cores: int | None = None
    decoder: str = "auto"
    options: dict | None = None
    model: str | None = None
    dali: tuple = DALI_SETTINGS[:2]
    patience: float = 1
    interrupts: bool = False
    on_slow_disk: bool = False

    def dali_settings(self, count=None):
        """The row's own, or else the first `count` of those and the others."""
        if count is None or not self.dali:
            return self.dali
        return tuple(dict.fromkeys(self.dali + DALI_SETTINGS))[:count]

    def pipeline(self, library, data, decoding, **settings):
        @library.pipeline_def(**{"batch_size": self.batch_size, **settings})
        def define():
            outputs = self.recipe(library, *getattr(data, self.data)(library), device="mixed", **decoding)
            return tuple(output.gpu() for output in outputs[: len(self.outputs)])

        return define()


_MASKED = {"recipe": workloads.segmentation, "outputs": ("images", "masks")}
USUAL_ROWS = {
    "folder": Row("folder"),
    "2-cores": Row("folder", cores=2, dali=((2, 1.0),)),
    "batch-16": Row("folder", batch_size=16, dali=((6, 0.9),)),
    "combined": Row("combined", dali=()),
    "callback": Row("folder", workloads.training_with_callback, dali=()),
    "web": Row("web"),
    "png": Row("png", dali=_ON_THE_HOST, patience=2),
    "webp": Row("webp", dali=_ON_THE_HOST, patience=2),
    "segmentation": Row("masked", batch_size=16, **_MASKED),
    "resnet18-web": Row("web", model="resnet18", cores=8, dali=((7, 0.9),), patience=1.5),
    "slow-disk": Row("folder", dali=(), on_slow_disk=True),
}
ROWS = USUAL_ROWS | {
    "web-4-cores": Row("web", cores=4, dali=((4, 0.9),)),
    "progressive": Row("progressive", dali=_ON_THE_HOST),
    "street": Row("streets", batch_size=8, dali=_ON_THE_HOST, patience=2, **_MASKED),
    "lmdb": Row("lmdb"),
    "tar": Row("tar", outputs=("images",), dali=()),
    "tfrecord": Row("tfrecord", dali=()),
    "validation": Row("folder", workloads.validation),
    "scale-jitter": Row("folder", workloads.scale_jitter),
    "256px": Row("small"),
    "12mp": Row("large", patience=2),
    "digits": Row("digits", workloads.digits, batch_size=64),
    "object-store": Row("folder", options={"transport": "object_store"}),
    "nvjpeg": Row("folder", decoder="nvjpeg", options={"actors": 0}),
    "two-actors": Row("folder", options={"actors": 2}, dali=()),
    "capped": Row("folder", options={"gpu_memory_limit": 10**9}, dali=()),
    "interrupted": Row("folder", dali=(), interrupts=True),
    "resnet18": Row("folder", model="resnet18", patience=1.5),
    "resnet50": Row("folder", model="resnet50", patience=2),
}
