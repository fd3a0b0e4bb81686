"""`fn.decoders` and `fn.peek_image_shape`."""

from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, replace
from typing import ClassVar, Literal

import numpy as np

from raydali.batch import Batch, saturate
from raydali.counters import timed
from raydali.cpu.decode import open_images
from raydali.cpu.pixels import white_in
from raydali.cuda.routes import decoded_ahead, routed
from raydali.errors import ArgumentError, OperatorError
from raydali.fusion.plan import EncodedImages, Finish, ImagePlan, PixelFormat
from raydali.graph.enums import DALIDataType, DALIImageType
from raydali.graph.node import DataNode
from raydali.operators.base import Op
from raydali.operators.context import Context
from raydali.operators.crop import CropWindow
from raydali.operators.images import extend
from raydali.operators.random_window import RandomWindow
from raydali.operators.tensors.window import SliceWindow
from raydali.sources.files.media import Media


class _Decoder(Op):
    """An operator whose value is a plan over files."""

    takes = Media.IMAGES

    @property
    def decodes(self) -> bool:
        return True

    def prepare(self, context: Context) -> None:
        self._change_files(context, lambda images: routed(images, context.allocate))

    def work_ahead(self, context: Context) -> None:
        self._change_files(
            context, lambda images: decoded_ahead(images, context.allocate, context.may_work_ahead)
        )

    def _change_files(self, context: Context, change: Callable[[EncodedImages], EncodedImages]) -> None:
        (plan,) = values = context.values[self]
        if isinstance(plan, ImagePlan) and plan.on_gpu and isinstance(plan.source, EncodedImages):
            values[0] = replace(plan, source=change(replace(plan.source, windows=plan.window)))


