"""LMDBs of Caffe's `Datum` records and of Caffe2's `TensorProtos`."""

import contextlib
import enum
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from raydali.batch import Batch, HostArray, Ints
from raydali.errors import DatasetError
from raydali.sources.records.fields import Records, path_of, read_records
from raydali.sources.records.lmdb import LmdbSource
from raydali.sources.records.protobuf import Messages
from raydali.sources.source import Allocate, Unread
from raydali.sources.storage.ragged import host_bytes
from raydali.sources.storage.row_faults import Faults

_DATUM_EXTENTS, _DATUM_BYTES, _DATUM_LABEL, _DATUM_FLOATS = (1, 2, 3), 4, 5, 6
_PROTOS = 1
_DIMS, _DATA_TYPE, _BYTE_DATA, _STRING_DATA = 1, 2, 5, 6
_FLOAT, _BYTE, _STRING = 1, 3, 4
_NUMBERS = {_FLOAT: (3, np.float32), 2: (4, np.int32), 10: (10, np.int64), 13: (9, np.float64)}
"""By a TensorProto's `data_type`, the field that holds its values and their dtype."""
_PROBED_RECORDS = 8


class _MessageSource(LmdbSource):
    """Records of one protobuf message. The first few settle the outputs' ranks and dtypes."""

    message_name: ClassVar[str]
    bulk_path: ClassVar[Ints]

    def _probe(self) -> None:
        if not len(self):
            return
        for index in range(min(len(self), _PROBED_RECORDS)):
            records = self._records(np.array([index]), host_bytes)
            if self._learn(records) and not records.messages.broken[0]:
                return
        raise DatasetError(
            f"Cannot read {self.describe(0)}: it is not a {self.message_name} record. Caffe's databases "
            "are read by fn.readers.caffe, Caffe2's by fn.readers.caffe2, and any other by fn.readers.lmdb."
        )

    def read(self, indices: Ints, allocate: Allocate) -> tuple[Batch, ...]:
        records, faults = self._records(indices, allocate), Faults()
        outputs = self._parse(records, faults)
        faults.overrule(records.messages.broken, f"it is not a valid {self.message_name} record")
        faults.raise_any()
        return tuple(outputs)

    def locate(self, indices: Ints, allocate: Allocate) -> Sequence[Batch | Unread]:
        return self.read(indices, allocate)

    def _records(self, indices: Ints, allocate: Allocate) -> Records:
        return read_records(self._store, *self._ranges(indices), self.bulk_path, allocate)

    @abstractmethod
    def _learn(self, records: Records) -> bool:
        """Notes what one record holds, and returns whether it is of this format."""

    @abstractmethod
    def _parse(self, records: Records, faults: Faults) -> list[Batch]: ...


class CaffeSource(_MessageSource):
    """Each `Datum`'s data, and its label. The data is flat, but with `shapes_pixels`, raw pixels are CHW."""

    message_name = "Caffe Datum"
    bulk_path = path_of([_DATUM_BYTES])

    def __init__(
        self, paths: Sequence[str], has_image: bool, has_label: bool, shapes_pixels: bool = False
    ) -> None:
        super().__init__(paths)
        self._has_image, self._has_label, self._shapes_pixels = has_image, has_label, shapes_pixels
        self._holds_floats = self._holds_pixels = False
        self._probe()

    def _learn(self, records: Records) -> bool:
        record = records.messages
        byte_count = len(records.bytes_of(record.child(_DATUM_BYTES)[0]).data)
        count = byte_count or len(record.numbers(_DATUM_FLOATS, np.float32).data)
        self._holds_floats = count > byte_count
        self._holds_pixels = 0 < count == _extents_of(record).prod(dtype=np.float64)
        has_label = len(record.numbers(_DATUM_LABEL, np.int32).data) > 0
        return not record.child(_PROTOS)[1][0] and (count > 0 or has_label)

    def _parse(self, records: Records, faults: Faults) -> list[Batch]:
        datums, outputs = records.messages, []
        if self._has_image:
            outputs.append(self._image(records, faults))
        if self._has_label:
            outputs.append(datums.numbers(_DATUM_LABEL, np.int32))
        return outputs

    def _image(self, records: Records, faults: Faults) -> Batch:
        datums = records.messages
        if self._holds_floats:
            flat = datums.numbers(_DATUM_FLOATS, np.float32)
        else:
            flat = records.bytes_of(datums.child(_DATUM_BYTES)[0])
        if not (self._shapes_pixels and self._holds_pixels):
            return flat
        shapes = _extents_of(datums)
        faults.add(
            shapes.prod(axis=1, dtype=np.float64) != flat.shapes[:, 0], "its pixels do not fill its shape"
        )
        return Batch(flat.data, shapes, "CHW")


def _extents_of(datums: Messages) -> Ints:
    """The channels, height and width that each record states."""
    return np.column_stack([datums.integer(field, 0) for field in _DATUM_EXTENTS]).clip(0)


class LabelType(enum.IntEnum):
    SINGLE = 0
    SPARSE = 1
    DENSE = 2
    WEIGHTED_SPARSE = 3
    NONE = 4


@dataclass(frozen=True)
class Caffe2Layout:
    """Which tensors a record holds, in this order."""

    has_image: bool
    label_type: LabelType
    classes: int
    extras: int
    has_box: bool

    @property
    def required_tensors(self) -> int:
        labels = {LabelType.NONE: 0, LabelType.WEIGHTED_SPARSE: 2}.get(self.label_type, 1)
        return self.has_image + labels + self.extras


