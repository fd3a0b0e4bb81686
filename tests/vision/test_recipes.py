"""The recipes in examples/recipes."""

import hashlib
import json
import runpy
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import raydali
from raydali.cuda.device import gpu_count
from support.clusters import shared_ray  # noqa: F401
from support.images import encode, picture, write_files

pytestmark = [pytest.mark.gpu] if gpu_count() else []  # The recipes use a GPU wherever there is one.

FOLDER = Path(__file__).parents[2] / "examples" / "recipes"
SMALL = {"size": 32}
RECIPES = {
    "resnet50": SMALL,
    "efficientnet": SMALL,
    "simclr": SMALL,
    "dino": {**SMALL, "local_size": 16},
    "ssd": {},
}


def load(name):
    return runpy.run_path(str(FOLDER / f"{name}.py"))


@pytest.fixture(scope="module")
def detection_set(tmp_path_factory):
    """Dark images, each with one white box."""
    folder, rng = tmp_path_factory.mktemp("detection"), np.random.default_rng(0)
    files, images, boxes = [], [], []
    for number in range(24):
        height, width = rng.integers(100, 140, 2).tolist()
        x, y, box_width, box_height = rng.integers([0, 0, 30, 30], [40, 40, 60, 60]).tolist()
        pixels = picture(height, width, number) // 16
        pixels[y : y + box_height, x : x + box_width] = 255
        files.append(encode(pixels, quality=95))
        images.append({"id": number, "file_name": f"{number:05}.jpg", "width": width, "height": height})
        boxes.append(
            {"id": number, "image_id": number, "category_id": 1, "bbox": [x, y, box_width, box_height]}
        )
    write_files(folder, files)
    annotations = {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "box"}]}
    (folder / "instances.json").write_text(json.dumps(annotations))
    return str(folder), str(folder / "instances.json")


def on_host(array):
    return array if isinstance(array, np.ndarray) else array.get()


def digests(batches):
    """One for each sample, over all its outputs."""
    found = []
    for batch in batches:
        for sample in zip(*map(on_host, batch.values()), strict=True):
            found.append(hashlib.sha256(b"".join(part.tobytes() for part in sample)).hexdigest())
    return found


@pytest.mark.usefixtures("shared_ray")
@pytest.mark.parametrize("name", RECIPES)
def test_a_recipe_gives_the_same_bytes_from_an_actor_and_after_a_resume(name, image_folder, detection_set):
    recipe, paths = load(name), detection_set if name == "ssd" else [str(image_folder)]

    def iterator(batch_size, actors):
        pipeline = recipe["train"](*paths, batch_size=batch_size, **RECIPES[name])
        return raydali.DistributedIterator(pipeline, recipe["OUTPUTS"], seed=3, actors=actors)

    with iterator(8, actors=0) as batches:
        first = digests(batches)
        steps = iter(batches)
        second = digests([next(steps)])
        state = batches.state_dict()
        second += digests(steps)
    with iterator(4, actors=1) as batches:
        batches.load_state_dict(state)
        assert digests(batches) == second[8:]
        batches.set_epoch(0)
        assert digests(batches) == first
    assert len({*first, *second}) == 48


def test_ssd_boxes_follow_the_image(detection_set):
    recipe = load("ssd")
    outputs = recipe["train"](*detection_set, batch_size=24, seed=1).run()
    images, boxes, labels = (output.as_cpu().as_array() for output in outputs)
    assert (images.shape, boxes.shape, labels.shape) == ((24, 3, 300, 300), (24, 8732, 4), (24, 8732))
    for image, encoded, classes in zip(images, boxes, labels, strict=True):
        ((x, y, width, height),) = np.unique(encoded[classes > 0], axis=0) * 300
        green = image[1].astype(np.float32)
        rows, columns = np.nonzero(green > 0.2)
        white = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
        np.testing.assert_allclose(
            [x - width / 2, y - height / 2, x + width / 2, y + height / 2], white, atol=8
        )


def test_the_validation_recipe_matches_pillow(image_folder):
    recipe = load("resnet50")
    images, _ = recipe["validate"](str(image_folder), 28, 32, batch_size=24).run()
    for image, path in zip(images.as_cpu().as_array(), sorted(image_folder.glob("*/*")), strict=True):
        with Image.open(path) as file:
            resized = file.resize(
                [int(32 * side / min(file.size) + 0.5) for side in file.size], Image.BILINEAR
            )
        left, top = ((side - 28) // 2 for side in resized.size)
        pixels = image.transpose(1, 2, 0) * np.array(recipe["STD"]) + recipe["MEAN"]
        np.testing.assert_allclose(pixels, np.array(resized)[top : top + 28, left : left + 28], atol=1.2)


def test_the_preview_has_a_row_for_each_view(image_folder, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.setattr(
        "sys.argv", ["preview.py", "simclr", str(image_folder), "--samples=3", f"--out={tmp_path}/a.png"]
    )
    runpy.run_path(str(FOLDER / "preview.py"), run_name="__main__")
    with Image.open(tmp_path / "a.png") as sheet:
        assert sheet.size == (3 * 224, 2 * 224)
        assert np.std(sheet) > 10
