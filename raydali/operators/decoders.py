"""`fn.decoders` and `fn.peek_image_shape`."""

from collections.abc import Mapping
from dataclasses import KW_ONLY
from typing import ClassVar, Literal

import numpy as np

from raydali.batch import Batch, saturate
from raydali.counters import timed
from raydali.cpu.decode import open_images
from raydali.errors import ArgumentError, OperatorError
from raydali.graph.enums import DALIDataType, DALIImageType
from raydali.graph.node import DataNode
from raydali.operators.base import Op
from raydali.operators.context import Context
from raydali.operators.crop import CropWindow
from raydali.operators.images import extend
from raydali.operators.random_window import RandomWindow
from raydali.operators.tensors.window import SliceWindow
from raydali.plan import EncodedImages, ImagePlan


class Image(Op, name="decoders.image"):
    """Decodes JPEG, PNG, WebP, BMP, TIFF, PNM, GIF or JPEG 2000 files to uint8 images in HWC order.

    The format is told from the content. JPEG pixels equal libjpeg-turbo's on the CPU and on the GPU.

    Args:
        encoded: The files' bytes, on the host.
        device: "mixed" or "gpu" decodes on the GPU.
        output_type: The colour space. `ANY_DATA` keeps the file's own channels, alpha included.
        adjust_orientation: Turns images upright as their EXIF data says.
        decoder: What decodes JPEGs for the GPU: raydali's own kernels ("auto"), nvJPEG ("nvjpeg"), whose
            pixels may differ slightly, or the CPU ("cpu").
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

    @property
    def can_run_ahead(self) -> bool:
        return True  # It opens the files, and only plans their decoding.

    def run(self, context: Context) -> ImagePlan:
        images = _opened(context.host(self.encoded), self.output_type, self.adjust_orientation, self.decoder)
        return ImagePlan.of(images, context.on_gpu)


class ImageRandomCrop(RandomWindow, Image, name="decoders.image_random_crop"):
    """Decodes a random window of each image. On the GPU, only that window is turned into pixels."""

    def run(self, context: Context) -> ImagePlan:
        whole = super().run(context)
        windows = self.windows(context, whole.sizes)
        return extend(context, whole, lambda plan: plan.cropped(windows))


class ImageCrop(CropWindow, Image, name="decoders.image_crop"):
    """Decodes a window of a given size from each image."""

    def run(self, context: Context) -> ImagePlan:
        return self.cropped(context, super().run(context))


class ImageSlice(SliceWindow, Image, name="decoders.image_slice"):
    """Decodes a slice of each image's height and width, such as `fn.random_bbox_crop` chooses."""

    anchor: DataNode | None = None
    shape_input: DataNode | None = None

    def run(self, context: Context) -> ImagePlan:
        whole = super().run(context)
        shapes = whole.shapes
        starts, extents = self.window(context, shapes, "HWC")
        if starts[:, 2].any() or (extents[:, 2] != shapes[:, 2]).any():
            raise OperatorError("It cannot slice the channels. Use fn.slice on the decoded images.")
        if (outside := ((starts < 0) | (starts + extents > shapes)).any(axis=1)).any():
            start, extent, shape = (
                tuple(part[outside][0, :2].tolist()) for part in (starts, extents, shapes)
            )
            raise OperatorError(
                f"A slice of {extent} at {start} does not fit an image of {shape}. "
                "To pad or trim it, use fn.slice on the decoded images."
            )
        windows = np.hstack([starts[:, :2], extents[:, :2]])
        return extend(context, whole, lambda plan: plan.cropped(windows))


class PeekImageShape(Op, name="peek_image_shape"):
    """Returns the height, width and channels that each file decodes to. Of a JPEG, only the header is read.

    Args:
        encoded: The files' bytes, on the host.
        image_type: The colour space that they would be decoded to.
        adjust_orientation: Gives the shape once the image is upright, as its EXIF data says.
        dtype: The output's type.
    """

    encoded: DataNode
    _: KW_ONLY
    image_type: DALIImageType = DALIImageType.RGB
    adjust_orientation: bool = True
    dtype: DALIDataType = DALIDataType.INT64

    argument_aliases: ClassVar[Mapping[str, str]] = {"type": "dtype"}

    def run(self, context: Context) -> Batch:
        images = _opened(context.host(self.encoded), self.image_type, self.adjust_orientation, "cpu")
        return Batch.from_dense(saturate(images.shapes, self.dtype.numpy))


def _opened(files: Batch, colour: DALIImageType, upright: bool, decoder: str) -> EncodedImages:
    if files.dtype != np.uint8 or files.ndim != 1:
        raise OperatorError(
            f"It takes each file's bytes as 1-D uint8, but got {files.ndim}-D {files.dtype}. "
            "Data that is stored as pixels needs no decoder."
        )
    with timed("parse"):
        return open_images(files, colour, upright, decoder)
