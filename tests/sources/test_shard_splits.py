"""Folders that hold the shards of several splits."""

import re

import pytest

from raydali.errors import DatasetError
from support.formats import CONTAINERS, open_program, pairs, read, samples, written

DATA = samples(6)
SHARDED = [name for name in CONTAINERS if name not in ("caffe", "caffe2", "lmdb")]


def renamed(name, root, stems):
    for shard, stem in zip(sorted(written(name, root, DATA).iterdir()), stems.split(), strict=True):
        target = root / shard.name.replace(shard.name[:8], stem)
        target.parent.mkdir(parents=True, exist_ok=True)
        shard.rename(target)
    return root


@pytest.mark.parametrize("name", SHARDED)
@pytest.mark.parametrize(
    "stems",
    [
        "train-0 train-1 test-0",
        "digits-train.x-00000-of-00002 digits-train.x-00001-of-00002 digits-validation.x-00000-of-00001",
        "petsTrain0 petsTrain1 petsVal0",
        "0_train 1_train 0_dev",
        "data-0 data-1 test",
        "traindata0 traindata1 testdata",
        "train0 train1 testdata",
        "cifartrain0 cifartrain1 cifartest0",
        "year=1/split=train/0 year=2/split=train/0 year=1/split=test/0",
    ],
)
def test_the_error_names_a_glob_that_reads_the_training_split(name, stems, tmp_path):
    root, reader = renamed(name, tmp_path, stems), CONTAINERS[name].read
    with pytest.raises(DatasetError, match="more than one split") as caught:
        open_program(lambda: reader(root))
    argument, glob = re.search(r"as in (\w+)='(.*?)'", str(caught.value)).groups()
    assert argument == ("paths" if "tar" in name else "path")
    assert pairs(read(lambda: reader(glob))) == DATA[:4]
    assert sorted(pairs(read(lambda: reader(f"{root}/**/*.*")))) == sorted(DATA)


@pytest.mark.parametrize(
    "stems",
    [
        "test-0 test-1 test-2",
        "contest-0 interval-1 trains-2",
        "extra train-0 train-1",
        "test-set-train-0 test-set-train-1 test-set-train-2",
        "env=dev/0 env=prod/0 env=prod/1",
    ],
)
def test_names_that_show_no_second_split(stems, tmp_path):
    assert pairs(read(lambda: CONTAINERS["parquet"].read(renamed("parquet", tmp_path, stems)))) == DATA
