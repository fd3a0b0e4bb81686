"""One file a sample."""

import os
import re
from collections.abc import Sequence
from typing import Any

import numpy as np

from raydali.batch import Batch, Ints
from raydali.errors import BadRowsError
from raydali.sources import posix, transfers
from raydali.sources.labels import Labels
from raydali.sources.names import Names
from raydali.sources.ragged import host_bytes
from raydali.sources.remote import Remote, is_remote, overlapped
from raydali.sources.source import Allocate, Source


class WholeFiles:
    """Reads files whose names are absolute, URLs, or relative to `root`."""

    def __init__(self, root: str) -> None:
        self._root, self._remote = root, Remote()

    def path(self, name: str) -> str:
        return name if is_remote(name) else os.path.join(self._root, name)

    def any_remote(self, names: Names) -> bool:
        return is_remote(self._root) or re.search(b"://", names.text.data) is not None

    def read(self, names: Names, indices: Ints, allocate: Allocate, any_remote: bool) -> Batch:
        if not any_remote:
            return posix.read_files(self._root, names, indices, allocate)
        files = overlapped(self._fetch, [self.path(names[index]) for index in indices.tolist()])
        if reasons := {row: file for row, file in enumerate(files) if isinstance(file, str)}:
            raise BadRowsError(reasons)
        sizes = np.array([len(file) for file in files], np.int64)
        data = allocate(int(sizes.sum()))
        np.concatenate([np.frombuffer(file, np.uint8) for file in files], out=data)
        return Batch(data, sizes[:, None])

    def _fetch(self, path: str) -> Any:
        """The file's bytes, or as a string, why it has none."""

        def request(filesystem: Any, key: str) -> Any:
            with filesystem.open_input_file(key) as file:
                # A GCS file would fetch its size while it holds the GIL.
                size = file.size() if path.startswith("s3") else filesystem.get_file_info(key).size
                if size is None:
                    raise FileNotFoundError(path)
                if size > transfers.MAX_RECORD_BYTES:
                    return "file too large"
                if len(data := file.read(size)) < size:
                    raise OSError(posix.reason_for(transfers.SHRANK))
                return data

        try:
            if is_remote(path):
                return self._remote.call(path, request)
            return posix.read_files(
                "/", Names.of([os.fsencode(path)]), np.zeros(1, np.int64), host_bytes
            ).data
        except FileNotFoundError:
            return "no such file or directory"
        except BadRowsError as error:
            return error.reasons[0]


class FileSource(Source):
    """Each file's bytes, followed by whatever labels it has."""

    def __init__(
        self, root: str, names: Names, labels: Sequence[Labels] = (), class_names: Sequence[str] | None = None
    ) -> None:
        self._files, self._names, self._labels = WholeFiles(root), names, labels
        self._any_remote = self._files.any_remote(names)
        self.class_names = class_names

    def __len__(self) -> int:
        return len(self._names)

    def read(self, indices: Ints, allocate: Allocate) -> tuple[Batch, ...]:
        files = self._files.read(self._names, indices, allocate, self._any_remote)
        return files, *(labels.take(indices) for labels in self._labels)

    def describe(self, index: int) -> str:
        return self._files.path(self._names[index])

    def fingerprint(self) -> str:
        """Absolute names count from the folder that they share, as that is what moves."""
        first = os.fsencode(self._names[0]) if len(self) else b""
        if not first.startswith((b"/", b"s3://", b"gs://")):
            return self._names.digest()
        return self._names.digest(self._names.common_folder())
