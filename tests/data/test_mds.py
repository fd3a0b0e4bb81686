"""Mosaic's MDS."""

import gzip
import json
import pickle

import numpy as np
import pyarrow.compute as pc
import pytest
from PIL import Image

from raydali import data
from raydali.data.dataset import insides
from raydali.errors import ArgumentError, DatasetError, SampleError
from raydali.operators.readers.detect import detect
from support import formats
from support.datasets import Loop
from support.mds import CODECS, write_mds

COLUMNS = {
    "raw": "bytes",
    "text": "str",
    "label": "int",
    "small": "uint8",
    "half": "float16",
    "digits": "str_int",
    "ratio": "str_float",
    "any": "ndarray",
    "typed": "ndarray:float32",
    "fixed": "ndarray:int16:2,3",
    "pixels": "pil",
    "meta": "json",
}
LABELLED = {"image": "jpeg", "label": "int"}
PINNED = ("f24d99ce9ab15d57c764f2a06d328e5c", "29874d058e966a9a47d800643ce8647a")


def of_every_encoding(count):
    rng = np.random.default_rng(0)
    return [
        {
            "raw": rng.bytes(n % 5),
            "text": "né" * (n % 3),
            "label": n - 3,
            "small": n,
            "half": n / 4,
            "digits": -(10 ** (n % 18)),
            "ratio": n / 7,
            "any": rng.integers(0, 9, (1 + n * 20, 2)),
            "typed": rng.random(1 + n, np.float32),
            "fixed": rng.integers(-9, 9, (2, 3), np.int16),
            "pixels": Image.fromarray(rng.integers(0, 256, (2 + n, 5, 3), np.uint8)),
            "meta": {"score": n / 2, "tag": f"t{n}"},
        }
        for n in range(count)
    ]


def labelled(count, seed=0):
    return [{"image": image, "label": label} for image, label in formats.samples(count, seed=seed)]


def assert_holds(dataset, samples):
    for found, sample in zip(dataset, samples, strict=True):
        assert json.loads(found["meta"]) == sample["meta"] and found["meta.tag"] == sample["meta"]["tag"]
        for name in COLUMNS.keys() - {"meta"}:
            np.testing.assert_equal(
                found[name], np.asarray(sample[name]) if name == "pixels" else sample[name]
            )


def edit_index(folder, edit):
    index = json.loads((folder / "index.json").read_text())
    edit(index["shards"])
    (folder / "index.json").write_text(json.dumps(index))


@pytest.mark.parametrize("compression", [None, "zstd:7", *CODECS])
def test_every_encoding_is_read_under_every_compression(compression, tmp_path):
    samples = of_every_encoding(23)
    dataset = data.mds(write_mds(tmp_path, COLUMNS, samples, compression=compression))
    assert_holds(dataset, samples)
    assert_holds(pickle.loads(pickle.dumps(dataset)).filter(pc.field("meta.score") >= 10), samples[20:])
    assert dataset.column("half").dtype == np.float16


def test_what_mosaics_writer_makes_is_read_and_is_what_ours_makes(tmp_path):
    streaming = pytest.importorskip("streaming")
    samples = of_every_encoding(23)
    for compression in (None, *CODECS):
        out, limit = tmp_path / str(compression), 8000 if compression else None
        with streaming.MDSWriter(
            out=str(out), columns=COLUMNS, compression=compression, size_limit=limit
        ) as w:
            for sample in samples:
                w.write(sample)
        assert_holds(data.mds(out), samples)
    for file in write_mds(tmp_path / "ours", COLUMNS, samples, per_shard=23).iterdir():
        assert file.read_bytes() == (tmp_path / "None" / file.name).read_bytes()


def test_a_pipeline_reads_it_shuffled_and_the_command_detects_it(tmp_path):
    samples = labelled(30)
    dataset = data.mds(write_mds(tmp_path, LABELLED, samples, compression="zstd"))
    with Loop(dataset, ["image", "label"], 10, {"random_shuffle": True}) as batches:
        found = [pair for batch in batches for pair in zip(batch["image"], batch["label"], strict=True)]
    expected = [(sample["image"], sample["label"]) for sample in samples]
    assert found != expected and sorted(found) == sorted(expected)
    for path in (tmp_path, tmp_path / "index.json"):
        assert (detected := detect(path)).format == "MDS" and detected.label is not None


def test_a_merged_index_is_read_once_and_a_glob_reads_several(tmp_path):
    samples, merged = labelled(12), []
    for group in range(2):
        folder = write_mds(tmp_path / f"group={group}", LABELLED, samples[6 * group :][:6], per_shard=4)
        for shard in json.loads((folder / "index.json").read_text())["shards"]:
            shard["raw_data"]["basename"] = f"{folder.name}/{shard['raw_data']['basename']}"
            merged.append(shard)
    assert list(data.mds(tmp_path / "group=*")) == samples
    (tmp_path / "index.json").write_text(json.dumps({"shards": merged, "version": 2}))
    assert list(data.mds(tmp_path)) == samples


