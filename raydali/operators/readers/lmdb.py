"""The readers of LMDB databases."""

from collections.abc import Sequence
from dataclasses import KW_ONLY

from raydali.errors import ArgumentError
from raydali.operators.base import Path
from raydali.operators.readers.reader import Reader
from raydali.sources.records.caffe import Caffe2Layout, Caffe2Source, CaffeSource, LabelType
from raydali.sources.records.lmdb import LmdbSource


class Caffe(Reader, name="readers.caffe"):
    """Reads an LMDB of Caffe `Datum` records, and returns each one's data, flat, and its label.

    The label is int32 of shape (1,), or of shape (0,) where a record has none.

    Args:
        path: The database's folder or file, a glob, a brace range, or a list of these.
        image_available: Whether to return the data.
        label_available: Whether to return the label.
    """

    _: KW_ONLY
    path: Path | Sequence[Path]
    image_available: bool = True
    label_available: bool = True

    @property
    def output_count(self) -> int:
        return self.image_available + self.label_available

    def check(self) -> None:
        super().check()
        if not self.output_count:
            raise ArgumentError("without `image_available` and `label_available` there is nothing to read.")

    def open(self) -> CaffeSource:
        return CaffeSource(self.constant("path") or (), self.image_available, self.label_available)


class Caffe2(Reader, name="readers.caffe2"):
    """Reads an LMDB of Caffe2 `TensorProtos`, and returns the image, the label, further tensors and the box.

    An encoded image is returned as its bytes, and raw pixels in HWC order.

    Args:
        path: The database's folder or file, a glob, a brace range, or a list of these.
        image_available: Whether a record's first tensor is an image.
        label_type: 0 for one label; 1 for the numbers of the classes present, returned as one value a
            class; 2 for a vector; 3 for class numbers followed by a tensor of their weights; 4 for no label.
        num_labels: The number of classes, for `label_type` 1 and 3.
        additional_inputs: How many tensors of numbers follow the label.
        bbox: Whether to return the int32 box that follows those, which is empty where a record has none.
    """

    _: KW_ONLY
    path: Path | Sequence[Path]
    image_available: bool = True
    label_type: int = 0
    num_labels: int = 1
    additional_inputs: int = 0
    bbox: bool = False

    @property
    def output_count(self) -> int:
        return self.image_available + (self.label_type != LabelType.NONE) + self.additional_inputs + self.bbox

    def check(self) -> None:
        super().check()
        self.require_within("label_type", 0, 4)
        self.require_within("num_labels", 1)
        self.require_within("additional_inputs", 0)
        if not self.output_count:
            raise ArgumentError("without an image, a label or further tensors there is nothing to read.")

    def open(self) -> Caffe2Source:
        label_type = LabelType(self.label_type)
        layout = Caffe2Layout(
            self.image_available, label_type, self.num_labels, self.additional_inputs, self.bbox
        )
        return Caffe2Source(self.constant("path") or (), layout)


class Lmdb(Reader, name="readers.lmdb"):
    """Reads any LMDB, and returns each value's bytes, in the order of the keys. Nothing is unpickled.

    Args:
        path: The database's folder or file, a glob, a brace range, or a list of these.
        database: The sub-database to read, in place of the main one.
        keys: Patterns with one `*`, such as `["image-*", "label-*"]`, which give one output each. The keys in
            which the `*` stands for the same are one sample. By default every key is a sample, but for notes
            such as `__len__` and `num-samples`, and keys of several kinds are an error.
    """

    _: KW_ONLY
    path: Path | Sequence[Path]
    database: str | None = None
    keys: str | Sequence[str] | None = None

    @property
    def output_count(self) -> int:
        return len(self.constant("keys") or "*")

    def check(self) -> None:
        super().check()
        patterns = self.constant("keys")
        if self.keys is not None and (not patterns or any(pattern.count("*") != 1 for pattern in patterns)):
            raise ArgumentError(f"each of `keys` needs one *, as in 'image-*', but they are {self.keys!r}.")

    def open(self) -> LmdbSource:
        return LmdbSource(self.constant("path") or (), self.database, self.constant("keys") or ())
