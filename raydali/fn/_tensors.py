"""Operators on tensors of any kind."""

from raydali.graph.functions import function_of, multi_output_function_of
from raydali.operators import branches  # noqa: F401 - declares the operators that conditionals find by name
from raydali.operators.buckets import BucketValue
from raydali.operators.conversion import Cast, CastLike, Copy, Reshape
from raydali.operators.tensors import indexing  # noqa: F401 - declares the operator behind `node[...]`
from raydali.operators.tensors.arithmetic import LookupTable, OneHot
from raydali.operators.tensors.arranging import Cat, ExpandDims, Shapes, Squeeze, Stack, Transpose
from raydali.operators.tensors.constants import Constant, Full, FullLike, Ones, OnesLike, Zeros, ZerosLike
from raydali.operators.tensors.mixing import Cutmix, Mixup
from raydali.operators.tensors.reductions import Normalize
from raydali.operators.tensors.slicing import Pad, Slice

__all__ = [
    "bucket_value",
    "cast",
    "cast_like",
    "cat",
    "constant",
    "copy",
    "cutmix",
    "expand_dims",
    "full",
    "full_like",
    "lookup_table",
    "mixup",
    "normalize",
    "one_hot",
    "ones",
    "ones_like",
    "pad",
    "reshape",
    "shapes",
    "slice",
    "squeeze",
    "stack",
    "transpose",
    "zeros",
    "zeros_like",
]

bucket_value = function_of(BucketValue)
cast = function_of(Cast)
cast_like = function_of(CastLike)
cat = function_of(Cat)
constant = function_of(Constant)
copy = function_of(Copy)
cutmix = multi_output_function_of(Cutmix)
expand_dims = function_of(ExpandDims)
full = function_of(Full)
full_like = function_of(FullLike)
lookup_table = function_of(LookupTable)
mixup = multi_output_function_of(Mixup)
normalize = function_of(Normalize)
one_hot = function_of(OneHot)
ones = function_of(Ones)
ones_like = function_of(OnesLike)
pad = function_of(Pad)
reshape = function_of(Reshape)
shapes = function_of(Shapes)
slice = function_of(Slice)
squeeze = function_of(Squeeze)
stack = function_of(Stack)
transpose = function_of(Transpose)
zeros = function_of(Zeros)
zeros_like = function_of(ZerosLike)
