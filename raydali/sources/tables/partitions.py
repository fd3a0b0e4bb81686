"""The columns that Hive's layout keeps only in the names of folders, as in `label=3/part-0.parquet`."""

import os
import re
import urllib.parse
from collections.abc import Sequence

import numpy as np

from raydali.batch import Batch, Ints
from raydali.errors import DatasetError
from raydali.order.digests import digest_of
from raydali.sources.files.labels import Labels
from raydali.sources.storage.ragged import starts_of

_NULL = "__HIVE_DEFAULT_PARTITION__"


def partitions_of(path: str) -> dict[str, str]:
    pairs = (folder.partition("=") for folder in os.path.dirname(path).split("/"))
    return {urllib.parse.unquote(key): urllib.parse.unquote(value) for key, sign, value in pairs if sign}


class PartitionColumn:
    """One value a file: bool, int64 or float64 if all are written as such, and otherwise text.

    Attributes:
        is_null: For each file.
    """

    def __init__(self, name: str, paths: Sequence[str]) -> None:
        texts = []
        for path in paths:
            if name not in (own := partitions_of(path)):
                raise DatasetError(f"Cannot read {path}: unlike {paths[0]}, it is in no folder {name}=...")
            texts.append(own[name])
        self.digest = digest_of(os.fsencode(text + "\0") for text in texts)
        self.is_null = np.array([text == _NULL for text in texts])
        texts = ["" if text == _NULL else text for text in texts]

        def all_match(pattern: str) -> bool:
            known = (text for text, is_null in zip(texts, self.is_null, strict=True) if not is_null)
            return all(re.fullmatch(pattern, text, re.IGNORECASE) for text in known)

        if all_match(r"-?[0-9]{1,18}"):
            self._values = Labels(np.array([int(text or 0) for text in texts], np.int64))
        elif all_match(r"-?[0-9]{1,18}(\.[0-9]+(e[-+]?[0-9]+)?)?"):
            self._values = Labels(np.array([float(text or 0) for text in texts]))
        elif all_match("true|false"):
            self._values = Labels(np.array([text.lower() == "true" for text in texts]))
        else:
            encoded = list(map(os.fsencode, texts))
            starts = starts_of(np.array(list(map(len, encoded)), np.int64))
            self._values = Labels(np.frombuffer(b"".join(encoded), np.uint8), starts)

    def take(self, files: Ints) -> Batch:
        return self._values.take(files)
