"""torchvision's datasets and models."""

import json
import re
import runpy

import numpy as np
import pytest
import torch
from PIL import Image

from raydali import data
from raydali.integrations.torch import DataLoader, DistributedIterator
from raydali.integrations.torch.packing import pack, unpack
from support.programs import EXAMPLES

torchvision = pytest.importorskip("torchvision")
from torchvision import tv_tensors  # noqa: E402
from torchvision.transforms import v2  # noqa: E402


@pytest.fixture
def squares(tmp_path):
    """Four images with none to three squares, which are red in class 1 and green in class 2."""
    images, annotations = [], []
    for number in range(4):
        pixels = np.zeros((80, 120, 3), np.uint8)
        for at in range(number):
            left, top, label = 4 + 36 * at, 10 * number, 1 + at % 2
            pixels[top : top + 30, left : left + 30, label - 1] = 255
            box = {"bbox": [left, top, 30, 30], "category_id": label}
            annotations.append({"id": len(annotations), "image_id": number, **box})
        Image.fromarray(pixels).save(tmp_path / f"{number}.png")
        images.append({"id": number, "file_name": f"{number}.png", "height": 80, "width": 120})
    categories = [{"id": 1, "name": "red"}, {"id": 2, "name": "green"}]
    path = tmp_path / "instances.json"
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return path, tmp_path


def test_the_detection_example_trains_on_boxes_that_fit_their_images(squares, capsys):
    example = runpy.run_path(str(EXAMPLES / "datasets/detection.py"))
    pipeline = example["scenes"](data.coco(*squares, ltrb=True, ratio=True), 64, batch_size=4)
    with DistributedIterator(pipeline, ragged=["boxes", "labels"], actors=0) as batches:
        (batch,) = batches
    assert sorted(map(len, batch["boxes"])) == [0, 1, 2, 3]
    for image, boxes, labels in zip(*batch.values(), strict=True):
        for (left, top, right, bottom), label in zip(boxes.int().tolist(), labels, strict=True):
            assert image[label - 1, top + 2 : bottom - 1, left + 2 : right - 1].min() > 0.9

    torch.manual_seed(0)
    example["main"](*squares, epochs=4, batch_size=4, size=64, actors=0)
    losses = list(map(float, re.findall(r"loss (\S+) over 6 boxes", capsys.readouterr().out)))
    assert len(losses) == 4
    assert losses[-1] < losses[0]


def test_an_image_folder_loads_as_under_pytorch_and_augments_by_sample(image_folder):
    def folder(crop):
        return torchvision.datasets.ImageFolder(image_folder, v2.Compose([crop, v2.PILToTensor()]))

    plain, augmented = folder(v2.Resize((16, 16))), folder(v2.RandomResizedCrop(16))
    expected = list(torch.utils.data.DataLoader(plain, 5))
    torch.testing.assert_close(list(DataLoader(plain, 5)), expected, rtol=0, atol=0)
    few, many = (torch.cat([images for images, _ in DataLoader(augmented, size)]) for size in (2, 7))
    assert torch.equal(few, many)


def test_bounding_boxes_travel_with_their_format():
    boxes = tv_tensors.BoundingBoxes([[1, 2, 3, 4]], format="XYWH", canvas_size=(8, 9))
    arrived = unpack(pack(boxes, [], lambda size: np.empty(size, np.uint8)), [])
    assert (type(arrived), vars(arrived), arrived.tolist()) == (type(boxes), vars(boxes), boxes.tolist())
