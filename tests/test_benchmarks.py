"""The benchmarks run on a GPU, but the data that they write can be checked anywhere."""

import importlib
import io
import shutil
import subprocess
from collections import Counter

import numpy as np
import pytest
from PIL import Image

import raydali
from support.programs import ROOT, run_python


@pytest.fixture
def benchmark(monkeypatch):
    """Imports one of their modules."""
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    monkeypatch.setattr(importlib.import_module("workloads"), "SAMPLES", 48)
    return importlib.import_module


def files_of(read):
    """The bytes of an epoch's samples."""
    pipeline = raydali.pipeline_def(lambda: read(raydali)[0])(batch_size=1)
    with raydali.DistributedIterator(pipeline, ["file"], actors=0) as batches:
        return [batch["file"].tobytes() for batch in batches]


@pytest.mark.parametrize("kind", ["folder", "lmdb", "tar", "tfrecord"])
def test_each_dataset_holds_the_photographs(benchmark, image_folder, tmp_path, kind):
    pytest.importorskip("lmdb")
    pytest.importorskip("crc32c")
    for _ in range(2):  # The second finds what the first made.
        data = benchmark("workloads").Data(image_folder, tmp_path)
        assert sorted(files_of(getattr(data, kind))) == sorted(2 * [it.read_bytes() for it in data.photos])


def test_the_combined_row_mixes_the_photographs(benchmark, image_folder, tmp_path):
    data = benchmark("workloads").Data(image_folder, tmp_path, stored=48)
    assert len(files := files_of(data.combined)) == 48
    assert {*files} <= {it.read_bytes() for it in data.photos}


def test_the_web_mix_has_its_stated_shares(benchmark, image_folder, tmp_path):
    data = benchmark("workloads").Data(image_folder, tmp_path)
    data.photos = data.photos[:20]
    images = [Image.open(io.BytesIO(file)) for file in set(files_of(data.web))]
    kinds = Counter("progressive" if "progressive" in image.info else image.format for image in images)
    assert kinds == {"JPEG": 15, "progressive": 3, "PNG": 1, "WEBP": 1}


@pytest.mark.parametrize("name", ["callback", "segmentation", "street", "webp", "tar", "digits"])
def test_a_row_gives_the_outputs_that_it_names(benchmark, image_folder, tmp_path, name):
    pytest.importorskip("lmdb")
    row, data = benchmark("rows").ROWS[name], benchmark("workloads").Data(image_folder, tmp_path)
    data.photos = data.photos[:2]
    pipeline = row.pipeline(raydali, data, {}, batch_size=2)
    with raydali.DistributedIterator(pipeline, row.outputs, device="cpu", actors=0) as batches:
        batch = next(iter(batches))
    assert len(batch["images"]) == 2
    if "masks" in batch:
        assert batch["masks"].shape == (2, 1, 512, 512)
        assert set(np.unique(batch["masks"])) <= set(range(8))


def test_a_row_tries_its_own_settings_of_dali_first(benchmark):
    rows = benchmark("rows").ROWS
    assert rows["png"].dali_settings() == ((16, 0.65),)
    assert rows["png"].dali_settings(4) == ((16, 0.65), (14, 0.9), (6, 0.65), (8, 1.0))
    assert rows["png"].dali_settings(0) == rows["callback"].dali_settings(3) == ()


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_files_are_written_and_read_on_the_slow_disk(benchmark, tmp_path):
    code = "print('pixels', file=open('a.jpg', 'w'), flush=True); print(open('a.jpg').read())"
    code += "; print('slow_disk.so' in open('/proc/self/maps').read())"
    done = benchmark("slow_disk").run_python(["-c", code], cwd=tmp_path, stdout=subprocess.PIPE, text=True)
    assert done.stdout.split() == ["pixels", "True"]


@pytest.mark.slow
def test_each_row_of_the_streaming_benchmark_runs(image_folder):
    ours = ["--loaders", "raydali", "raydali, Parquet"]
    table = run_python(ROOT / "benchmarks/streaming.py", image_folder, "--small", *ours)
    rows = {
        "x its bytes": 2,
        "MB of memory": 2,
        ": 512 images on": 2,
        "classes a batch": 1,
        "the same samples": 2,
    }
    assert {words: table.count(words) for words in rows} == rows
