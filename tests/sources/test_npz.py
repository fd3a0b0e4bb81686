"""NumPy's headers are read although Python's parser is disturbed."""

import ast
import io
import itertools

import numpy as np
import pytest

from raydali.sources.files.npy import array_in
from raydali.sources.storage.indexes import cached


@pytest.fixture(autouse=True)
def disturbed_parser(monkeypatch):
    """Fails twice, as Python 3.11.7's does when two threads meet in it."""
    calls, parse = itertools.count(), ast.literal_eval

    def literal_eval(text):
        if next(calls) < 2:
            raise SystemError("AST constructor recursion depth mismatch")
        return parse(text)

    monkeypatch.setattr(ast, "literal_eval", literal_eval)
    yield
    assert next(calls) > 2


def test_an_index_loads(tmp_path):
    assert cached(str(tmp_path), lambda: {"starts": np.arange(3)})["starts"].tolist() == [0, 1, 2]


def test_a_sound_file_is_not_taken_for_a_damaged_one():
    np.save(file := io.BytesIO(), np.ones((1, 331, 1), np.int16))
    assert array_in(np.frombuffer(file.getvalue(), np.uint8)).sum() == 331
