"""Operators that read datasets."""

from raydali.graph.functions import function_returning, multi_output_function_of
from raydali.graph.node import DataNode
from raydali.operators.readers.archives import MXNet, TFRecord, Webdataset
from raydali.operators.readers.coco import Coco
from raydali.operators.readers.dataset import Dataset
from raydali.operators.readers.file import File
from raydali.operators.readers.lmdb import Caffe, Caffe2, Lmdb
from raydali.operators.readers.nemo import NemoAsr, decoded_outputs
from raydali.operators.readers.numpy import Numpy
from raydali.operators.readers.tables import Arrow, Parquet
from raydali.operators.video.readers import Video
from raydali.operators.video.resize import VideoResize, resized_outputs
from raydali.operators.video.sequence import FrameFolders

__all__ = [
    "arrow",
    "caffe",
    "caffe2",
    "coco",
    "dataset",
    "file",
    "lmdb",
    "mxnet",
    "nemo_asr",
    "numpy",
    "parquet",
    "sequence",
    "tfrecord",
    "video",
    "video_resize",
    "webdataset",
]

arrow = multi_output_function_of(Arrow)
caffe = multi_output_function_of(Caffe)
caffe2 = multi_output_function_of(Caffe2)
coco = multi_output_function_of(Coco)
dataset = multi_output_function_of(Dataset)
file = multi_output_function_of(File)
lmdb = multi_output_function_of(Lmdb)
mxnet = multi_output_function_of(MXNet)
nemo_asr = function_returning(decoded_outputs, NemoAsr)
numpy = multi_output_function_of(Numpy)
parquet = multi_output_function_of(Parquet)
sequence = multi_output_function_of(FrameFolders)
video = multi_output_function_of(Video)
video_resize = function_returning(resized_outputs, VideoResize)
webdataset = multi_output_function_of(Webdataset)


def _by_name(reader: TFRecord) -> dict[str, DataNode]:
    return {name: DataNode(reader, number) for number, name in enumerate(reader.features)}


tfrecord = function_returning(_by_name, TFRecord)
