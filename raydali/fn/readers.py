"""Operators that read datasets."""

from raydali.graph.functions import multi_output_function_of
from raydali.operators.readers.file import File
from raydali.operators.readers.lmdb import Caffe, Caffe2

__all__ = ["caffe", "caffe2", "file"]

caffe = multi_output_function_of(Caffe)
caffe2 = multi_output_function_of(Caffe2)
file = multi_output_function_of(File)
