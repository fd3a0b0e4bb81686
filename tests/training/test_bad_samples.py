"""`on_error` and `max_errors`, on both back ends."""

import pickle
from pathlib import Path

import numpy as np
import pytest

from raydali import DistributedIterator, RaydaliError, SampleError, fn, pipeline_def
from support.images import encode, picture, write_files

BAD = [5, 6, 9, 14]


@pytest.fixture
def files(tmp_path):
    """16 files, of which one each is empty, truncated, not an image and missing."""
    contents = [encode(picture(64, 64, seed=number)) for number in range(16)]
    contents[5], contents[6], contents[9] = b"", contents[6][:-500], b"not an image at all"
    paths = write_files(tmp_path, contents)
    Path(paths[14]).unlink()
    return paths


@pytest.fixture
def load(files, device):
    @pipeline_def
    def pipeline():
        jpegs, labels = fn.readers.file(files=files)
        return fn.decoders.image(jpegs, device="mixed" if device == "gpu" else "cpu"), labels

    def make(batch_size=4, **options):
        options = {"actors": 0, "sample_info": True, **options}
        return DistributedIterator(pipeline(batch_size=batch_size), ["image", "label"], **options)

    return make


def joined(batches):
    batches = list(batches)
    return {name: np.concatenate([batch[name].tolist() for batch in batches]) for name in batches[0]}


def test_a_bad_sample_raises_at_its_own_step_and_loses_nothing(load, files):
    with load(batch_size=1, prefetch=8) as batches:
        loop = iter(batches)
        for index in range(16):
            if index in BAD:
                with pytest.raises(SampleError, match=rf"{index:05}\.jpg \(sample {index}\)") as caught:
                    next(loop)
                assert (caught.value.name, caught.value.index) == (files[index], index)
                assert batches.state_dict()["delivered"] == index
                Path(files[index]).write_bytes(Path(files[0]).read_bytes())
            assert next(loop)["index"].tolist() == [index]


def test_replacements_are_whole_good_samples_and_are_marked_and_logged(load, files, caplog):
    with load(on_error="replace") as batches:
        epoch = joined(batches)
        assert sum(batches.stats()["images"].values()) == 16
    assert epoch["index"].tolist() == list(range(16))
    assert np.flatnonzero(~epoch["valid"]).tolist() == BAD
    labels = epoch["label"].ravel()
    assert not set(labels) & set(BAD)
    np.testing.assert_array_equal(labels[epoch["valid"]], epoch["index"][epoch["valid"]])
    np.testing.assert_array_equal(epoch["image"][BAD], epoch["image"][labels[BAD]])
    logged = [record.getMessage() for record in caplog.records if record.getMessage().startswith("Replaced")]
    assert [message.split()[1] for message in logged] == [files[index] for index in BAD]


def test_a_replacement_does_not_depend_on_ranks_or_batch(load):
    with load(16, on_error="replace") as whole, load(2, on_error="replace", rank=1, world_size=2) as odd:
        np.testing.assert_array_equal(joined(odd)["label"], joined(whole)["label"][1::2])


def test_max_errors_counts_within_an_epoch(load):
    with load(on_error="replace", max_errors=4) as batches:
        assert [len(list(batches)) for _ in range(3)] == [4, 4, 4]
    with load(on_error="replace", max_errors=3) as batches:
        with pytest.raises(SampleError, match=r"00014\.jpg.*bad sample 4 .* max_errors is 3") as caught:
            list(batches)
        assert batches.state_dict()["delivered"] == 12
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_errors_and_warnings_escape_what_a_terminal_would_obey(load, files, caplog, tmp_path):
    files[0] = str(tmp_path / "e\x1b[31m\nvil.jpg")
    with load() as batches, pytest.raises(SampleError) as caught:
        list(batches)
    with load(on_error="replace") as batches:
        list(batches)
    assert caught.value.name == files[0]
    assert all(r"e\x1b[31m\nvil.jpg" in text for text in (str(caught.value), caplog.text))

    listed = pipeline_def(lambda: fn.readers.file(file_root=tmp_path / "root", name="r"), batch_size=1)
    write_files(tmp_path / "root/full", [b"x"])
    (tmp_path / "root/full/\x07empty.heic").write_bytes(b"x")
    listed().build()
    assert r"\x07empty" in caplog.text
    with pytest.raises(RaydaliError, match=r"no folder .*\\x07gone"):
        pipeline_def(lambda: fn.readers.file(file_root=tmp_path / "\x07gone"), batch_size=1)().build()
