"""The constants that operators take as arguments. Names are DALI's."""

import enum
from typing import Any, Final

import numpy as np

from raydali.errors import ArgumentError
from raydali.graph.constants import Constant, ScalarConstant
from raydali.graph.enums import DALIDataType, DALIImageType, DALIInterpType
from raydali.graph.streams import CUDAStream
from raydali.operators.external import BatchInfo, SampleInfo

__all__ = [
    "ANY_DATA",
    "BGR",
    "BOOL",
    "CPU_ONLY_DEVICE_ID",
    "FLOAT",
    "FLOAT16",
    "FLOAT64",
    "GRAY",
    "INT8",
    "INT16",
    "INT32",
    "INT64",
    "INTERP_CUBIC",
    "INTERP_GAUSSIAN",
    "INTERP_LANCZOS3",
    "INTERP_LINEAR",
    "INTERP_NN",
    "INTERP_TRIANGULAR",
    "NCHW",
    "NFCHW",
    "NFHWC",
    "NHWC",
    "NO_TYPE",
    "RGB",
    "SAME",
    "UINT8",
    "UINT16",
    "UINT32",
    "UINT64",
    "BatchInfo",
    "CUDAStream",
    "Constant",
    "DALIDataType",
    "DALIImageType",
    "DALIInterpType",
    "PipelineAPIType",
    "SampleInfo",
    "ScalarConstant",
    "TensorLayout",
    "YCbCr",
    "to_dali_type",
    "to_numpy_type",
]

UINT8 = DALIDataType.UINT8
UINT16 = DALIDataType.UINT16
UINT32 = DALIDataType.UINT32
UINT64 = DALIDataType.UINT64
INT8 = DALIDataType.INT8
INT16 = DALIDataType.INT16
INT32 = DALIDataType.INT32
INT64 = DALIDataType.INT64
FLOAT16 = DALIDataType.FLOAT16
FLOAT = DALIDataType.FLOAT
FLOAT64 = DALIDataType.FLOAT64
BOOL = DALIDataType.BOOL
NO_TYPE: Final = None

RGB = DALIImageType.RGB
BGR = DALIImageType.BGR
GRAY = DALIImageType.GRAY
YCbCr = DALIImageType.YCbCr
ANY_DATA = DALIImageType.ANY_DATA

INTERP_NN = DALIInterpType.INTERP_NN
INTERP_LINEAR = DALIInterpType.INTERP_LINEAR
INTERP_CUBIC = DALIInterpType.INTERP_CUBIC
INTERP_LANCZOS3 = DALIInterpType.INTERP_LANCZOS3
INTERP_TRIANGULAR = DALIInterpType.INTERP_TRIANGULAR
INTERP_GAUSSIAN = DALIInterpType.INTERP_GAUSSIAN

NCHW: Final = "CHW"
NHWC: Final = "HWC"
NFCHW: Final = "FCHW"
NFHWC: Final = "FHWC"
SAME: Final = ""
TensorLayout = str

CPU_ONLY_DEVICE_ID: Final = -99999


class PipelineAPIType(enum.Enum):
    """The ways to run a pipeline, which DALI keeps apart. Here they mix freely."""

    BASIC = 0
    ITERATOR = 1
    SCHEDULED = 2


def to_numpy_type(dali_type: DALIDataType) -> type[np.generic]:
    """NumPy's scalar type for one of these, such as `np.float32` for `FLOAT`."""
    scalar_type: type[np.generic] = DALIDataType(dali_type).numpy.type
    return scalar_type


def to_dali_type(framework_type: Any) -> DALIDataType:
    """The type that a dtype of NumPy or PyTorch, or the name of one, stands for."""
    name = str(getattr(framework_type, "__name__", framework_type)).removeprefix("torch.")
    try:
        return DALIDataType.FLOAT if name == "float" else DALIDataType.of(name)
    except (KeyError, TypeError):
        raise ArgumentError(f"{framework_type!r} is not a type that tensors can have.") from None
