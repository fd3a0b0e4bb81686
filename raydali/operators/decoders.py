"""`fn.decoders`."""

from dataclasses import KW_ONLY
from typing import Literal

import numpy as np

from raydali.counters import timed
from raydali.cpu.decode import open_images
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.enums import DALIDataType, DALIImageType
from raydali.graph.node import DataNode
from raydali.operators.base import Op
from raydali.operators.context import Context
from raydali.operators.images import extend
from raydali.operators.random_window import RandomWindow
from raydali.plan import ImagePlan


class Image(Op, name="decoders.image"):
    """Decodes JPEG, PNG, WebP, BMP, TIFF, PNM, GIF or JPEG 2000 files to uint8 images in HWC order.

    The format is told from the content. JPEG pixels equal libjpeg-turbo's on the CPU and on the GPU.

    Args:
        encoded: The files' bytes, on the host.
        device: "mixed" or "gpu" decodes on the GPU.
        output_type: The colour space. `ANY_DATA` keeps the file's own channels, alpha included.
        adjust_orientation: Turns images upright as their EXIF data says.
        decoder: What decodes JPEGs for the GPU: raydali's own kernels ("auto"), nvJPEG ("nvjpeg"), whose
            pixels differ slightly, or the CPU ("cpu").
        dtype: The output's type, which must be `UINT8`.
    """

    encoded: DataNode
    _: KW_ONLY
    output_type: DALIImageType = DALIImageType.RGB
    adjust_orientation: bool = True
    decoder: Literal["auto", "nvjpeg", "cpu"] = "auto"
    dtype: DALIDataType = DALIDataType.UINT8

    tuning_hints = frozenset(
        {
            "affine",
            "cache_batch_copy",
            "cache_debug",
            "cache_size",
            "cache_threshold",
            "cache_type",
            "device_memory_padding",
            "device_memory_padding_jpeg2k",
            "host_memory_padding",
            "host_memory_padding_jpeg2k",
            "hw_decoder_load",
            "hybrid_huffman_threshold",
            "jpeg_fancy_upsampling",
            "memory_stats",
            "preallocate_height_hint",
            "preallocate_width_hint",
            "split_stages",
            "use_chunk_allocator",
            "use_fast_idct",
        }
    )

    def check(self) -> None:
        super().check()
        if self.encoded.device == "gpu":
            raise ArgumentError(
                'the encoded bytes must be on the host. Pass device="mixed" instead of .gpu().'
            )
        if self.decoder == "nvjpeg" and not self.on_gpu:
            raise ArgumentError('decoder="nvjpeg" runs on the GPU. Pass device="mixed" too.')
        if self.dtype is not DALIDataType.UINT8:
            raise ArgumentError("`dtype` must be types.UINT8. Convert afterwards with fn.cast.")

    def run(self, context: Context) -> ImagePlan:
        files = context.host(self.encoded)
        if files.dtype != np.uint8 or files.ndim != 1:
            raise OperatorError(
                f"It takes each file's bytes as 1-D uint8, but got {files.ndim}-D {files.dtype}. "
                "Data that is stored as pixels needs no decoder."
            )
        with timed("parse"):
            images = open_images(files, self.output_type, self.adjust_orientation, self.decoder)
        return ImagePlan.of(images, context.on_gpu)


class ImageRandomCrop(RandomWindow, Image, name="decoders.image_random_crop"):
    """Decodes a random window of each image. On the GPU, only that window is turned into pixels."""

    def run(self, context: Context) -> ImagePlan:
        whole = super().run(context)
        windows = self.windows(context, whole.sizes)
        return extend(context, whole, lambda plan: plan.cropped(windows))
