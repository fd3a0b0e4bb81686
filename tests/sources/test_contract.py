"""What every reader promises."""

import itertools
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from raydali import DistributedIterator, fn
from raydali.errors import DatasetError, StateError
from raydali.operators.readers.detect import detect
from support.formats import (
    CONTAINERS,
    FORMATS,
    ON_DISK,
    open_program,
    pairs,
    pipeline_of,
    read,
    read_program,
    samples,
    written,
)

DATA = samples(400, classes=20)


@pytest.fixture(scope="module")
def roots(tmp_path_factory):
    return {name: written(name, tmp_path_factory.mktemp("data"), DATA) for name in FORMATS}


@pytest.fixture(params=FORMATS)
def name(request):
    return request.param


def padded(nodes):
    return fn.pad(nodes[0] if isinstance(nodes, list) else nodes, shape=[300])


def iterate(name, root, batch_size, reader=None, **options):
    pipeline = pipeline_of(
        lambda: padded(FORMATS[name].read(root, **reader or {"random_shuffle": True})), batch_size
    )
    return DistributedIterator(pipeline, ["data"], sample_info=True, **{"actors": 0, **options})


def valid_indices(batches):
    indices = []
    for batch in batches:
        assert [row.tobytes() for row in batch["data"]] == [
            DATA[i][0].ljust(300, b"\0") for i in batch["index"]
        ]
        indices += batch["index"][batch["valid"]].tolist()
    return indices


def test_any_samples_are_read_in_any_order_and_nothing_is_written(name, roots):
    def state():
        return [
            (path, path.stat().st_mtime_ns, path.stat().st_size) for path in sorted(roots[name].rglob("*"))
        ]

    before, form = state(), FORMATS[name]
    program = open_program(lambda: form.read(roots[name]))
    assert pairs(read_program(program)) == form.expected(DATA)
    indices = [399, 0, 133, 134, 0, 7, 399]
    assert pairs(read_program(program, indices)) == form.expected(DATA[i] for i in indices)
    assert state() == before


def test_large_records_among_small_ones(name, tmp_path):
    data = samples(6, sizes=(30_000, 90_000), classes=1) + samples(6, sizes=(1, 2000), classes=1)
    form, root = FORMATS[name], written(name, tmp_path, data)
    assert pairs(read(lambda: form.read(root))) == form.expected(data)
    assert pairs(read(lambda: form.read(root), [3, 1])) == form.expected([data[3], data[1]])


def test_a_pickled_source_with_read_only_arrays_serves_several_threads(name, roots):
    form, buffers = FORMATS[name], []
    pickled = pickle.dumps(open_program(lambda: form.read(roots[name])), 5, buffer_callback=buffers.append)
    program = pickle.loads(pickled, buffers=[bytes(buffer) for buffer in buffers])
    batches = np.random.default_rng(0).permutation(400).reshape(8, 50)
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda indices: pairs(read_program(program, indices)), batches))
    assert results == [form.expected(DATA[i] for i in indices) for indices in batches]


@pytest.mark.parametrize("name", ON_DISK)
def test_the_index_is_arrays_rather_than_objects(name, roots):
    program = open_program(lambda: FORMATS[name].read(roots[name]))
    assert len(pickle.dumps(program, 5, buffer_callback=lambda buffer: False)) < 6000


def test_a_batch_from_sorted_classes_holds_nearly_all_of_them(name, roots):
    with iterate(name, roots[name], 256) as batches:
        assert len({DATA[index][1] for index in valid_indices([next(iter(batches))])}) >= 19


