"""Reads the index files that DALI's and MXNet's tools write beside containers."""

import re
from collections.abc import Sequence

import numpy as np

from raydali.batch import Ints
from raydali.errors import DatasetError
from raydali.sources.storage.locations import Location, locate

_INDEX_NAME = re.compile(r"\.(idx|index|tfindex)$", re.IGNORECASE)


def locate_indexes(paths: Sequence[str], containers: Sequence[Location]) -> list[Location]:
    """One index file a container."""
    indexes = locate(paths, _INDEX_NAME.search, "index files (*.idx)", "index_path")
    if len(indexes) != len(containers):
        raise DatasetError(
            f"There are {len(indexes)} index files for {len(containers)} data files. Give one for each, in "
            "the same order, or none, as raydali builds its own."
        )
    return indexes


def bad_line(index: Location, number: int, line: str, expected: str) -> DatasetError:
    return DatasetError(
        f"Cannot read the index {index.path}: line {number} should be {expected}, but is {line[:80]!r}. "
        "Leave the index out, as raydali builds its own."
    )


def number_pairs(index: Location) -> Ints:
    """The two whole numbers on each line."""
    text = index.text()
    if line := re.search(r"^(?![ \t]*(?:[0-9]{1,18}[ \t]+[0-9]{1,18}[ \t]*)?$).*", text, re.MULTILINE):
        raise bad_line(index, text.count("\n", 0, line.start()) + 1, line[0], "two whole numbers")
    return np.fromiter(map(int, text.split()), np.int64).reshape(-1, 2)