class Caffe2Source(_MessageSource):
    """The tensors of each `TensorProtos`."""

    message_name = "Caffe2 TensorProtos"
    bulk_path = path_of([_PROTOS], [_BYTE_DATA, _STRING_DATA])

    def __init__(self, paths: Sequence[str], layout: Caffe2Layout) -> None:
        super().__init__(paths)
        self._layout, self._holds_pixels = layout, False
        self._types: list[int] = []
        self._probe()

    def _learn(self, records: Records) -> bool:
        record = records.messages
        count, needed = int(record.child(_PROTOS)[1][0]), self._layout.required_tensors
        if not count or record.broken[0]:
            return False
        tensors = [record.child(_PROTOS, place)[0] for place in range(min(count, needed))]
        self._types = [int(tensor.integer(_DATA_TYPE, _FLOAT)[0]) for tensor in tensors]
        if record.broken[0]:
            return False
        wanted = [(_BYTE, _STRING)] * self._layout.has_image + [tuple(_NUMBERS)] * needed
        if count < needed or any(kind not in kinds for kind, kinds in zip(self._types, wanted, strict=False)):
            raise DatasetError(
                f"Cannot read {self.describe(0)}: it holds {count} tensor(s), of the data types "
                f"{self._types}, but the reader expects {needed}: "
                f"{'an image of bytes, then ' * self._layout.has_image}tensors of numbers. "
                "Set `image_available`, `label_type` and `additional_inputs` to match."
            )
        if self._layout.has_image and self._types[0] == _BYTE:
            # Some writers give an encoded image the type and the dimensions of its pixels.
            size = len(records.bytes_of(tensors[0].child(_BYTE_DATA)[0]).data)
            self._holds_pixels = bool(_pixel_shapes(tensors[0])[0].prod() == size)
        return True

    def _parse(self, records: Records, faults: Faults) -> list[Batch]:
        layout, outputs = self._layout, []
        tensors, counts = [], np.zeros(0, np.int64)
        for place in range(layout.required_tensors + layout.has_box):
            tensor, counts = records.messages.child(_PROTOS, place)
            tensors.append(tensor)
        faults.add(counts < layout.required_tensors, f"it holds fewer than {layout.required_tensors} tensors")
        for tensor, kind in zip(tensors, self._types, strict=False):
            faults.add(
                tensor.integer(_DATA_TYPE, _FLOAT) != kind, "its data types are not the first record's"
            )
        if layout.has_image:
            outputs.append(self._image(records, tensors[0], faults))
        numbers = [
            tensors[place].numbers(*_NUMBERS[self._types[place]])
            for place in range(layout.has_image, layout.required_tensors)
        ]
        if layout.label_type in (LabelType.SPARSE, LabelType.WEIGHTED_SPARSE):
            active = numbers.pop(0)
            weights = numbers.pop(0) if layout.label_type is LabelType.WEIGHTED_SPARSE else None
            outputs.append(_densify(active, weights, layout.classes, faults))
        elif layout.label_type is LabelType.SINGLE:
            faults.add(numbers[0].shapes[:, 0] != 1, "it does not hold one label (see `label_type`)")
        if layout.has_box:
            numbers.append(tensors[-1].numbers(*_NUMBERS[2]))
        return outputs + numbers

    def _image(self, records: Records, tensor: Messages, faults: Faults) -> Batch:
        image = records.bytes_of(tensor.child(_BYTE_DATA if self._types[0] == _BYTE else _STRING_DATA, 0)[0])
        if not self._holds_pixels:
            return image
        shapes = _pixel_shapes(tensor)
        faults.add(shapes.prod(axis=1) != image.shapes[:, 0], "its pixels do not fill its dimensions")
        return Batch(image.data, shapes, "HWC")


def open_any_caffe(paths: Sequence[str]) -> CaffeSource | Caffe2Source | None:
    """The images and labels of Caffe's or Caffe2's database, or None if this one is neither."""
    with contextlib.suppress(DatasetError):
        return CaffeSource(paths, has_image=True, has_label=True, shapes_pixels=True)
    with contextlib.suppress(DatasetError):
        return Caffe2Source(paths, Caffe2Layout(True, LabelType.SINGLE, classes=1, extras=0, has_box=False))
    return None


def _pixel_shapes(tensor: Messages) -> Ints:
    """Height, width and channels, which are all -1 where the dimensions are not those of an image."""
    dims = tensor.numbers(_DIMS, np.int64)
    ranks, axes = dims.shapes, np.arange(3)
    values = np.append(dims.data, [1, 1, 1])[dims.offsets[:-1, None] + axes]
    shapes = np.where(axes < ranks, values, 1)
    sound = (ranks >= 2) & (ranks <= 3) & ((shapes >= 0) & (shapes < 1 << 20)).all(axis=1, keepdims=True)
    return np.where(sound, shapes, -1)


def _densify(active: Batch, weights: Batch | None, classes: int, faults: Faults) -> Batch:
    """One value a class, from the numbers of the classes that are present."""
    dense: HostArray = np.zeros((len(active), classes), active.dtype if weights is None else np.float32)
    rows = np.arange(len(active)).repeat(active.shapes[:, 0])
    inside = (active.data >= 0) & (active.data < classes)
    faults.add(np.bincount(rows[~inside], minlength=len(active)) > 0, f"a label is not in [0, {classes})")
    values = np.ones(len(rows), dense.dtype)
    if weights is not None:
        paired = weights.shapes[:, 0] == active.shapes[:, 0]
        faults.add(~paired, "it does not hold one weight for each label")
        values[paired[rows]] = weights.data[paired.repeat(weights.shapes[:, 0])]
    dense[rows[inside], active.data[inside].astype(np.int64)] = values[inside]
    return Batch.from_dense(dense)
