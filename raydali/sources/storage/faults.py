"""Says what is wrong with a container, and how to mend it."""

import re

from raydali.errors import DatasetError
from raydali.sources.storage.crc32c import masked_checksum
from raydali.sources.storage.transfers import MAX_RECORD_BYTES

_COPY_AGAIN = "Copy, download or write it again."


class FormatError(DatasetError):
    """A parser's complaint. Whoever opened the container adds its name."""

    def __init__(self, reason: str, fix: str = _COPY_AGAIN) -> None:
        super().__init__(reason, fix)
        self.reason, self.fix = reason, fix

    def __str__(self) -> str:
        return f"{self.reason}. {self.fix}"

    def naming(self, path: str) -> DatasetError:
        return DatasetError(f"Cannot read {path}: {self}")


_SIGNATURES = {
    "a Git LFS pointer": (rb"version https://git-lfs", "Fetch the data with `git lfs pull`."),
    "a web page": (rb"(?i)\s*<(!doctype|html|\?xml)", "Its download failed: fetch it again."),
    "a zip archive": (rb"PK\x03\x04", "Unpack it first."),
    "compressed with Zstandard": (rb"\x28\xb5\x2f\xfd", "Unpack it first."),
    "compressed with gzip": (rb"\x1f\x8b\x08", "Unpack it first."),
    "a tar archive": (rb".{257}ustar", "Read it with fn.readers.webdataset."),
    "a RecordIO file": (rb"\x0a\x23\xd7\xce", "Read it with fn.readers.mxnet."),
    "a Parquet file": (rb"PAR1", "Read it with fn.readers.parquet."),
    "an Arrow file": (rb"ARROW1|\xff\xff\xff\xff", "Read it with fn.readers.arrow."),
    "a NumPy file": (rb"\x93NUMPY", "Read it with fn.readers.numpy."),
    "an LMDB": (rb"(.{16}|.{24})\xde\xc0\xef\xbe", "Read it with fn.readers.caffe, .caffe2 or .lmdb."),
    "an image": (rb"\xff\xd8\xff|\x89PNG", "Read its folder with fn.readers.file."),
}


def identify(head: bytes) -> str | None:
    """What a file that starts with these bytes is, as a phrase."""
    if is_tfrecord(head):
        return "a TFRecord file"
    return next((name for name, (start, _) in _SIGNATURES.items() if re.match(start, head, re.DOTALL)), None)


def wrong_format(head: bytes, expected: str) -> FormatError:
    """The complaint about a file that should have been `expected`, such as "a tar archive"."""
    if not head:
        return FormatError("it is empty")
    found = identify(head)
    if found is None or found == expected:
        reason = f"it is not {expected}, or its start is damaged (it starts with {head[:16]!r})"
        return FormatError(reason, "Check the path and the reader, or copy the file again.")
    fix = _SIGNATURES[found][1] if found in _SIGNATURES else "Read it with fn.readers.tfrecord."
    return FormatError(f"it is {found}, not {expected}", fix)


def is_tfrecord(head: bytes) -> bool:
    """The format has no signature, but it starts with a length and that length's checksum."""
    return len(head) >= 12 and masked_checksum(head[:8]) == int.from_bytes(head[8:12], "little")


def require_readable_size(record: str, size: int) -> None:
    if size > MAX_RECORD_BYTES:
        reason = f"{record} claims {size:,} bytes, past the limit of {MAX_RECORD_BYTES:,} a record"
        raise FormatError(reason, "Split the record, or if the file is damaged, copy it again.")


def changed_while_read(path: str, advice: str = "") -> DatasetError:
    return DatasetError(
        f"Cannot read {path}: it was replaced or changed after the pipeline was built. Give new data a new "
        f"name, or build the pipeline again.{advice}"
    )


def stale_index(index: str, reason: str) -> FormatError:
    return FormatError(
        f"the index {index} does not match it: {reason}",
        "Either is stale or truncated. Leave the index out, as raydali builds its own.",
    )
