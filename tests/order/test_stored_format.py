"""Fixed vectors. A failure here means that old checkpoints would resume wrongly.

Never update these numbers: raise the state's version, and keep reading the old one.
"""

import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from raydali import DistributedIterator, data, fn, pipeline_def
from raydali.order.buckets import Buckets
from raydali.order.draws import Draws, derive_key
from raydali.order.mixtures import Blend, Mixture, Passes, Rounds
from raydali.order.ordering import Ordering
from raydali.order.windows import Windows


def test_keys():
    assert derive_key("order", 0, 0) == 0x8BE85E83F88A01BD


@pytest.mark.parametrize(
    ("length", "seed", "epoch", "expected"),
    [
        (10, 0, 0, [1, 6, 4, 5, 2, 1]),
        (256, 0, 1, [60, 151, 91, 214, 220, 60]),
        (257, 1, 0, [135, 208, 95, 131, 252, 135]),
        (1281167, 42, 89, [519908, 415747, 105253, 716128, 1073474, 519908]),
        (2**40 + 1, 2**63, 3, [149737628315, 246518858301, 755019061960, 712840281407, 252446663143]),
    ],
)
def test_shuffled_order(length, seed, epoch, expected):
    positions = np.array([0, 1, 2, length // 2, length - 1, length][: len(expected)])
    assert Ordering(length, shuffle=True).indices(seed, epoch, positions).tolist() == expected


def test_weighted_order():
    ordering = Ordering(4, True, np.array([1.0, 0, 3, 4]))
    assert [ordering.indices(1, epoch, np.arange(4)).tolist() for epoch in (2, 3)] == [
        [3, 2, 3, 2],
        [0, 2, 3, 2],
    ]
    assert ordering.description["weights"] == "272c491d29ea73170188182921286fdc"


def test_substitutes():
    keys = [(0, 0, 0, 1), (0, 0, 0, 2), (0, 0, 1, 1), (0, 1, 0, 1), (1, 0, 0, 1)]
    assert [Ordering(1000, shuffle=True).substitute(*key) for key in keys] == [86, 864, 36, 999, 609]


def test_draws():
    assert Draws(1, np.array([0, 2**40])).uniform(3).tolist() == [
        [0.8946847163350924, 0.7112680765766943, 0.25980214542417135],
        [0.7481783342770517, 0.17236944420093903, 0.9812344025938899],
    ]
    normal = Draws(1, np.array([5])).normal(2)
    np.testing.assert_allclose(normal, [[-0.054616631671924404, -0.5088404635915147]], rtol=1e-12)


def test_operators_draws():
    @pipeline_def(batch_size=2)
    def pipeline():
        first, second = fn.random.uniform(range=(0, 1)), fn.random.uniform(range=(0, 1))
        seeded = fn.random.uniform(range=(0, 1), seed=9)
        return first, second, seeded, fn.random.normal(), fn.random.coin_flip(shape=[8])

    expected = {
        "first": [0.0293423012, 0.4907596707],
        "second": [0.3130022883, 0.1267416477],
        "seeded": [0.2250053734, 0.6713930964],
        "normal": [-0.6711750031, 0.8439613581],
        "coins": [[1, 1, 0, 0, 0, 0, 0, 1], [0, 0, 0, 1, 1, 1, 0, 1]],
    }
    options = {"size": 8, "seed": 3, "rank": 1, "world_size": 2, "actors": 0}
    with DistributedIterator(pipeline(), list(expected), **options) as batches:
        batches.set_epoch(2)
        batch = next(iter(batches))
    for name, values in expected.items():
        np.testing.assert_allclose(batch[name], values, rtol=1e-6, err_msg=name)


@pytest.mark.parametrize(
    ("version", "added"), [(1, ""), (2, ', "contents": "390b7fdc03de46d8fbf7e0e07c36ea0c"')]
)
def test_saved_state(tmp_path, version, added):
    stored = (
        f'{{"version": {version}, "seed": 7, "epoch": 2, "delivered": 4, "fingerprint": {{"length": 10, '
        f'"shuffle": true, "weights": null, "names": "89c7a4bc1ab63f3ac88dbb348ad074a7"{added}}}}}'
    )
    for number in range(10):
        (tmp_path / "ab"[number % 2]).mkdir(exist_ok=True)
        (tmp_path / "ab"[number % 2] / f"{number}.jpg").write_bytes(bytes([number]))
    pipeline = pipeline_def(lambda: fn.readers.file(file_root=tmp_path, random_shuffle=True)[0])
    with DistributedIterator(pipeline(batch_size=4), ["bytes"], actors=0) as batches:
        batches.load_state_dict(json.loads(stored))
        assert batches.state_dict()["delivered"] == 4
        assert [batch["bytes"].ravel().tolist() for batch in batches] == [[2, 4, 7, 9], [0, 3, 5, 1]]


NESTED = Blend((Passes(3), Passes(5), Rounds.of(np.array([0, 0, 0, 1]))), (0.2, 0.5, 0.3))
WINDOWED = Blend((Passes(9), Passes(11)), (1, 2)).windowed(Windows.over, 6, None)


@pytest.mark.parametrize(
    ("stream", "shuffle", "expected", "substitutes", "digest"),
    [
        (
            NESTED,
            True,
            [4, 10, 11, 5, 3, 2, 6, 11, 7, 0, 2, 6],
            [3, 6, 6],
            "5b7298b628edca9a726eabac66e76f53",
        ),
        (NESTED, False, [3, 2, 4, 11, 8, 5, 6, 0, 7, 9, 1, 3], [8, 9, 3], "5b7298b628edca9a726eabac66e76f53"),
        (
            WINDOWED,
            True,
            [14, 9, 13, 11, 6, 19, 12, 4, 17, 16, 3, 12],
            [7, 6, 12],
            "4bfd1eefb5c5dffed499d5bd8d0d205f",
        ),
    ],
)
def test_mixed_order(stream, shuffle, expected, substitutes, digest):
    ordering = Ordering(20, shuffle, mixture=Mixture(stream, 20))
    assert ordering.indices(7, 2, np.arange(12)).tolist() == expected
    assert [ordering.substitute(7, 2, 4, attempt) for attempt in (1, 2, 9)] == substitutes
    assert ordering.description == {"length": 20, "shuffle": shuffle, "weights": None, "mix": digest}


def test_bucketed_order():
    ordering = Ordering(1000, True, buckets=Buckets(np.arange(1000.0) % 97, 3))
    assert ordering.indices(7, 2, np.arange(9)).tolist() == [644, 159, 255, 75, 366, 365, 654, 265, 71]
    assert [ordering.substitute(7, 2, 4, attempt) for attempt in (1, 2, 9)] == [75, 366, 62]
    assert ordering.description["bucket_by"] == "eab0d15cd6b25e022d0060ae6b7e389a"


def test_splits_and_the_state_of_a_composition(tmp_path):
    pq.write_table(pa.table({"number": range(16)}), tmp_path / "part-0.parquet")
    rows = data.parquet(tmp_path)
    files = data.files([f"cat/{number}.jpg" for number in range(16)]).with_fields(number=range(16))
    halves = [
        files.split([0.5, 0.5])[0],
        files.split([0.5, 0.5], seed=1)[0],
        files.split([0.5, 0.5])[0].split([0.5, 0.5])[0],
        rows.split([0.5, 0.5])[0],
        rows.split([0.5, 0.5], by="number")[0],
    ]
    assert [half.column("number").tolist() for half in halves] == [
        [0, 3, 5, 10, 12, 13, 14, 15],
        [2, 5, 8, 12],
        [0, 10, 13, 14],
        [2, 3, 4, 7, 8, 13, 14, 15],
        [2, 4, 7, 8, 10, 14, 15],
    ]

    pipeline = pipeline_def(lambda: fn.readers.dataset(source=data.mix(halves[:2], [1, 2]), fields="number"))
    fingerprint = DistributedIterator(pipeline(batch_size=2), ["number"]).state_dict()["fingerprint"]
    assert fingerprint == {
        "length": 12,
        "shuffle": False,
        "weights": None,
        "mix": "64d13f6fd05651b065806b02e6f62562",
        "names": "95c717ecca1cff7ef3b64aa5c7aaeee0",
        "contents": "34991760d13e4fb9876631e43f23cd5f",
    }
