"""`raydali preview` and `raydali bench`, on datasets and on users' pipelines."""

import json

import numpy as np
import pytest
from PIL import Image

from support.images import encode, write_files

PIPELINES = """
import numpy as np
from raydali import fn, pipeline_def, types

print("This must stay out of the report.")

@pipeline_def(batch_size=5)
def normalised(root, device="cpu", seed=None):
    files, labels = fn.readers.file(file_root=root, seed=seed)
    images = fn.resize(fn.decoders.image(files, device=device), size=64)
    return fn.crop_mirror_normalize(images, mean=[120, 110, 100], std=[50, 60, 70]), labels

@pipeline_def
def two_views():
    dark, mixture = np.full((8, 8, 3), 40, np.uint8), np.array([0.25, 0, 0.75], np.float32)
    return tuple(fn.external_source(lambda info, x=x: x, batch=False) for x in (dark, dark + 100, mixture))

@pipeline_def(batch_size=2)
def undecoded(root):
    return fn.readers.file(file_root=root)

@pipeline_def(batch_size=2)
def finite(cycle=False):
    return fn.external_source([np.zeros((2, 8, 8, 3), np.uint8)] * 3, cycle=cycle)

@pipeline_def(batch_size=2)
def named():
    caption = fn.external_source(lambda info: f"żółw\\n{info.idx_in_epoch}", batch=False)
    return {"index": np.zeros((8, 8, 3), np.uint8), "caption": caption}

def plain():
    return finite()

def broken():
    return 1 / 0

made = two_views(batch_size=3)
"""


@pytest.fixture
def pipelines(tmp_path):
    (tmp_path / "pipelines.py").write_text(PIPELINES)
    return tmp_path / "pipelines.py"


@pytest.fixture
def sheet(tmp_path):
    return tmp_path / "sheet.png"


def count_pixels(file, colour, tolerance=0):
    return int((np.abs(np.array(Image.open(file), int) - colour) <= tolerance).all(axis=2).sum())


def test_a_dataset_is_shown_with_its_class_names(command, image_folder, sheet):
    def shown(*options):
        samples = command("preview", image_folder, "-o", sheet, "-n", 6, "--json", *options).json["samples"]
        return samples, sheet.read_bytes()

    samples, picture = shown()
    assert len({sample["index"] for sample in samples}) == 6
    assert all(f"/{sample['label']}/" in sample["name"] for sample in samples)
    assert shown() == (samples, picture)
    assert shown("--seed", 1)[0] != samples
    stored_samples, stored_picture = shown("--no-augment")
    assert stored_samples == samples
    assert stored_picture != picture


def test_normalisation_is_undone(command, pipelines, sheet, tmp_path, device):
    colours = [(0, 0, 0), (255, 255, 255), *[(200, 90, 30)] * 5]
    write_files(tmp_path / "data/class", [encode(np.full((9, 9, 3), c, np.uint8), "PNG") for c in colours])
    arguments = ["-a", f"root={tmp_path / 'data'}", "-a", "seed=12", "-a", f"device={device}"]
    outcome = command("preview", f"{pipelines}:normalised", *arguments, "--cell", 64, "-o", sheet, "--json")
    assert [sample["index"] for sample in outcome.json["samples"]] == [*range(7)]
    assert count_pixels(sheet, (200, 90, 30), 1) == 5 * 64 * 64


@pytest.mark.parametrize("name", ["two_views", "made"])
def test_several_images_and_mixed_labels(command, pipelines, sheet, name):
    outcome = command("preview", f"{pipelines}:{name}", "-n", 4, "--cell", 32, "-o", sheet, "--json")
    assert [sample["label"] for sample in outcome.json["samples"]] == ["75% 2 + 25% 0"] * 4
    assert min(count_pixels(sheet, 40), count_pixels(sheet, 140)) >= 4 * 32 * 32


def test_a_dict_with_text_is_shown_under_its_captions(command, pipelines, sheet):
    outcome = command("preview", f"{pipelines}:named", "-n", 3, "-o", sheet, "--json")
    assert [sample["label"] for sample in outcome.json["samples"]] == ["żółw 0", "żółw 1", "żółw 2"]


