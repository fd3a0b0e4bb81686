"""A pipeline with an output of each kind: one array, an array a sample, and text."""

import numpy as np

from raydali import fn, pipeline_def


def item(number):
    return number, np.full((number % 4, 4), number, np.float32), f"№ {number}" + "!" * (number % 3)


@pipeline_def(num_threads=1)
def captioned(count, device="cpu", **reader):
    items = [item(number) for number in range(count)]
    number, boxes, caption = fn.readers.dataset(source=items, fields=[0, 1, 2], **reader)
    return {"number": number, "boxes": fn.copy(boxes, device=device), "caption": fn.decoders.text(caption)}


def assert_lists(batch):
    """The boxes and the captions must be lists, and those of the batch's numbers."""
    _, boxes, captions = zip(*map(item, batch["number"].tolist()), strict=True)
    assert batch["caption"] == list(captions)
    assert type(batch["boxes"]) is list
    assert [(tuple(it.shape), it.tolist()) for it in batch["boxes"]] == [(b.shape, b.tolist()) for b in boxes]
