"""States that release 67a5db7 saved in mid-epoch, over containers that it listed otherwise."""

import lmdb
import pytest

from raydali import DistributedIterator, fn
from raydali.errors import DatasetError, StateError
from support import containers as c
from support.formats import pipeline_of


def faces(root):
    rows = [(b"", [7, 8]), *((bytes([n]) * 20, n) for n in range(1, 7)), (b"", [1, 7])]
    c.write(root / "a.rec", b"".join(c.recordio_record(*row) for row in rows))
    return lambda **more: fn.readers.mxnet(path=root, **more)[0]


def database(keys):
    def write(root):
        with lmdb.open(str(root)) as env, env.begin(write=True) as transaction:
            for number, key in enumerate(keys.split()):
                transaction.put(key.encode(), bytes([number]))
        return lambda **more: fn.readers.lmdb(path=root, **more)

    return write


def archive(names):
    def write(root):
        c.write(root / "a.tar", c.tar_bytes((name, bytes([n])) for n, name in enumerate(names.split())))
        return lambda **more: fn.readers.webdataset(paths=root, ext="x", **more)

    return write


def splits(root):
    for first, split in ((0, "train"), (3, "test")):
        c.write(root / f"{split}.tar", c.tar_bytes((f"{n}.x", bytes([n])) for n in range(first, first + 3)))
    return lambda glob="", **more: fn.readers.webdataset(paths=root / glob, ext="x", **more)


CASES = {
    "tables": (faces, {"keep_tables": True}, "keep_tables=True"),
    "notes": (database("0 1 2 3 4 __len__"), {"keys": "*"}, r"keys='\*'"),
    "kinds": (database("image-1 image-2 image-3 label-1 label-2 label-3"), {"keys": "*"}, r"keys='\*'"),
    "missing": (archive("a.x b.X c.x d.x e.x"), {"missing_component_behavior": "empty"}, '"empty"'),
    "strays": (archive("a.x b.y c.x d.x e.x"), {"missing_component_behavior": "empty"}, '"empty"'),
    "dots": (archive("a.x a.v2.x b.x c.x d.x e.x"), {"dotted_names": False}, "dotted_names"),
    "splits": (splits, {"glob": "*.tar"}, "A glob or a list that names several splits"),
}
SAVED = {
    "tables": ("951086a3fe023a65d4df010d80a1eeba", 8, [[5], [2], [4], [], [6], [3]]),
    "notes": ("f67cdd082c2b19f393a872de1c5ea2ce", 6, [[5], [2], [4], [3]]),
    "kinds": ("4c3dac60fa59de5b210a601fa779c515", 6, [[5], [2], [4], [3]]),
    "missing": ("cf6d19000ed80b39d42d05ab00679abb", 5, [[3], [2], [4]]),
    "strays": ("cf6d19000ed80b39d42d05ab00679abb", 5, [[3], [2], [4]]),
    "dots": ("cf6d19000ed80b39d42d05ab00679abb", 5, [[4], [3], [5]]),
    "splits": ("d9a88a91f2e9b935d071e5f5b9e71866", 6, [[2], [5], [1], [0]]),
}
"""The state after two samples, and the first byte of each sample that then came."""


def iterate(reader, **arguments):
    pipeline = pipeline_of(lambda: reader(random_shuffle=True, **arguments))
    return DistributedIterator(pipeline, ["x"], actors=0, seed=5)


@pytest.mark.parametrize("case", CASES)
def test_the_refusal_names_the_argument_that_resumes(case, tmp_path):
    (write, arguments, advice), (names, length, rest) = CASES[case], SAVED[case]
    fingerprint = {"length": length, "shuffle": True, "weights": None, "names": names}
    state, reader = (
        {"version": 1, "seed": 5, "epoch": 0, "delivered": 2, "fingerprint": fingerprint},
        write(tmp_path),
    )
    with pytest.raises((StateError, DatasetError), match=advice), iterate(reader) as batches:
        batches.load_state_dict(state)
    with iterate(reader, **arguments) as batches:
        batches.load_state_dict(state)
        assert [batch["x"][0, :1].tolist() for batch in batches] == rest