def test_boxes_surround_their_objects(command, tmp_path, sheet):
    pixels = np.zeros((100, 200, 3), np.uint8)
    pixels[40:80, 20:70, 2] = 255
    write_files(tmp_path / "images", [encode(pixels, "PNG")])
    annotations = {
        "images": [{"id": 1, "file_name": "00000.jpg", "width": 200, "height": 100}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 5, "bbox": [20, 40, 50, 40]}],
        "categories": [{"id": 5, "name": "block"}],
    }
    (tmp_path / "instances.json").write_text(json.dumps(annotations))
    (tmp_path / "pixels.py").write_text(
        "from raydali import fn, pipeline_def\n@pipeline_def\ndef xywh(root):\n"
        "    paths = dict(file_root=root + '/images', annotations_file=root + '/instances.json')\n"
        "    files, *boxes = fn.readers.coco(**paths)\n"
        "    return fn.decoders.image(files), *boxes\n"
    )
    targets = [[tmp_path, "--seed", seed] for seed in range(4)]
    targets.append([f"{tmp_path}/pixels.py:xywh", "-a", f"root={tmp_path}", "--boxes", "xywh"])
    lefts = set()
    for target in targets:
        (sample,) = command("preview", *target, "--cell", 200, "-o", sheet, "--json").json["samples"]
        assert [box["label"] for box in sample["boxes"]] == ["block"]
        lefts.add(round(sample["boxes"][0]["ltrb"][0], 3))
        drawn = np.array(Image.open(sheet))
        rows, columns = np.nonzero((drawn == (0, 0, 255)).all(axis=2))
        assert len(rows) > 45 * 35
        frame = drawn[rows.min() - 1 : rows.max() + 2, [columns.min() - 1, columns.max() + 1]]
        assert (frame == (0xE6, 0x9F, 0)).all()
    assert lefts == {0.1, 0.65}


@pytest.mark.parametrize(
    ("target", "options", "message"),
    [
        ("{file}", [], "It has: normalised, two_views, undecoded, finite, named, made"),
        ("{file}:absent", [], "no pipeline called absent"),
        ("{file}.py:made", [], "There is no file"),
        ("{file}:normalised", [], "Add: --arg root=..."),
        ("{file}:made", ["-a", "x=1"], "already made"),
        ("{file}:undecoded", ["-a", "rooot=x"], "takes no rooot. It takes: root"),
        ("{file}:plain", ["-a", "num_threads=1"], "takes no num_threads"),
        ("{file}:undecoded", ["-a", "root=a", "-a", "root=b"], "both 'a' and 'b'"),
        ("{file}:normalised", ["-a", "root={data}", "-a", "seed=7", "--seed", "1"], "its own seed, 7"),
        ("{data}", ["--boxes", "xywh"], "applies to a pipeline"),
        ("{file}:made", ["--no-augment"], "applies to a dataset"),
        ("{file}:made", ["-o", "sheet"], "End it in .png"),
        ("{file}:made", ["-o", "sheet.psd"], "End it in .png"),
        ("{file}:broken", [], "ZeroDivisionError"),
        ("{file}:undecoded", ["-a", "root={data}"], "Is a decoder missing?"),
        ("{data}", ["-a", "x=1"], "this is a dataset's path"),
    ],
)
def test_wrong_targets_are_explained(command, pipelines, image_folder, sheet, target, options, message):
    arguments = [text.format(file=pipelines, data=image_folder) for text in (target, *options)]
    status, out, err = command("preview", "-o", sheet, *arguments)
    assert (status, out, sheet.exists()) == (1, "", False)
    assert message in err


def test_bench_measures_a_dataset(command, image_folder, device):
    arguments = ["bench", image_folder, "--seconds", 0.05, "--batch-size", 4, "--actors", 0]
    arguments += ["--device", "cuda:0" if device == "gpu" else "cpu"]
    report = command(*arguments, "--json").json
    assert report["samples"] == 4 * report["batches"] == report["images"][device] > 0
    assert report["samples_per_second"] == pytest.approx(report["samples"] / report["seconds"])
    assert (report["dataset_samples"], report["transport"]) == (24, "in_process")
    status, text, _ = command(*arguments)
    assert status == 0
    assert all(part in text for part in ("samples/s", "read more than once", "Bottleneck"))


def test_bench_measures_a_pipeline_without_a_reader(command, pipelines):
    report = command("bench", f"{pipelines}:two_views", "--seconds", 0.05, "--actors", 0, "--json").json
    assert (report["batch_size"], report["dataset_samples"]) == (256, None)
    assert report["samples"] >= 256


def test_a_source_that_runs_out(command, pipelines, sheet):
    assert len(command("preview", f"{pipelines}:plain", "-o", sheet, "--json").json["samples"]) == 6
    arguments = ["bench", f"{pipelines}:finite", "--seconds", 0.05, "--actors", 0]
    assert "Give it cycle=True" in command(*arguments).err
    assert command(*arguments, "-a", "cycle=raise", "--json").json["batches"] > 3