class Image(_Decoder, name="decoders.image"):
    """Decodes JPEG, PNG, WebP, AVIF, BMP, TIFF, PNM, GIF or JPEG 2000 files to images in HWC order.

    The format is told from the content. JPEG pixels equal libjpeg-turbo's on the CPU and on the GPU.

    - With an integer `dtype`, a file is a bad sample if it has an integer outside 0 to 65535, or a float
      outside -0.5 to 1.5. Floats that pass black or white by less are clipped, and NaN is black.
    - Palettes, CMYK and YCbCr become RGB. Other than `ANY_DATA`, an `output_type` is made from the first
      three bands, or from the first if there are fewer.
    - Of a 3-D array that tifffile has spread over pages, the bands are the last axis if that is the shortest,
      and otherwise the pages.
    - The `tiff` extra is needed for TIFFs with floats, further bands or a layout that Pillow misreads, and
      under `UINT16` or `FLOAT` for colour TIFF and JPEG 2000, and any AVIF, of more than 8 bits.
    - 8-bit RGB equals Pillow's, except that 16-bit grey and floats are scaled and not clipped. Pillow's
      `LOAD_TRUNCATED_IMAGES` has no effect, and `MAX_IMAGE_PIXELS` none but on some animated GIFs.
    - Pixels equal DALI's, but CMYK and converted 16-bit colour may differ by two levels. Unlike there, a
      PNG's gamma is ignored for grey, a WebP's orientation is applied, and a deep PNM keeps all its bits.
    - As in both, a TIFF of more than 8 bits is not inverted where 0 is white, and CMYK, Lab and YCbCr TIFFs
      have 8 bits of precision.

    Args:
        encoded: The files' bytes, on the host.
        device: "mixed" or "gpu" decodes on the GPU.
        output_type: The colour space. `ANY_DATA` keeps the file's own channels: alpha, and all bands.
        adjust_orientation: Turns images upright as their EXIF data says.
        decoder: What decodes JPEGs for the GPU: raydali's own kernels ("auto"), nvJPEG ("nvjpeg"), whose
            pixels may differ slightly, or the CPU ("cpu"), which then decodes PNGs too.
        dtype: `UINT8`, `UINT16` or `FLOAT`, in which white is 255, 65535 or 1. `FLOAT` gives a TIFF's floats
            and its signed or 32-bit integers as they are.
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
        require_on_host(self.encoded)
        if self.decoder == "nvjpeg" and not self.on_gpu:
            raise ArgumentError('decoder="nvjpeg" runs on the GPU. Pass device="mixed" too.')
        if self.dtype not in (DALIDataType.UINT8, DALIDataType.UINT16, DALIDataType.FLOAT):
            raise ArgumentError(
                "`dtype` must be types.UINT8, types.UINT16 or types.FLOAT. Convert afterwards with fn.cast."
            )

    @property
    def decodes(self) -> bool:
        # A crop of scaled pixels does not fuse, so it renders them.
        return self.dtype is DALIDataType.UINT8 or type(self) is Image

    def run(self, context: Context) -> ImagePlan:
        wanted = PixelFormat(self.output_type, self.dtype.numpy, is_mask=False)
        images = _opened(context, self.encoded, wanted, self.adjust_orientation, self.decoder)
        is_scaled_bytes = self.dtype is not DALIDataType.UINT8 and self.output_type is not DALIImageType.YCbCr
        if not (is_scaled_bytes and images.headers["height"].all()):
            return ImagePlan.of(images, context.on_gpu)
        # JPEGs hold bytes, so scaling those gives the same values, and lets the GPU decode them.
        as_bytes = replace(images, wanted=wanted._replace(dtype=np.dtype(np.uint8)))
        scale = np.full((1, 1), white_in(wanted.dtype) / 255, np.float32)
        finish = Finish(scale, np.zeros_like(scale), wanted.dtype)
        return replace(ImagePlan.of(as_bytes, context.on_gpu), finish=finish)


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


class Mask(_Decoder, name="decoders.mask"):
    """Decodes segmentation masks to their class ids as stored, with the shape (height, width, 1).

    The ids are a palette image's indices or a grey image's values, unscaled. A colour image or a lossy file
    is a bad sample. By default, `fn.resize` takes a mask's nearest pixel.

    Alpha is dropped, and RGB with all three equal gives that value.

    Args:
        encoded: The files' bytes, on the host.
        device: "mixed" or "gpu" gives the masks on the GPU, and decodes PNGs there.
        adjust_orientation: Turns masks upright as their EXIF data says.
        dtype: The output's type. A mask with an id that it cannot hold is a bad sample.
    """

    encoded: DataNode
    _: KW_ONLY
    adjust_orientation: bool = True
    dtype: DALIDataType = DALIDataType.INT32

    def check(self) -> None:
        require_on_host(self.encoded)

    def run(self, context: Context) -> ImagePlan:
        wanted = PixelFormat(DALIImageType.ANY_DATA, self.dtype.numpy, is_mask=True)
        masks = _opened(context, self.encoded, wanted, self.adjust_orientation, "auto")
        return ImagePlan.of(masks, context.on_gpu)


class PeekImageShape(Op, name="peek_image_shape"):
    """Returns the height, width and channels that each file decodes to. Only its header is read.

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

    takes = Media.IMAGES

    def run(self, context: Context) -> Batch:
        wanted = PixelFormat(self.image_type, np.dtype(np.uint8), is_mask=False)
        images = _opened(context, self.encoded, wanted, self.adjust_orientation, "cpu")
        return Batch.from_dense(saturate(images.shapes, self.dtype.numpy))


def require_on_host(encoded: DataNode) -> None:
    if encoded.device == "gpu":
        raise ArgumentError('the encoded bytes must be on the host. Pass device="mixed" instead of .gpu().')


def encoded_files(context: Context, node: DataNode) -> Batch:
    files = context.host(node)
    if files.dtype != np.uint8 or files.ndim != 1:
        raise OperatorError(
            f"It takes each file's bytes as 1-D uint8, but got {files.ndim}-D {files.dtype}. "
            "Data that is stored as pixels or samples needs no decoder."
        )
    return files


def _opened(
    context: Context, node: DataNode, wanted: PixelFormat, upright: bool, decoder: str
) -> EncodedImages:
    files = encoded_files(context, node)
    with timed("parse"):
        images = open_images(files, wanted.colour, upright, decoder, wanted.dtype, wanted.is_mask)
    return replace(images, positions=context.request.positions, verdicts=context.verdicts)
