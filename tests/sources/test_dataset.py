"""`fn.readers.dataset`, on the real libraries' objects."""

import collections
import errno
import io

import numpy as np
import pytest
from PIL import Image

from raydali import SampleError, fn, pipeline_def, types
from raydali.errors import ArgumentError, DatasetError
from raydali.sources.storage import transfers
from support.formats import open_program, pairs, read, read_program
from support.images import encode

LABELS = np.arange(24) % 2
PIXELS = (np.random.default_rng(0).integers(0, 60, (24, 6, 6, 3)) + 180 * LABELS[:, None, None, None]).astype(
    np.uint8
)
FILES = [encode(pixels, "PNG") for pixels in PIXELS]


@pytest.fixture
def datasets(monkeypatch, tmp_path):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path))
    return pytest.importorskip("datasets")


@pytest.fixture
def hugging_face(datasets):
    features = datasets.Features(image=datasets.Image(), label=datasets.ClassLabel(names=["dark", "light"]))
    columns = {"image": [{"bytes": file, "path": None} for file in FILES], "label": LABELS}
    return datasets.Dataset.from_dict(columns, features)


def from_hugging_face(request, tmp_path):
    files, labels = fn.readers.dataset(
        source=request.getfixturevalue("hugging_face"), fields=["image", "label"], random_shuffle=True
    )
    return fn.decoders.image(files), labels


def from_torch(request, tmp_path):
    torch = pytest.importorskip("torch")
    tensors = torch.utils.data.TensorDataset(torch.from_numpy(PIXELS), torch.from_numpy(LABELS))
    return fn.readers.dataset(
        source=torch.utils.data.Subset(tensors, range(24)), fields=[0, 1], random_shuffle=True
    )


def array_record_source(tmp_path):
    module = pytest.importorskip("array_record.python.array_record_module")
    from array_record.python.array_record_data_source import ArrayRecordDataSource

    writer = module.ArrayRecordWriter(path := str(tmp_path / "a.array_record"), "group_size:1")
    for file in FILES:
        writer.write(file)
    writer.close()
    return ArrayRecordDataSource([path])


def from_array_record(request, tmp_path):
    files = fn.readers.dataset(source=array_record_source(tmp_path), random_shuffle=True)
    return fn.decoders.image(files), fn.readers.dataset(source=LABELS, random_shuffle=True)


def from_grain(request, tmp_path):
    grain = pytest.importorskip("grain")
    items = grain.MapDataset.source(array_record_source(tmp_path)).map_with_index(
        lambda index, file: {"image": Image.open(io.BytesIO(file)), "label": index % 2}
    )
    return fn.readers.dataset(source=items, fields=["image", "label"], random_shuffle=True)


@pytest.mark.parametrize("make", [from_hugging_face, from_torch, from_array_record, from_grain])
def test_it_feeds_a_jax_loop(make, request, tmp_path):
    jax = pytest.importorskip("jax")
    from raydali.integrations.jax import DistributedIterator

    @pipeline_def(batch_size=8)
    def pipeline():
        images, labels = make(request, tmp_path)
        return fn.cast(images, dtype=types.FLOAT), fn.cast(labels, dtype=types.INT32)

    @jax.jit
    @jax.value_and_grad
    def loss(weight, images, labels):
        return jax.nn.softplus((1 - 2 * labels) * weight * (images.mean((1, 2, 3)) / 128 - 1)).mean()

    weight, losses, seen = np.float32(0), [], []
    with DistributedIterator(pipeline(), ["images", "labels"], actors=0, sample_info=True) as batches:
        for batch in batches:
            assert isinstance(batch["images"], jax.Array)
            np.testing.assert_array_equal(batch["images"], PIXELS[batch["index"]])
            np.testing.assert_array_equal(batch["labels"], LABELS[batch["index"]])
            value, gradient = loss(weight, batch["images"], batch["labels"])
            weight, losses, seen = weight - 10 * gradient, [*losses, value], seen + batch["index"].tolist()
    assert sorted(seen) == list(range(24)) != seen
    assert losses[-1] < losses[0] / 4


def test_hugging_face_images_stay_encoded_however_they_are_kept(datasets, hugging_face, tmp_path):
    expected = list(zip(FILES, LABELS.tolist(), strict=True))
    hugging_face.save_to_disk(tmp_path / "saved")
    hugging_face.to_parquet(tmp_path / "a.parquet")
    columns = ["image", "label"]
    for define in (
        lambda: fn.readers.dataset(source=hugging_face, fields=columns),
        lambda: fn.readers.dataset(source=hugging_face.with_format("torch"), fields=columns),
        lambda: fn.readers.arrow(path=tmp_path / "saved", columns=columns),
        lambda: fn.readers.parquet(path=tmp_path / "a.parquet", columns=columns),
    ):
        program = open_program(define)
        assert pairs(read_program(program)) == expected
        assert program.class_names() == ["dark", "light"]
    assert isinstance(hugging_face[0]["image"], Image.Image)
    assert pairs(read(lambda: fn.readers.dataset(source=hugging_face.select([5, 2]), fields="image"))) == [
        FILES[5],
        FILES[2],
    ]
    (path := tmp_path / "a.png").write_bytes(FILES[0])
    by_path = datasets.Dataset.from_dict({"image": [str(path)]}).cast_column("image", datasets.Image())
    assert pairs(read(lambda: fn.readers.dataset(source=by_path, fields="image"))) == FILES[:1]
    with pytest.raises(ArgumentError, match="one of its splits"):
        fn.readers.dataset(source=datasets.DatasetDict(train=hugging_face))


