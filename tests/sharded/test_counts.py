"""What matches samples by their numbers must never rest on counts that are wrong."""

import json

import numpy as np
import pytest

from raydali import data, fn
from raydali.errors import DatasetError
from support import formats
from support.formats import FORMATS, _arrow, _tar, _tfrecord
from support.mds import write_mds
from support.streams import assert_whole, of_shards, put_counts, put_shards, run

SAMPLES, SIZES, WRONG = formats.samples(400), [100, 100, 100, 100], [100, 90, 100, 110]
ENCODERS = {"tar": _tar, "tfrecord": _tfrecord, "arrow": _arrow}
OPENERS = {"tar": data.webdataset, "tfrecord": data.tfrecord, "arrow": data.arrow}
# Shards are checked side by side, so either may be found first.
REFUSAL = r"0001.\w+: it holds 100 samples, but .* says 90|0003.\w+: it holds 100 samples, but .* says 110"


def miscounted(store, name):
    url = put_shards(store, f".{name}", ENCODERS[name], SAMPLES, SIZES)
    put_counts(store, [f"{number:04}.{name}" for number in range(4)], WRONG)
    return url


def beside_numbers(read):
    return lambda: (read(), fn.readers.dataset(source=np.arange(400), streaming=True))


@pytest.mark.parametrize("name", ENCODERS)
def test_paired_readers_do_not_start_on_wrong_counts(name, store):
    url = miscounted(store, name)
    dataset = OPENERS[name](url)
    for read in (
        lambda: FORMATS[name].read(url, streaming=True)[0],
        lambda: fn.readers.dataset(source=dataset, fields=dataset.fields[0], streaming=True),
    ):
        with pytest.raises(DatasetError, match=REFUSAL):
            formats.open_program(beside_numbers(read))


@pytest.mark.parametrize("name", ENCODERS)
@pytest.mark.parametrize(
    "by_number",
    [
        lambda dataset: dataset.with_fields(row=np.arange(400)),
        lambda dataset: dataset.select([3, 250]),
        lambda dataset: dataset.filter(np.arange(400) % 2 == 0),
        lambda dataset: data.concat([dataset.select([0]), dataset.rename()]).with_fields(row=np.arange(401)),
    ],
)
def test_no_array_is_matched_to_samples_by_wrong_counts(name, by_number, store):
    with pytest.raises(DatasetError, match=REFUSAL):
        by_number(OPENERS[name](miscounted(store, name)))


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_the_counts_of_mds_are_checked_too(compression, tmp_path):
    write_mds(tmp_path, {"label": "int"}, [{"label": n} for n in range(400)], 100, compression)
    assert data.mds(tmp_path).with_fields(row=np.arange(400))[399] == {"label": 399, "row": 399}
    index = json.loads((tmp_path / "index.json").read_text())
    for shard, count in zip(index["shards"], WRONG, strict=True):
        shard["samples"] = count
    (tmp_path / "index.json").write_text(json.dumps(index))
    with pytest.raises(DatasetError, match=r"it holds 100 samples, but its index\.json says (90|110)"):
        data.mds(tmp_path).with_fields(row=np.arange(400))


def test_right_counts_are_checked_once_with_a_warning_and_an_index_spares_that(store, command, caplog):
    url = put_shards(store, ".tar", _tar, SAMPLES, SIZES)

    def define():
        labelled = data.webdataset(url).with_fields(label=[label for _, label in SAMPLES]).select(range(400))
        return fn.readers.dataset(source=labelled, fields=["jpg", "label"], streaming=True)

    assert_whole(run(define, batch_size=100)[0], SAMPLES)
    assert caplog.text.count("raydali index") == 1
    assert not command("index", url).status
    store.reset_counts()
    formats.open_program(define)
    assert {request.key for request in of_shards(store, ".tar")} <= {"set/0000.tar"}


def test_only_the_counts_that_matter_are_checked(store, caplog):
    url = miscounted(store, "tar")
    formats.open_program(
        lambda: [fn.readers.webdataset(paths=url, ext=ext, streaming=True) for ext in ("jpg", "cls")]
    )
    assert not of_shards(store, ".tar") and not caplog.text
    assert data.webdataset(url).select([150])[0]["name"] == "150"
