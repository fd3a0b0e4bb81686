"""The programs in examples/datasets, on data whose answer is known. test_torchvision.py has the detector."""

import json
import re
import runpy
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from PIL import Image

from support import containers
from support.images import encode
from support.programs import EXAMPLES

transformers = pytest.importorskip("transformers")
import torch  # noqa: E402

COLOURS = {"red": (220, 30, 30), "green": (30, 220, 30), "blue": (30, 30, 220), "white": (240, 240, 240)}


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *arguments, **options):
        flags = [f"--{option.replace('_', '-')}={value}" for option, value in options.items()]
        monkeypatch.setattr(sys, "argv", [name, *map(str, arguments), "--actors=0", *flags])
        torch.manual_seed(0)
        runpy.run_path(str(EXAMPLES / "datasets" / name), run_name="__main__")
        return capsys.readouterr().out

    return run


def plain(colour, height=24, width=24):
    return encode(np.full((height, width, 3), COLOURS[colour], np.uint8))


def losses_in(output):
    return [*map(float, re.findall(r"loss ([\d.]+)", output))]


def test_fine_tuning_learns_a_rare_class_too(run, tmp_path):
    for colour, count in ("red", 100), ("green", 30), ("blue", 10):
        for number in range(count):
            containers.write(tmp_path / "photos" / colour / f"{number}.jpg", plain(colour))
    config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], num_labels=1000)
    torch.manual_seed(0)
    transformers.ResNetForImageClassification(config).save_pretrained(tmp_path / "model")
    options = {"model": tmp_path / "model", "output": tmp_path / "run", "size": 16, "learning_rate": 0.02}
    output = run("fine_tuning.py", tmp_path / "photos", epochs=4, batch_size=16, **options)
    assert re.search(r"accuracy 100.0% of [12]?\d samples", output)
    (checkpoint,) = (tmp_path / "run").glob("checkpoint-*")
    tuned = transformers.AutoModelForImageClassification.from_pretrained(checkpoint)
    blue = (torch.tensor(COLOURS["blue"]) - 116.0)[None, :, None, None].expand(1, 3, 16, 16) / 58
    assert tuned.config.id2label[int(tuned(blue).logits.argmax())] == "blue"


def test_segmentation_learns_masks_that_fit_their_images(run, tmp_path):
    rng, palette = np.random.default_rng(0), np.array([*COLOURS.values()], np.uint8)
    for folder in "images", "masks":
        (tmp_path / folder).mkdir()
    for number in range(16):
        ids = rng.integers(0, 4, (3, 4), np.uint8).repeat(16, 0).repeat(16, 1)
        Image.fromarray(palette[ids]).save(tmp_path / "images" / f"{number}.jpg", quality=95)
        ids[:2] = 255
        mask = Image.fromarray(ids)
        mask.putpalette(rng.bytes(768))
        mask.save(tmp_path / "masks" / f"{number}_mask.png")
    folders = tmp_path / "images", tmp_path / "masks"
    output = run("segmentation.py", *folders, classes=4, epochs=12, batch_size=4, size=32)
    assert float(re.findall(r"([\d.]+)% of pixels", output)[-1]) > 95


def test_images_and_captions_are_matched_without_those_of_a_low_score(run, tmp_path):
    good = [{"image": plain(colour), "caption": f"a {colour} wall", "score": 6.0} for colour in COLOURS]
    rows = [*good * 4, *[{"image": b"no image", "caption": "spam", "score": 4.0}] * 5]
    pq.write_table(pa.Table.from_pylist(rows), tmp_path / "table.parquet")
    members = []
    for n, row in enumerate(rows):
        members += [(f"{n}.jpg", row["image"]), (f"{n}.txt", row["caption"].encode())]
        members += [(f"{n}.json", json.dumps({"score": row["score"]}).encode())]
    containers.write(tmp_path / "shard.tar", containers.tar_bytes(members))
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "a", "wall", *COLOURS]
    transformers.BertTokenizer({word: n for n, word in enumerate(words)}).save_pretrained(tmp_path / "words")
    paths = tmp_path / "*.parquet", tmp_path / "*.tar"
    output = run("image_text.py", *paths, tokenizer=tmp_path / "words", epochs=8, batch_size=8, size=16)
    assert losses_in(output)[-1] < 1 < losses_in(output)[0]  # Chance is 2.1, and captions that repeat 0.8.
    assert re.search(r"last on 'a \w+ wall'", output)


def test_each_batch_has_the_shape_of_its_bucket(run, tmp_path):
    sizes, lines = [(60, 30)] * 4 + [(40, 41)] * 8 + [(30, 40)] * 3 + [(31, 40)], ["path,width,height"]
    for number, (height, width) in enumerate(np.random.default_rng(0).permutation(sizes)):
        containers.write(tmp_path / f"{number}.jpg", plain("red", height, width))
        lines.append(f"{number}.jpg,{width},{height}")
    (tmp_path / "photos.csv").write_text("\n".join(lines))
    output = run("aspect_buckets.py", tmp_path / "photos.csv", epochs=3, batch_size=4, side=16)
    assert output.count("{'14x18': 1, '16x16': 2, '22x12': 1}") == 3
    assert losses_in(output)[-1] < losses_in(output)[0]
