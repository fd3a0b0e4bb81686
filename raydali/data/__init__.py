"""Datasets in any format, which can be filtered, split and mixed, and then read by `fn.readers.dataset`."""

from raydali.data.dataset import Dataset, concat, mix
from raydali.data.formats.coco import coco
from raydali.data.formats.files import files, folder, paired
from raydali.data.formats.mds import mds
from raydali.data.formats.ray_data import from_ray
from raydali.data.formats.records import lmdb, recordio, tfrecord
from raydali.data.formats.tables import arrow, parquet
from raydali.data.formats.tars import webdataset

__all__ = [
    "Dataset",
    "arrow",
    "coco",
    "concat",
    "files",
    "folder",
    "from_ray",
    "lmdb",
    "mds",
    "mix",
    "paired",
    "parquet",
    "recordio",
    "tfrecord",
    "webdataset",
]
