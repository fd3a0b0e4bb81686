"""Where files list otherwise than under state version 1, the refusal names arguments that resume the state.

The digests and the samples are what release 0.1.0 saved after one batch, and what it then delivered.
"""

import ast
import re

import pytest

from raydali import DistributedIterator, fn, pipeline_def
from raydali.errors import DatasetError, StateError
from support.folders import tree

FOUR = "ant/1.jpg ant/2.jpg bee/3.jpg bee/4.jpg"
FOUR_DIGEST = "55196ad007068dde1d97c85caeef9180"
CASES = {
    "hidden folder": (
        f"{FOUR} .ipynb_checkpoints/a.ipynb",
        [{}],
        FOUR_DIGEST,
        [("ant/2.jpg", 1), ("bee/3.jpg", 2), ("ant/1.jpg", 1)],
    ),
    "hidden images": (
        "ant/1.jpg ant/2.jpg bee/3.jpg .trash/4.jpg",
        [{}],
        "f1ba5684c95a7d6b55dc6a9f6cc33adb",
        [("ant/1.jpg", 1), ("ant/2.jpg", 1), (".trash/4.jpg", 0)],
    ),
    "thumbnails": (
        "ant/1.jpg ant/2.jpg bee/3.jpg bee/@eaDir/4.jpg",
        [{}],
        "81fb349f431db2bbf401934857b93ae9",
        [("ant/2.jpg", 0), ("bee/3.jpg", 1), ("ant/1.jpg", 0)],
    ),
    "suffixes": (
        f"{FOUR} bee/5.gif",
        [{}],
        FOUR_DIGEST,
        [("ant/2.jpg", 0), ("bee/3.jpg", 1), ("ant/1.jpg", 0)],
    ),
    "splits": (
        "train/1.jpg train/2.jpg test/3.jpg test/4.jpg",
        [{}],
        "9173040f31e03ca87206f062c22414f3",
        [("test/4.jpg", 0), ("train/1.jpg", 1), ("test/3.jpg", 0)],
    ),
    "column": (
        "1.jpg 2.jpg 3.jpg 4.jpg",
        [{"file_list": "list.csv"}],
        "1799ac318bd9b2245d50555cc30e9551",
        [("2.jpg", 20), ("3.jpg", 30), ("1.jpg", 10)],
    ),
    "pairs": (
        "1.jpg 10.jpg 2.jpg 20.jpg 1_m.png 10_m.png 2_m.png 20_m.png",
        [{"file_filters": "*.jpg"}, {"file_filters": "*.png"}],
        "786be88e1eabd716ae6be68f735240ac,85c0f0f010c48927678c3f81925643dc",
        [("1_m.png", 0), ("20_m.png", 0), ("10_m.png", 0)],
    ),
}


def resumed(readers, digest):
    """What the last reader delivers."""

    def define():
        return [
            node for more in readers for node in fn.readers.file(file_root=".", random_shuffle=True, **more)
        ]

    fingerprint = {"length": 4, "shuffle": True, "weights": None, "names": digest}
    keys = list("abcd"[: 2 * len(readers)])
    with DistributedIterator(pipeline_def(define)(batch_size=1), keys, actors=0) as batches:
        batches.load_state_dict(
            {"version": 1, "seed": 7, "epoch": 0, "delivered": 1, "fingerprint": fingerprint}
        )
        return [(batch[keys[-2]].tobytes().decode(), batch[keys[-1]].item()) for batch in batches]


@pytest.mark.parametrize("case", CASES)
def test_the_named_argument_resumes(tmp_path, monkeypatch, case):
    names, readers, digest, rest = CASES[case]
    monkeypatch.chdir(tree(tmp_path, *names.split()))
    rows = "1.jpg,0,10,bb\n2.jpg,0,20,aa\n3.jpg,0,30,bb\n4.jpg,0,40,aa\n"
    (tmp_path / "list.csv").write_text("image,x,y,label\n" + rows)
    with pytest.raises((StateError, DatasetError)) as refusal:
        resumed(readers, digest)
    name, value = re.search(r"pass (\w+)=(\[.*?\]|'.*?'|\".*?\"|False)", str(refusal.value)).groups()
    assert resumed([*readers[:-1], {**readers[-1], name: ast.literal_eval(value)}], digest) == rest


def test_litter_that_changed_nothing_needs_no_argument(tmp_path, monkeypatch):
    monkeypatch.chdir(tree(tmp_path, *FOUR.split(), "lost+found/1", "ant/.cache/5.jpg", "bee/a.xml"))
    assert resumed([{}], FOUR_DIGEST) == [("ant/2.jpg", 0), ("bee/3.jpg", 1), ("ant/1.jpg", 0)]
