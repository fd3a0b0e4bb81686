"""Operators on points, on the order of a batch, and for looking into one."""

from raydali.graph.functions import function_of, function_returning
from raydali.operators.conversion import Reinterpret
from raydali.operators.geometry.coordinates import CoordFlip, CoordTransform
from raydali.operators.inspection import DumpImage, GetProperty, property_node
from raydali.operators.tensors.permuting import BatchPermutation, PermuteBatch

__all__ = [
    "batch_permutation",
    "coord_flip",
    "coord_transform",
    "dump_image",
    "get_property",
    "permute_batch",
    "reinterpret",
]

batch_permutation = function_of(BatchPermutation)
coord_flip = function_of(CoordFlip)
coord_transform = function_of(CoordTransform)
dump_image = function_of(DumpImage)
get_property = function_returning(property_node, GetProperty)
permute_batch = function_of(PermuteBatch)
reinterpret = function_of(Reinterpret)