def test_shards_that_mosaic_has_unpacked_in_place_are_found(tmp_path):
    samples = labelled(20)
    folder = write_mds(tmp_path, LABELLED, samples, compression="gz")
    (folder / "shard.00001.mds").write_bytes(gzip.decompress((folder / "shard.00001.mds.gz").read_bytes()))
    (folder / "shard.00001.mds.gz").unlink()
    assert list(data.mds(folder)) == samples


def test_images_of_several_modes_become_rgb_and_masks_keep_their_values(tmp_path):
    colour = Image.fromarray(np.random.default_rng(0).integers(0, 256, (4, 9, 3), np.uint8))
    photos = [colour.convert(mode) for mode in ("RGB", "L", "CMYK", "RGBA", "1")]
    mask = Image.fromarray(np.arange(6, dtype=np.uint16).reshape(2, 3) * 999)
    samples = [{"photo": photo, "mask": mask} for photo in photos]
    dataset = data.mds(write_mds(tmp_path, {"photo": "pil", "mask": "pil"}, samples))
    for found, photo in zip(dataset, photos, strict=True):
        np.testing.assert_array_equal(found["photo"], photo.convert("RGB"))
        np.testing.assert_array_equal(found["mask"][..., 0], mask)


def test_a_pickle_is_refused_and_the_columns_beside_it_are_read(tmp_path):
    dataset = data.mds(write_mds(tmp_path, {"object": "pkl", "n": "int"}, [{"object": b"\x80", "n": 7}]))
    assert dataset[0] == {"n": 7}
    with pytest.raises(DatasetError, match="pickled"):
        dataset.column("object")
    with pytest.raises(ArgumentError, match="no JSON column"):
        data.mds(tmp_path, json_types={"n.key": int})


def test_an_array_unlike_the_others_is_a_bad_sample(tmp_path):
    arrays = [np.ones(2), np.ones((1, 2)), np.ones(3), b"\x42\x04\x09"]
    dataset = data.mds(write_mds(tmp_path, {"x": "ndarray"}, [{"x": x} for x in arrays]))
    assert dataset[2]["x"].shape == (3,)
    for index, reason in ((1, "2-D float64, and the others are 1-D"), (3, "no float64 array of shape")):
        with pytest.raises(SampleError, match=reason):
            dataset[index]


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda shards: shards[0].update(samples=9), "counts 10 samples, and its index says 9"),
        (lambda shards: shards[0].update(samples=1 << 40), "impossible"),
        (lambda shards: shards[0].update(format="csv"), "MDSWriter"),
        (lambda shards: shards[0].pop("samples"), "not an index of MDS shards"),
        (lambda shards: shards[0]["raw_data"].update(basename="../shard"), "outside its folder"),
        (lambda shards: shards[1]["raw_data"].update(bytes=999), "its index says 999"),
        (lambda shards: shards[1].update(column_names=["a", "b"]), "other columns"),
        (list.clear, "no samples"),
    ],
)
def test_an_index_that_does_not_fit_its_shards_is_explained(edit, message, tmp_path):
    edit_index(write_mds(tmp_path, LABELLED, labelled(12)), edit)
    with pytest.raises(DatasetError, match=message):
        list(data.mds(tmp_path))


@pytest.mark.parametrize("compression", CODECS)
def test_a_truncated_compressed_shard_is_named(compression, tmp_path):
    shard = next(write_mds(tmp_path, LABELLED, labelled(4), compression=compression).glob("shard.*"))
    shard.write_bytes(shard.read_bytes()[:-20])
    with pytest.raises(DatasetError, match=shard.name):
        data.mds(tmp_path)[0]


def test_any_damage_gives_values_or_one_of_our_errors(tmp_path):
    shard = write_mds(tmp_path, COLUMNS, of_every_encoding(2)) / "shard.00000.mds"
    sound, rng, refusals = np.fromfile(shard, np.uint8), np.random.default_rng(0), 0
    for _ in range(100):
        damaged = sound.copy()
        damaged[rng.integers(len(sound), size=8)] = rng.integers(256, size=8)
        damaged.tofile(shard)
        try:
            list(data.mds(tmp_path))
        except (DatasetError, SampleError):
            refusals += 1
    assert 0 < refusals < 100


def test_a_state_follows_the_data_and_not_its_place(tmp_path):
    def digests(name, samples):
        found = insides(data.mds(write_mds(tmp_path / name, LABELLED, samples)))[0]
        return found.fingerprint(), found.contents(["image", "label"])

    samples = [{"image": bytes(n), "label": n} for n in range(12)]
    assert digests("a", samples) == digests("b", samples) == PINNED
    assert digests("c", [{**sample, "label": 0} for sample in samples])[1] != PINNED[1]
