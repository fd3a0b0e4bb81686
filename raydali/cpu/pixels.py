"""Turns the pixels that a file stores into those that were asked for."""

import functools
from typing import Any

import numpy as np

from raydali.batch import HostArray, saturate
from raydali.cpu.formats.image import BadImageError, Pixels
from raydali.fusion.plan import PixelFormat
from raydali.graph.enums import DALIDataType, DALIImageType
from raydali.jit import compiled

Luma = tuple[tuple[int, int, int], int, int]
"""Grey from bytes, in fixed point: the weights, the bias and the fraction bits."""

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
# ITU-R BT.601 with head and foot room, in 16-bit fixed point so that the GPU can match it exactly.
_YCBCR = np.array([[16829, 33039, 6416], [-9714, -19071, 28784], [28784, -24103, -4681]], np.int32)
_YCBCR_BIAS = np.array([16, 128, 128], np.int32)
_BYTE, _FINISHED = np.dtype(np.uint8), {(DALIImageType.RGB, 3, 255), (DALIImageType.GRAY, 1, 255)}
_OVERSHOOT = 0.5  # How far floats may pass black and white, as filters and highlights make them.


def as_image(pixels: Pixels, wanted: PixelFormat, luma: Luma | None) -> HostArray:
    """The wanted colour space and type. `luma` is the format's own way of making grey, if it has one."""
    (values, white, palette), colour = pixels, wanted.colour
    if palette is not None:
        values, white = palette.take(values[..., 0], axis=0, mode="clip"), 255
    if (colour, values.shape[2], white) in _FINISHED and values.dtype is wanted.dtype is _BYTE:
        return values  # For a small image, the steps below would take longer than its decoding.
    if colour is not DALIImageType.ANY_DATA:
        values = _channels(values, (0, 1, 2) if values.shape[2] >= 3 else (0,))
    if wanted.dtype == np.uint8:
        values, white = _scaled(values, white, wanted.dtype), 255
    if colour is DALIImageType.GRAY:
        if values.shape[2] == 3:
            values = _grey(values, luma)
    elif colour is not DALIImageType.ANY_DATA:
        order = (2, 1, 0) if colour is DALIImageType.BGR else (0, 1, 2)
        values = _channels(values, order if values.shape[2] == 3 else (0, 0, 0))
    if colour is DALIImageType.YCbCr:
        if wanted.dtype == np.uint8:
            fixed = values.astype(np.int32) @ _YCBCR.T + _YCBCR_BIAS * 65536 + 32768
            return np.asarray(fixed >> 16).astype(np.uint8)
        weights, bias = (_YCBCR.T / 65536).astype(np.float32), (_YCBCR_BIAS / 256).astype(np.float32)
        rgb = _scaled(values, white, wanted.dtype) / np.float32(white_in(wanted.dtype))
        values, white = rgb @ weights + bias, 1
    return _scaled(values, white, wanted.dtype)


def as_class_ids(pixels: Pixels, dtype: np.dtype[Any]) -> HostArray:
    values = pixels.values
    if values.shape[2] == 1 and values.dtype == dtype:
        return values
    stored = values[..., :1]
    is_grey = values.shape[2] < 3 or (values.shape[2] < 5 and (values[..., 1:3] == stored).all())
    if not is_grey:
        raise BadImageError(
            "it is a colour image, not a mask of class ids. Save masks as palette or grey images, "
            "or decode them with fn.decoders.image and map the colours to ids"
        )
    with np.errstate(invalid="ignore", over="ignore"):  # The comparison finds what was lost.
        ids = stored.astype(dtype)
    if not np.can_cast(stored.dtype, dtype) and (lost := ids != stored).any():
        raise BadImageError(
            f"it holds the class id {stored[lost][0]}, which {DALIDataType.of(dtype)!r} cannot hold. "
            "Pass another `dtype`"
        )
    return ids


def turn_upright(pixels: HostArray, orientation: int) -> HostArray:
    if orientation in (5, 6, 7, 8):
        pixels = pixels.transpose(1, 0, 2)
    if orientation in (2, 3, 6, 7):
        pixels = pixels[:, ::-1]
    if orientation in (3, 4, 7, 8):
        pixels = pixels[::-1]
    return np.ascontiguousarray(pixels)


def white_in(dtype: np.dtype[Any]) -> int:
    return 1 if dtype.kind == "f" else int(np.iinfo(dtype).max)


def _has_a_range(dtype: np.dtype[Any]) -> bool:
    """Whether all values of this type lie between black and white. The others hold measurements."""
    return dtype.kind == "u" and dtype.itemsize <= 2


def _scaled(values: HostArray, white: float, dtype: np.dtype[Any]) -> HostArray:
    if values.dtype == dtype and white == white_in(dtype):
        return values
    if _has_a_range(values.dtype):
        return _levels(values.dtype, white, dtype).take(values, mode="clip")
    if dtype.kind == "f":
        return saturate(values, dtype)
    lowest, highest = np.fmin.reduce(values, axis=None), np.fmax.reduce(values, axis=None)
    slack = _OVERSHOOT if values.dtype.kind == "f" else 0
    if not (lowest >= -slack and highest <= white + slack):
        raise BadImageError(
            f"its {values.dtype} values run from {lowest:g} to {highest:g}, but black is 0 and white is "
            f"{white:g}. Pass dtype=types.FLOAT to get them as they are"
        )
    return saturate(values.astype(np.float32, copy=False) * np.float32(white_in(dtype) / white), dtype)


@functools.lru_cache(maxsize=32)
def _levels(stored: np.dtype[Any], white: float, dtype: np.dtype[Any]) -> HostArray:
    """What each stored value becomes. Floats are made as an image plan's finish makes them."""
    values = np.arange(np.iinfo(stored).max + 1)
    if dtype.kind == "f":
        return values.astype(np.float32) * np.float32(1 / white)
    return saturate(values * (white_in(dtype) / white), dtype)


def _grey(rgb: HostArray, luma: Luma | None) -> HostArray:
    if rgb.dtype == np.uint8 and luma is not None:
        weights, bias, bits = luma
        return np.asarray((rgb @ np.array(weights, np.int32) + bias) >> bits).astype(np.uint8)[..., None]
    weighted = rgb * _LUMA
    grey = weighted[..., :1] + weighted[..., 1:2] + weighted[..., 2:]
    if _has_a_range(rgb.dtype):
        return (grey + np.float32(0.5)).astype(rgb.dtype)
    return saturate(grey, rgb.dtype)


def _channels(values: HostArray, order: tuple[int, ...]) -> HostArray:
    if order == tuple(range(values.shape[2])):
        return values
    if len(order) == 1 or values.dtype != np.uint8:
        return values[..., list(order)]
    picked = np.empty((*values.shape[:2], 3), np.uint8)
    _pick_three(np.ascontiguousarray(values).ravel(), values.shape[2], order, picked.ravel())
    return picked


@compiled
def _pick_three(values: HostArray, channels: int, order: tuple[int, ...], picked: HostArray) -> None:
    for pixel in range(len(picked) // 3):
        for channel in range(3):
            picked[np.uint64(3 * pixel + channel)] = values[np.uint64(channels * pixel + order[channel])]