@pytest.mark.parametrize(
    "order", [{"random_shuffle": True}, {"shuffle_window": 150}], ids=["global", "window"]
)
def test_moved_data_resumes_on_other_ranks_with_each_sample_once(name, roots, tmp_path, order):
    seen = []
    for rank in range(2):
        with iterate(name, roots[name], 48, order, rank=rank, world_size=2) as batches:
            seen += valid_indices(itertools.islice(batches, 2))
            state = batches.state_dict()
    roots[name].rename(moved := tmp_path / "moved")
    try:
        for rank in range(3):
            with iterate(name, moved, 50, order, rank=rank, world_size=3) as batches:
                batches.load_state_dict(state)
                seen += valid_indices(batches)
    finally:
        moved.rename(roots[name])
    assert sorted(seen) == list(range(400)) != seen


def test_a_state_is_refused_over_other_data(name, roots, tmp_path):
    with iterate(name, roots[name], 8) as batches:
        state = batches.state_dict()
    with iterate(name, written(name, tmp_path, DATA[:9]), 8) as batches, pytest.raises(StateError):
        batches.load_state_dict(state)


def test_an_actor_reads_every_format(roots, monkeypatch):
    monkeypatch.delenv("RAY_ADDRESS", raising=False)
    pipeline = pipeline_of(
        lambda: [padded(f.read(roots[n], random_shuffle=True)) for n, f in FORMATS.items()], 200
    )
    with DistributedIterator(pipeline, list(FORMATS), actors=1, sample_info=True) as batches:
        for batch in list(batches):
            for name in FORMATS:
                assert len(valid_indices([{**batch, "data": batch[name]}])) == 200, name


@pytest.mark.parametrize("name", ON_DISK)
def test_the_format_is_found_from_the_path(name, roots):
    found = detect(roots[name] / "list.txt" if name == "file_list" else roots[name])
    outputs = read(lambda: [node for node in (found.image, found.label) if node is not None], [0, 399])
    shift = name == "coco"  # Its labels count from 1.
    assert pairs(outputs) == FORMATS[name].expected((data, label + shift) for data, label in DATA[::399])


@pytest.mark.parametrize("name", ON_DISK)
def test_a_missing_path_is_named_at_once(name, tmp_path):
    with pytest.raises(DatasetError, match=f"There is no .*{tmp_path}/absent"):
        open_program(lambda: FORMATS[name].read(tmp_path / "absent"))


@pytest.mark.parametrize("name", ["tar", "tfrecord.gz", "recordio", "parquet", "arrow"])
def test_each_way_to_write_a_path(name, roots):
    root, form = roots[name], CONTAINERS[name]
    files = sorted(root.iterdir())
    suffix = files[0].name.removeprefix("part-000")
    for path in (
        files,
        f"{root}/*{suffix}",
        f"{root}/part-{{000..002}}{suffix}",
        [files[0], f"{root}/part-00{{1,2}}*"],
    ):
        assert pairs(read(lambda path=path: form.read(path))) == DATA
    assert pairs(read(lambda: form.read(files[0]))) == DATA[:134]
    with pytest.raises(DatasetError, match=r"There is no file or folder .*part-003"):
        read(lambda: form.read(f"{root}/part-{{000..003}}{suffix}"))
    with pytest.raises(DatasetError, match=r"No .* match .*\*\.none"):
        read(lambda: form.read(f"{root}/*.none"))


def test_folders_of_splits_are_not_mixed_silently(roots, tmp_path):
    shard = min(roots["parquet"].iterdir())
    for path in (
        "nested/train/0.parquet",
        "flat/train-0.parquet",
        "flat/test-0.parquet",
        "hive/year=1/0.parquet",
    ):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(shard, tmp_path / path)
    reader = FORMATS["parquet"].read
    with pytest.raises(DatasetError, match=r"holds no Parquet files. It holds: train/"):
        open_program(lambda: reader(tmp_path / "nested"))
    assert open_program(lambda: reader(tmp_path / "hive")).length == 134
    with pytest.raises(DatasetError, match="more than one split"):
        open_program(lambda: reader(tmp_path / "flat"))


def test_other_schemes_are_refused_by_name():
    with pytest.raises(DatasetError, match="ftp:// is not supported"):
        open_program(lambda: fn.readers.mxnet(path="ftp://127.0.0.1/data.rec"))
