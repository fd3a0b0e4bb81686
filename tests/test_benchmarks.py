"""The benchmarks run on a GPU, but the data that they write can be checked anywhere."""

import importlib

import pytest

import raydali
from support.programs import ROOT
from support.running import run


@pytest.mark.parametrize("kind", ["folder", "lmdb", "tar", "tfrecord"])
def test_each_dataset_holds_the_photographs(image_folder, tmp_path, monkeypatch, kind):
    pytest.importorskip("lmdb")
    monkeypatch.syspath_prepend(ROOT / "benchmarks")
    workloads = importlib.import_module("workloads")
    monkeypatch.setattr(workloads, "SAMPLES", 48)
    data = workloads.Data(image_folder, tmp_path)
    [files] = run(lambda _: getattr(data, kind)(raydali)[0], 48)
    assert sorted(file.tobytes() for file in files) == sorted(2 * [it.read_bytes() for it in data.photos])