def test_kinds_of_value():
    item = collections.namedtuple("Item", "text number boxes grey")
    grey = Image.new("L", (3, 2))
    items = [item("é", 0.5, [[1, 2]], grey), item("", 1, [], grey)]
    text, number, boxes, images = read(
        lambda: fn.readers.dataset(source=items, fields=["text", 1, "boxes", "grey"])
    )
    assert pairs([text]) == ["é".encode(), b""]
    assert [(value.dtype, value.tolist()) for value in number] == [(np.float32, 0.5), (np.float32, 1)]
    assert [value.shape for value in boxes + images] == [(1, 2), (0, 0), (2, 3, 1), (2, 3, 1)]


@pytest.mark.parametrize(
    ("source", "fields", "message"),
    [
        ([{"image": 1}], "img", r"no field 'img', but the keys \['image'\]"),
        ([(1, 2)], [2], "no field 2, but the positions 0 to 1"),
        ([(1, 2)], None, "pass `fields`"),
        ([object()], None, "where numbers, bytes"),
    ],
)
def test_wrong_fields_fail_at_once(source, fields, message):
    with pytest.raises(DatasetError, match=f"item 0 of the list: .*{message}"):
        open_program(lambda: fn.readers.dataset(source=source, fields=fields))


def test_what_cannot_be_indexed_is_refused():
    with pytest.raises(ArgumentError, match=r"fn.external_source"):
        fn.readers.dataset(source=iter([1]))


class Unsteady:
    def __init__(self):
        self.calls = collections.Counter()

    def __len__(self):
        return 5

    def __getitem__(self, index):
        self.calls[index] += 1
        if index == 1:
            raise FileNotFoundError("gone")
        if index == 4 or (index == 3 and self.calls[3] < 3):
            raise OSError(errno.EIO, "Input/output error")
        return 0.5 if index == 2 else index


def test_bad_items_are_named_and_passing_errors_retried():
    program = open_program(lambda: fn.readers.dataset(source=Unsteady()))
    assert read_program(program, [0, 3]) == [[0, 3]]
    for index, message in (
        (1, "FileNotFoundError: gone"),
        (2, "0-D float32, and the first item's is 0-D int64"),
    ):
        with pytest.raises(SampleError, match=f"item {index} of the Unsteady .*{message}"):
            read_program(program, [0, index])
    with pytest.raises(DatasetError, match=r"item 4 .* Tried 4 times"):
        read_program(program, [4])


class Computed:
    def __init__(self, get):
        self.get = get

    def __len__(self):
        return 2

    def __getitem__(self, index):
        return self.get() if index else PIXELS[0]


@pytest.mark.parametrize("content", [b"junk", FILES[0][:60]], ids=["junk", "cut"])
def test_an_image_that_cannot_be_decoded_is_a_bad_sample(content):
    source = Computed(lambda: Image.open(io.BytesIO(content)).convert("RGB"))
    with pytest.raises(SampleError, match="item 1 of the Computed"):
        read_program(open_program(lambda: fn.readers.dataset(source=source)), [1])


@pytest.mark.parametrize("kind", [KeyError, ValueError, OSError])
def test_a_bug_in_the_dataset_keeps_its_type_and_traceback(kind):
    def buggy():
        raise kind("typo")

    with pytest.raises(kind, match="typo") as raised:
        read_program(open_program(lambda: fn.readers.dataset(source=Computed(buggy))), [1])
    assert raised.traceback[-1].name == "buggy"


def test_an_items_file_is_bad_only_if_the_fault_is_its_own(tmp_path, monkeypatch):
    (tmp_path / "present").write_bytes(b"\1\2")
    items = [{"bytes": None, "path": str(tmp_path / name)} for name in ("present", "missing")]
    program = open_program(lambda: fn.readers.dataset(source=items))
    assert read_program(program, [0])[0][0].tolist() == [1, 2]
    with pytest.raises(SampleError, match=r"item 1 .*missing cannot be read: no such file"):
        read_program(program, [1])

    def failing_disk(table, task):
        table.rows[:, transfers.ERROR] = errno.EIO

    monkeypatch.setattr(transfers.Transfers, "run", failing_disk)
    with pytest.raises(DatasetError, match=r"present: input/output error. Tried 4 times"):
        read_program(program, [0])
